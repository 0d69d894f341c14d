"""Converts segments to per-sample labels."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from hoi_pipeline.data.dataset import Clip, Segment
from hoi_pipeline.data.formats.labels.free_text import find_free_text_tracks
from hoi_pipeline.data.formats.labels.time_units import ROUNDING_TOLERANCE_SECONDS
from hoi_pipeline.errors import InputError
from hoi_pipeline.features.alignment import Alignment

_MAX_OVERRUN_SECONDS = 0.5
"""A segment may end this long after the last frame, because a video's audio track often does."""


def _validate_segment(clip: Clip, segment: Segment, alignment: Alignment, duration: float) -> None:
    has_frame_rate = clip.fps or clip.pose_fps or clip.video or alignment.skeleton.times is not None
    if segment.timed and not has_frame_rate:
        raise InputError(f"The labels of {clip.id} are in seconds, but its frame rate is unknown. Add an `fps` column.")
    if segment.timed and segment.end > duration + _MAX_OVERRUN_SECONDS:
        raise InputError(
            f"{clip.id} lasts {duration:.2f} s, but has the label {segment.describe()}. "
            "Check that the labels belong to this recording."
        )
    if not segment.timed and segment.end > alignment.frame_count:
        raise InputError(
            f"The labels of {clip.id} run to frame {segment.end}, but it has {alignment.frame_count} frames. "
            "Count frames from 0 with an exclusive end, or state the length in a `frames` column."
        )


def rasterize_segments(
    clip: Clip, alignment: Alignment, classes: Sequence[str], label_tracks: Sequence[str]
) -> tuple[NDArray[np.int16], NDArray[np.int32]]:
    """Return the (T, H) labels, and a row of start, end, class and label track for each non-empty segment."""
    labels = np.full((len(alignment.times), len(label_tracks)), -1, np.int16)
    aligned_samples = np.flatnonzero(alignment.frames >= 0)
    frame_indices = alignment.frames[aligned_samples]
    last_frame_duration = np.diff(alignment.frame_times[-2:]).sum()
    duration = alignment.frame_times[-1] + last_frame_duration
    segment_rows = []
    # A transcript may run on after the video ends.
    free_text_tracks = find_free_text_tracks((segment.track, segment.label) for segment in clip.segments)
    for segment in clip.segments:
        if segment.track not in free_text_tracks:
            _validate_segment(clip, segment, alignment, duration)
        bounds = (segment.start, segment.end)
        if segment.timed:
            start, end = np.searchsorted(alignment.times, np.subtract(bounds, ROUNDING_TOLERANCE_SECONDS))
        else:
            start, end = aligned_samples[0] + np.searchsorted(frame_indices, np.array(bounds, frame_indices.dtype))
        if end > start:
            class_index = classes.index(segment.label)
            track_index = label_tracks.index(segment.track)
            segment_rows.append((start, end, class_index, track_index))
            labels[start:end, track_index] = class_index
    return labels, np.array(segment_rows, np.int32).reshape(-1, 4)
