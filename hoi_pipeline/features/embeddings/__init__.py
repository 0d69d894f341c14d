"""Appearance embeddings from a frozen image backbone."""
