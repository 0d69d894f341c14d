"""Stages and workspaces: composes the other parts."""
