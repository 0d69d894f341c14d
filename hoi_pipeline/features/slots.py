"""Selects a fixed number of objects in each frame, as in the recognition paper."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from hoi_pipeline.data.structures.boxes import Boxes


@dataclass(frozen=True, slots=True, kw_only=True)
class ObjectSlots:
    """N objects in each of T frames, in descending score order.

    Attributes:
        boxes: (T, N, 4) float32 fractions of the image; zero for background.
        scores: (T, N) float32; zero for background.
        categories: (T, N) int16; 0 is background.
        tracks: (T, N) int32 object track ids; -1 for background.
        valid: (T, N) bool; False for a slot filled by repetition or background.
    """

    boxes: NDArray[np.float32]
    scores: NDArray[np.float32]
    categories: NDArray[np.int16]
    tracks: NDArray[np.int32]
    valid: NDArray[np.bool_]


def fill_slots(instances: Boxes, frame_count: int, slot_count: int) -> ObjectSlots:
    """Fill each frame's slots by repeating its top-scoring boxes, or with background if it has none."""
    rows_2d = np.flatnonzero(np.isfinite(instances.box).all(1))
    # Ties are broken by object track id, so that annotated boxes, which all score 1, keep their slots.
    sort_keys = (instances.track[rows_2d], -instances.score[rows_2d], instances.frame[rows_2d])
    sorted_rows = rows_2d[np.lexsort(sort_keys)]
    box_counts = np.bincount(instances.frame[sorted_rows], minlength=frame_count)[:, None]
    frame_offsets = np.cumsum(box_counts)[:, None] - box_counts
    slot_indices = np.arange(slot_count)
    positions = frame_offsets + slot_indices % np.maximum(box_counts, 1)
    background_row = len(instances)
    slot_rows = np.append(sorted_rows, background_row)[np.where(box_counts > 0, positions, -1)]

    def gather_column(column: np.ndarray, background_value: int) -> np.ndarray:
        background = np.full((1, *column.shape[1:]), background_value, column.dtype)
        return np.concatenate([column, background])[slot_rows]

    return ObjectSlots(
        boxes=gather_column(instances.box, 0),
        scores=gather_column(instances.score, 0),
        categories=gather_column(instances.category, 0),
        tracks=gather_column(instances.track, -1),
        valid=slot_indices < box_counts,
    )
