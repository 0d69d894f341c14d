"""In-memory records for boxes, skeletons and pose detections."""
