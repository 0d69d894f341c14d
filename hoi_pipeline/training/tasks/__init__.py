"""Recognition and segmentation: sampling, prediction and scoring."""
