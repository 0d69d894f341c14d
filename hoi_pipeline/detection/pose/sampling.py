"""Decides in which frames the pose model runs for each person. The other frames are interpolated."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hoi_pipeline.data.io.video import Frame
from hoi_pipeline.data.structures.boxes import Boxes, compute_iou

PATCH_SIZE = 16
_POINTS_PER_CELL_SIDE = 4
_MIN_INTERVAL_SECONDS = 0.055
"""Gives 15 samples per second at 30 and 60 fps, and 12.5 at 25 fps."""
_MAX_INTERVAL_SECONDS = 0.29
_MIN_CELL_DIFFERENCE = 12
"""In 8-bit levels."""
_MIN_CHANGED_CELL_COUNT = 3
_MIN_STATIC_IOU = 0.7


@dataclass(frozen=True, slots=True)
class Sample:
    """The time and the person box at which a track was last sampled, and the `_extract_patch` of that box."""

    time: float
    box: NDArray[np.float32]
    patch: NDArray[np.uint8]


@dataclass(frozen=True, slots=True)
class ScheduledFrame:
    """`samples` has the latest sample of each of `boxes`, largest first. `is_sampled` marks those of this frame."""

    frame: Frame
    boxes: Boxes
    samples: list[Sample]
    is_sampled: NDArray[np.bool_]


def _extract_patch(image: NDArray[np.uint8], box: NDArray[Any]) -> NDArray[np.uint8]:
    """Return the green channel in `box`, averaged over a grid of `PATCH_SIZE` x `PATCH_SIZE` cells."""
    point_count = PATCH_SIZE * _POINTS_PER_CELL_SIDE
    height, width = image.shape[:2]
    columns = np.linspace(box[0], box[2], point_count).astype(int).clip(0, width - 1)
    rows = np.linspace(box[1], box[3], point_count).astype(int).clip(0, height - 1)
    cells = image[rows[:, None], columns, 1].reshape(PATCH_SIZE, _POINTS_PER_CELL_SIDE, PATCH_SIZE, -1)
    return cells.mean((1, 3)).astype(np.uint8)


def _is_sample_due(frame: Frame, box: NDArray[Any], previous: Sample) -> bool:
    elapsed_seconds = frame.time - previous.time
    if 0 <= elapsed_seconds < _MIN_INTERVAL_SECONDS:
        return False
    if not 0 <= elapsed_seconds < _MAX_INTERVAL_SECONDS or compute_iou(box, previous.box) < _MIN_STATIC_IOU:
        return True
    # The previous box is compared, so that the jitter of the detector's boxes does not count as motion.
    differences: NDArray[Any] = _extract_patch(frame.to_image(), previous.box).astype(int) - previous.patch
    return bool(np.count_nonzero(np.abs(differences) >= _MIN_CELL_DIFFERENCE) >= _MIN_CHANGED_CELL_COUNT)


def schedule_frames(
    frames: Sequence[tuple[Frame, Boxes]], previous_samples: Mapping[int, Sample]
) -> Iterator[ScheduledFrame]:
    """`previous_samples` are by track id, for the frame before the consecutive `frames`. A new track is sampled."""
    for uncached_frame, boxes in frames:
        frame = replace(uncached_frame, to_image=functools.cache(uncached_frame.to_image))
        track_ids = boxes.track.tolist()
        samples = []
        is_sampled = np.zeros(len(boxes), bool)
        for row, box in enumerate(boxes.box):
            sample = previous_samples.get(track_ids[row])
            if sample is None or _is_sample_due(frame, box, sample):
                sample = Sample(frame.time, box, _extract_patch(frame.to_image(), box))
                is_sampled[row] = True
            samples.append(sample)
        previous_samples = dict(zip(track_ids, samples, strict=True))
        yield ScheduledFrame(frame, boxes, samples, is_sampled)
