"""Keyframe selection, box association and propagation between keyframes."""
