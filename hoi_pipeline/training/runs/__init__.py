"""The run directory and its metadata."""
