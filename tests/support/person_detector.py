"""A detector that needs no weights and returns person boxes."""

import numpy as np

from hoi_pipeline.data.structures.boxes import Boxes
from hoi_pipeline.detection.detectors.color import ColorDetector


class PersonDetector(ColorDetector):
    """Also detects the dark pixels of a frame as one person."""

    vocabulary = (*ColorDetector.vocabulary, "person")

    def find(self, prepared):
        results = []
        for image, object_boxes in zip(prepared, super().find(prepared), strict=True):
            rows, columns = np.nonzero(image.max(2) < 100)
            corners = [columns.min(), rows.min(), columns.max(), rows.max()] if len(rows) else ()
            person_boxes = Boxes.of(self.vocabulary, box=corners, category=self.vocabulary.index("person"))
            results.append(Boxes.concatenate([object_boxes, person_boxes]))
        return results
