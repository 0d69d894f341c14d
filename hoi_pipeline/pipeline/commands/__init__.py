"""Commands that read datasets, caches and runs."""
