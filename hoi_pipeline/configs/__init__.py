"""Typed settings, and the packaged recipes, priors, joint layouts and vocabularies."""
