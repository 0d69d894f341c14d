"""Frames in, boxes out: detectors, keyframes, tracking and the detections file."""
