"""A generated dataset, and the command that runs every stage on it."""
