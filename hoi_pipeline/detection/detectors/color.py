"""The demo's detector. It finds patches of the demo's colours, and nothing in real video."""

from collections.abc import Sequence

import numpy as np

from hoi_pipeline.configs.stages import DetectorSettings
from hoi_pipeline.data.io.files import hash_values
from hoi_pipeline.data.io.video import Image
from hoi_pipeline.data.structures.boxes import Boxes
from hoi_pipeline.detection.detector import Detector
from hoi_pipeline.detection.opencv import cv2

COLORS = {
    "cup": (230, 60, 50),
    "cell phone": (40, 90, 235),
    "book": (40, 190, 80),
    "sports ball": (245, 210, 40),
    "potted plant": (200, 60, 210),
}
_COLOR_TOLERANCE = 45
_MIN_AREA = 12


class ColorDetector(Detector):
    vocabulary = tuple(COLORS)
    weights_hash = hash_values(COLORS)

    def __init__(self, settings: DetectorSettings, device: str) -> None:
        pass

    def find(self, prepared: Sequence[Image]) -> list[Boxes]:
        return [self._detect_color_regions(image) for image in prepared]

    def _detect_color_regions(self, image: Image) -> Boxes:
        rows = []
        for category, color in enumerate(np.array(list(COLORS.values()))):
            mask = cv2.inRange(image, color - _COLOR_TOLERANCE, color + _COLOR_TOLERANCE)
            for x, y, width, height, area in cv2.connectedComponentsWithStats(mask)[2][1:]:
                if area >= _MIN_AREA:
                    rows.append((x, y, x + width, y + height, area / (width * height), category))
        table = np.reshape(rows, (-1, 6))
        return Boxes.of(self.vocabulary, box=table[:, :4], score=table[:, 4], category=table[:, 5])
