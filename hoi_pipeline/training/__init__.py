"""Cache in, model out: batches, the loop and the run folder."""
