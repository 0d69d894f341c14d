"""Packed arrays and the samples that a task trains on."""
