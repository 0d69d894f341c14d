"""Boxes from formats that define their own coordinate range, and the bounds of rotated shapes."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hoi_pipeline.data.structures.boxes import Boxes

UNIT_SIZE = (1, 1)


def compute_point_bounds(points: ArrayLike) -> NDArray[np.float64]:
    """Return x1, y1, x2, y2 of the coordinates x, y, x, y, ..."""
    array: NDArray[np.float64] = np.asarray(points, np.float64).reshape(-1, 2)
    return np.concatenate([array.min(0), array.max(0)])


def compute_rotated_bounds(boxes: ArrayLike, degrees: ArrayLike, pivot: float = 0.5) -> NDArray[np.float64]:
    """Return the bounds of (..., 4) `boxes` rotated clockwise. `pivot` is 0.5 for the center, 0 for the top left."""
    array: NDArray[np.float64] = np.asarray(boxes, np.float64)
    angles: NDArray[np.float64] = np.radians(np.asarray(degrees, np.float64))
    if not angles.any():
        return array
    size: NDArray[np.float64] = array[..., 2:] - array[..., :2]
    cos: NDArray[np.float64] = np.cos(angles)
    sin: NDArray[np.float64] = np.sin(angles)
    width_vector: NDArray[np.float64] = np.stack([cos, sin], -1) * size[..., :1]
    height_vector: NDArray[np.float64] = np.stack([-sin, cos], -1) * size[..., 1:]
    center: NDArray[np.float64] = array[..., :2] + pivot * size + (0.5 - pivot) * (width_vector + height_vector)
    half_size: NDArray[np.float64] = (np.abs(width_vector) + np.abs(height_vector)) / 2
    return np.concatenate([center - half_size, center + half_size], -1)


@dataclass(frozen=True, slots=True, kw_only=True)
class RelativeBoxes(Boxes):
    """Boxes that are scaled to the clip's size, and take no part in inferring the dataset's unit.

    Attributes:
        image_size: the width and height to which `box` refers; `UNIT_SIZE` for fractions.
        rotation: (R,) degrees clockwise about the top left corner, applied after scaling.
    """

    image_size: tuple[int, int] = UNIT_SIZE
    rotation: NDArray[np.float64] | None = None

    @classmethod
    def from_boxes(
        cls, boxes: Boxes, image_size: tuple[int, int] = UNIT_SIZE, rotation: NDArray[np.float64] | None = None
    ) -> Self:
        return cls(vocabulary=boxes.vocabulary, image_size=image_size, rotation=rotation, **boxes.get_columns())

    def scale_to_size(self, size: tuple[int, int]) -> Boxes:
        columns = self.get_columns()
        scaled_boxes: NDArray[np.float64] = self.box * np.tile(np.divide(size, self.image_size), 2)
        bounds = compute_rotated_bounds(scaled_boxes, columns.pop("rotation", 0), pivot=0)
        columns["box"] = bounds.astype(np.float32)
        return Boxes(vocabulary=self.vocabulary, **columns)
