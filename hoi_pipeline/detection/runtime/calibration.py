"""The images on which int8 activation ranges are measured.

They do not depend on the dataset, so every shard, workspace and `predict` call derives the same quantized model.
"""

from collections.abc import Iterator

import numpy as np

from hoi_pipeline.data.io.video import Image
from hoi_pipeline.detection.opencv import cv2

_IMAGE_COUNT = 4
_HEIGHT = 240
_WIDTH = 320
_DISK_COUNT = 2000
_BLUR_SIGMA = 1.0
_CONTRAST = 0.8
"""Edges that are sharper than a camera's would widen the ranges, and so coarsen the quantization."""


def generate_calibration_images() -> Iterator[Image]:
    """Yield dead-leaves images: overlapping disks with power-law radii, which have a photograph's statistics."""
    generator = np.random.RandomState(0)  # Unlike `Generator`, its sequence is fixed across NumPy releases.
    for index in range(_IMAGE_COUNT):
        image = np.full((_HEIGHT, _WIDTH, 3), 128, np.uint8)
        for _ in range(_DISK_COUNT):
            center = (generator.randint(_WIDTH), generator.randint(_HEIGHT))
            radius = min(int(3 * (index + 1) * (1 + generator.pareto(2))), _HEIGHT // 2)
            color = (generator.uniform(0, 255) + generator.normal(0, 30, 3)).clip(0, 255)
            cv2.circle(image, center, radius, color.tolist(), -1, cv2.LINE_AA)
        yield cv2.convertScaleAbs(cv2.GaussianBlur(image, (0, 0), _BLUR_SIGMA), alpha=_CONTRAST, beta=20)
