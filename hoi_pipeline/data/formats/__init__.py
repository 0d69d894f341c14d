"""Pose, box and label file formats, one module per format. See `base.FileFormat` for the interface."""
