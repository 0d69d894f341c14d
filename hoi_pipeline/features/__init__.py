"""Builds and stores the cache: alignment, priors, object slots and the table of input fields."""
