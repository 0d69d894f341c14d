"""Device-specific execution of networks."""
