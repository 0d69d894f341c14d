"""Assigns per-frame bodies to person slots that are stable over a clip."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

type RowIndices = NDArray[np.int64]


def reduce_coordinates(operation: np.ufunc, values: NDArray[Any]) -> NDArray[Any]:
    """Reduce the last axis. For a length of 2 or 3, this is several times as fast as `operation.reduce`."""
    return functools.reduce(operation, np.moveaxis(values, -1, 0))


def group_rows_by_id(ids: NDArray[Any]) -> list[RowIndices]:
    order = np.argsort(ids, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(ids[order])) + 1) if len(ids) else []


def assign_slots(frame: NDArray[Any], ranked_bodies: Sequence[RowIndices], max_slots: int) -> tuple[RowIndices, int]:
    """Return each row's person slot, or -1, and the number of bodies without a slot.

    `ranked_bodies` holds the rows of each body, in descending priority. A body takes the first slot that is
    free for its whole frame span, so a person detected under several ids stays in one slot.
    """
    slot_indices = np.full(len(frame), -1)
    occupancy: list[NDArray[np.bool_]] = []
    dropped_count = 0
    for rows in ranked_bodies:
        frame_span = slice(frame[rows].min(), frame[rows].max() + 1)
        free_slot = next(
            (index for index, is_occupied in enumerate(occupancy) if not is_occupied[frame_span].any()), len(occupancy)
        )
        if free_slot == max_slots:
            dropped_count += 1
            continue
        if free_slot == len(occupancy):
            occupancy.append(np.zeros(frame.max() + 1, bool))
        occupancy[free_slot][frame_span] = True
        slot_indices[rows] = free_slot
    return slot_indices, dropped_count


def scatter_rows(
    values: NDArray[Any], frame: NDArray[Any], slot_indices: RowIndices, frame_count: int
) -> NDArray[np.float32]:
    """Scatter (R, ...) rows into a (T, P, ...) array, which is zero in empty slots."""
    dense = np.zeros((frame_count, slot_indices.max(initial=0) + 1, *values.shape[1:]), np.float32)
    has_slot = slot_indices >= 0
    dense[frame[has_slot], slot_indices[has_slot]] = values[has_slot]
    return dense
