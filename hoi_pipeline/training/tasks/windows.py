"""Divides recordings into the windows on which a segmenter is trained and tested."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hoi_pipeline.training.data.pack import Pack
from hoi_pipeline.training.tasks.base import Indices

_MIN_WINDOWS_PER_EPOCH = 8
"""Batch norm needs two or more windows. A repeated window is augmented independently."""


class InferenceWindows(NamedTuple):
    """Windows of `length` frames from `starts`. Window i supplies the frames `boundaries[i]:boundaries[i + 1]`."""

    length: int
    starts: Indices
    boundaries: Indices


def list_training_windows(
    pack: Pack, sample_indices: Indices, rate_ratios: NDArray[np.float64], window: int, hop: int
) -> NDArray[Any]:
    """Return the sample index and start frame of each window that has a label. `window` and `hop` are model frames."""
    rows = []
    for sample_index, rate_ratio in zip(sample_indices.tolist(), rate_ratios.tolist(), strict=True):
        is_labelled = (pack.get_clip_field("labels", sample_index) >= 0).any(1)
        frame_count = math.ceil(window * rate_ratio)
        last_start = max(len(is_labelled) - frame_count, 0)
        step = hop * rate_ratio
        starts = np.arange(0, last_start + step, step).astype(int).clip(max=last_start)
        rows += [(sample_index, start) for start in starts if is_labelled[start : start + frame_count].any()]
    return np.array(rows * math.ceil(_MIN_WINDOWS_PER_EPOCH / len(rows)))


def plan_inference_windows(frame_count: int, max_length: int) -> InferenceWindows:
    """Cover `frame_count` frames with windows that overlap by a quarter, and split each overlap in the middle."""
    length = min(max_length, frame_count)
    step = max(length * 3 // 4, 1)
    starts = np.unique(np.arange(0, frame_count, step).clip(max=frame_count - length))
    overlap_centers = (starts[1:] + starts[:-1] + length) // 2
    return InferenceWindows(length, starts, np.concatenate([[0], overlap_centers, [frame_count]]))
