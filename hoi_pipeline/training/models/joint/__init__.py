"""The recognition paper's joint model."""
