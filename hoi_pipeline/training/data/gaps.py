"""Classifies the frames between labelled segments as background or as not annotated. Imports no torch."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hoi_pipeline.data.formats.labels.free_text import find_free_text_tracks
from hoi_pipeline.features.storage import CachedClip
from hoi_pipeline.training.metrics.segments import find_label_runs

BACKGROUND_CLASS = "background"
_MAX_ROUNDING_FRAMES = 2
"""Gaps up to this length come from rounding or from inclusive ends, and stay unlabelled."""
_OUTLIER_RATIO = 4
_MIN_OUTLIER_SECONDS = 1
_MIN_MISSING_SEGMENTS = 3
_MIN_SEGMENTS_FOR_RATE = 4
_LONG_GAP_SECONDS = 10


class FrameRange(NamedTuple):
    """Frames `start` to `end`, exclusive, of the clip at `clip_index`."""

    clip_index: int
    start: int
    end: int


@dataclass(frozen=True, slots=True)
class Gaps:
    """The gaps of a whole pack.

    Attributes:
        is_background: (frames of all clips, learned tracks) bool.
        unannotated: the ranges that the annotator evidently skipped.
    """

    is_background: NDArray[np.bool_]
    unannotated: list[FrameRange]


class _ClipGaps(NamedTuple):
    """The ranges of one clip that are unlabelled on every label track, longest first, and the clip's segment rate."""

    ranges: list[FrameRange]
    seconds: list[float]
    """The duration of each range, padded with two zeros."""
    clip_seconds: float
    segment_count: int
    """On the label track with the most segments."""


def find_background_class(classes: Sequence[str]) -> str | None:
    """Return the dataset's class named `background`, in any letter case."""
    return next((name for name in classes if name.casefold() == BACKGROUND_CLASS), None)


def list_annotations(arrays: Mapping[str, NDArray[Any]], first_clip: CachedClip) -> list[tuple[str, str]]:
    """Return the (label track, label) of every packed segment. `first_clip` supplies the cache's names."""
    return [
        (first_clip.tracks[label_track], first_clip.classes[label]) for label, label_track in arrays["segments"][:, 2:]
    ]


def find_gaps(arrays: Mapping[str, NDArray[Any]], first_clip: CachedClip, learned_tracks: Sequence[str]) -> Gaps:
    """Find the background frames of `learned_tracks` in the `arrays` of an unsliced pack.

    A segment on any label track but a free-text one shows that the annotator has seen that part of the clip.
    """
    free_text_tracks = find_free_text_tracks(list_annotations(arrays, first_clip)) - set(learned_tracks)
    class_track_indices = [index for index, name in enumerate(first_clip.tracks) if name not in free_text_tracks]
    first_frames: list[int] = (np.cumsum(arrays["length"]) - arrays["length"]).tolist()
    is_background = np.zeros((arrays["length"].sum(), len(learned_tracks)), bool)
    clip_gaps = []
    segment_seconds: list[float] = []
    for clip_index, all_segments in enumerate(np.split(arrays["segments"], np.cumsum(arrays["segment_count"])[:-1])):
        track_indices: NDArray[Any] = all_segments[:, 3]
        is_class_segment: NDArray[np.bool_] = np.isin(track_indices, class_track_indices)
        segments: NDArray[Any] = all_segments[is_class_segment]
        if not len(segments):
            continue
        frame_count = int(arrays["length"][clip_index])
        frames = slice(first_frames[clip_index], first_frames[clip_index] + frame_count)
        times = arrays["times"][frames]
        frame_seconds = float(times[-1]) / max(len(times) - 1, 1)
        is_gap = np.ones((len(times), len(first_clip.tracks)), bool)
        for start, end, _, label_track in segments:
            is_gap[start:end, label_track] = False
        for column, name in enumerate(learned_tracks):
            if name in first_clip.tracks:
                for _, start, end in list_ranges(clip_index, is_gap[:, first_clip.tracks.index(name)]):
                    is_background[frames][start:end, column] = end - start > _MAX_ROUNDING_FRAMES
        ranges = sorted(list_ranges(clip_index, is_gap.all(1)), key=lambda gap: gap.start - gap.end)
        seconds = [(gap.end - gap.start) * frame_seconds for gap in ranges]
        segment_count = int(np.bincount(segments[:, 3]).max())
        clip_gaps.append(_ClipGaps(ranges, [*seconds, 0, 0], len(times) * frame_seconds, segment_count))
        segment_seconds.extend((segments[:, 1] - segments[:, 0]) * frame_seconds)
    unannotated = _find_unannotated_ranges(clip_gaps, float(np.median(segment_seconds))) if clip_gaps else []
    for clip_index, start, end in unannotated:
        is_background[first_frames[clip_index] + start : first_frames[clip_index] + end] = False
    return Gaps(is_background, unannotated)


def list_ranges(clip_index: int, mask: NDArray[np.bool_]) -> list[FrameRange]:
    """Return the maximal ranges in which `mask` (T,) is true."""
    runs = find_label_runs(mask.astype(np.int8) - 1)
    return [FrameRange(clip_index, int(start), int(end)) for start, end in zip(runs.start, runs.end, strict=True)]


def _find_unannotated_ranges(clip_gaps: list[_ClipGaps], segment_seconds: float) -> list[FrameRange]:
    """Return the gaps that are implausibly long for this dataset.

    A gap qualifies if it is far longer than the median clip's longest gap. That test fails when most clips are
    partly annotated, so a clip's longest gap is also compared with the median clip's second longest; it must then
    interrupt a steady rate of segments too.
    """
    median_longest_seconds, median_second_longest_seconds = np.quantile(
        [gaps.seconds[:2] for gaps in clip_gaps], 0.5, axis=0, method="lower"
    )
    min_seconds = max(segment_seconds, _MIN_OUTLIER_SECONDS)
    unannotated = []
    for gaps in clip_gaps:
        for rank, (gap, seconds) in enumerate(zip(gaps.ranges, gaps.seconds, strict=False)):
            reference_seconds = median_longest_seconds
            if rank == 0 and _interrupts_segment_rate(gaps):
                reference_seconds = median_second_longest_seconds
            if seconds > max(_OUTLIER_RATIO * reference_seconds, min_seconds):
                unannotated.append(gap)
    return sorted(unannotated)


def _interrupts_segment_rate(gaps: _ClipGaps) -> bool:
    """Return whether the longest gap would hold several segments at the rate of the rest of the clip."""
    gap_seconds = gaps.seconds[0]
    min_segment_count = 2 if gap_seconds > _LONG_GAP_SECONDS else _MIN_SEGMENTS_FOR_RATE
    seconds_per_segment = (gaps.clip_seconds - gap_seconds) / gaps.segment_count
    return gaps.segment_count >= min_segment_count and gap_seconds >= _MIN_MISSING_SEGMENTS * seconds_per_segment
