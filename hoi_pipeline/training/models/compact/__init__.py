"""The default models."""
