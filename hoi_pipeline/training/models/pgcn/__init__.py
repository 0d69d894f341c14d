"""The segmentation paper's pyramid graph convolutional network."""
