"""Runs a stage's jobs over shards and worker processes."""
