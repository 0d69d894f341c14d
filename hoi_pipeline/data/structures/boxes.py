"""The object boxes of one clip."""

from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hoi_pipeline.data.structures.columns import ColumnRecord

NEAR_HAND_DISTANCE = 0.05
"""A hand is near a box within this fraction of the image height."""


class BoxSource(IntEnum):
    DETECTED = 0
    CARRIED = 1
    PROVIDED = 2


BOX_COLUMNS: dict[str, Any] = {
    "frame": np.int32,
    "box": np.float32,
    "score": np.float32,
    "category": np.int16,
    "track": np.int32,
    "source": np.uint8,
}


@dataclass(frozen=True, slots=True, kw_only=True)
class Boxes(ColumnRecord):
    """R boxes, one per row. R may be 0.

    Attributes:
        frame: (R,) int32, from 0.
        box: (R, 4) float32; x1, y1, x2, y2. NaN in a row that has only a 3D box.
        score: (R,) float32.
        category: (R,) int16 indices into `vocabulary`.
        track: (R,) int32; the object track id, or -1 before tracking.
        source: (R,) uint8; a `BoxSource`.
        box3d: (R, 6) float32; x1, y1, z1, x2, y2, z2 as provided. NaN in a row that has none.
    """

    frame: NDArray[np.int32]
    box: NDArray[np.float32]
    score: NDArray[np.float32]
    category: NDArray[np.int16]
    track: NDArray[np.int32]
    source: NDArray[np.uint8]
    vocabulary: tuple[str, ...]
    box3d: NDArray[np.float32] | None = field(default=None, metadata={"fill_value": np.nan})

    @classmethod
    def of(
        cls,
        vocabulary: tuple[str, ...] = (),
        *,
        box: ArrayLike = (),
        frame: ArrayLike = 0,
        score: ArrayLike = 1,
        category: ArrayLike = 0,
        track: ArrayLike = -1,
        source: ArrayLike = BoxSource.PROVIDED,
        box3d: ArrayLike | None = None,
    ) -> Self:
        """Convert the arguments to the columns' dtypes and shapes. A scalar is broadcast to every row."""
        boxes_2d = np.asarray(box, np.float32).reshape(-1, 4)
        boxes_3d = None if box3d is None else np.asarray(box3d, np.float32).reshape(-1, 6)
        arguments = {"frame": frame, "score": score, "category": category, "track": track, "source": source}
        columns = {
            name: np.broadcast_to(value, len(boxes_2d)).astype(BOX_COLUMNS[name]) for name, value in arguments.items()
        }
        return cls(vocabulary=vocabulary, box=boxes_2d, box3d=boxes_3d, **columns)

    def __len__(self) -> int:
        return len(self.frame)


def is_person(category: str) -> bool:
    return category.casefold() in ("person", "people", "human", "pedestrian", "man", "woman", "boy", "girl")


def _compute_areas(boxes: NDArray[Any]) -> NDArray[Any]:
    sizes: NDArray[Any] = boxes[..., 2:] - boxes[..., :2]
    return sizes.prod(-1)


def compute_iou(first_boxes: NDArray[Any], second_boxes: NDArray[Any]) -> NDArray[Any]:
    """Compute the intersection over union of xyxy boxes, with broadcasting."""
    top_left: NDArray[Any] = np.maximum(first_boxes[..., :2], second_boxes[..., :2])
    bottom_right: NDArray[Any] = np.minimum(first_boxes[..., 2:], second_boxes[..., 2:])
    intersection_size: NDArray[Any] = bottom_right - top_left
    intersection_area: NDArray[Any] = intersection_size.clip(0).prod(-1)
    area_sum: NDArray[Any] = _compute_areas(first_boxes) + _compute_areas(second_boxes)
    union_area: NDArray[Any] = area_sum - intersection_area
    divisor: NDArray[Any] = np.maximum(union_area, 1e-9)
    return intersection_area / divisor


def compute_edge_offsets(points: NDArray[Any], boxes: NDArray[Any]) -> NDArray[Any]:
    """Compute the (..., 2) x and y distances from `points` to `boxes`, with broadcasting. They are zero inside."""
    top_left_offsets: NDArray[Any] = boxes[..., :2] - points
    bottom_right_offsets: NDArray[Any] = points - boxes[..., 2:]
    return np.maximum(top_left_offsets, bottom_right_offsets).clip(0)


def expand_ranges(starts: NDArray[Any], counts: NDArray[Any]) -> NDArray[np.int64]:
    """Concatenate `range(start, start + count)` for each pair of `starts` and `counts`."""
    output_ends: NDArray[np.int64] = np.cumsum(counts)
    output_starts: NDArray[np.int64] = output_ends - counts
    shifts: NDArray[np.int64] = starts - output_starts
    output_indices: NDArray[np.int64] = np.arange(int(counts.sum()))
    return np.repeat(shifts, counts) + output_indices
