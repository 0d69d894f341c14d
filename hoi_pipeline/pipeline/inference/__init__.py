"""Applies a trained run to new recordings."""
