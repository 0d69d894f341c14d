"""Finds and resolves overlaps between one clip's segments."""

import itertools
from collections.abc import Iterable, Iterator

from hoi_pipeline.data.dataset import Segment

_EPSILON = 1e-9


def _sort_by_track(segments: Iterable[Segment]) -> list[Segment]:
    return sorted(segments, key=lambda segment: (segment.track, segment.start, segment.end))


def find_overlaps(segments: Iterable[Segment]) -> Iterator[tuple[Segment, Segment]]:
    """Yield each segment that starts before an earlier one on its label track ends, as (earlier, later)."""
    for _, group in itertools.groupby(_sort_by_track(segments), key=lambda segment: segment.track):
        latest_ending, *later_segments = group
        for segment in later_segments:
            if segment.start < latest_ending.end - _EPSILON:
                yield latest_ending, segment
            latest_ending = max(latest_ending, segment, key=lambda segment: segment.end)


def describe_overlaps(segments: Iterable[Segment]) -> list[str]:
    """Describe each pair of `segments` that overlap in time on one label track."""
    return [
        f"{earlier.describe()} overlaps {later.describe()} on track {later.track!r}"
        for earlier, later in find_overlaps(segments)
    ]


def trim_subframe_overlaps(segments: Iterable[Segment], fps: float) -> list[Segment]:
    """End a timed segment at the start of the next one on its label track, if they overlap by less than a frame."""
    trimmed_segments = _sort_by_track(segments)
    for index, (earlier, later) in enumerate(itertools.pairwise(trimmed_segments)):
        is_handover = earlier.track == later.track and earlier.start < later.start < earlier.end < later.end
        if is_handover and earlier.timed and earlier.end - later.start < 1 / fps - _EPSILON:
            trimmed_segments[index] = earlier._replace(end=later.start)
    return trimmed_segments


def merge_repeated_labels(segments: Iterable[Segment]) -> list[Segment]:
    """Replace overlapping segments that have the same label and label track by their union."""
    merged_segments: list[Segment] = []
    for segment in sorted(segments, key=lambda segment: (segment.track, segment.label, segment.start)):
        last = merged_segments[-1] if merged_segments else None
        if last and (last.track, last.label) == (segment.track, segment.label) and segment.start < last.end:
            merged_segments[-1] = last._replace(end=max(last.end, segment.end))
        else:
            merged_segments.append(segment)
    return sorted(merged_segments)
