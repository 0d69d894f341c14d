"""Plain torch modules, and the registry that builds them from settings."""
