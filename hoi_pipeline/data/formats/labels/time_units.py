"""Decides once, for a set of segment tables, whether integers are frames or seconds."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from hoi_pipeline.data.dataset import Segment
from hoi_pipeline.data.formats.labels.table import SegmentTable, TimeUnit
from hoi_pipeline.errors import InputError, format_truncated_list

UNIT_REMEDY = "Name the columns `start_frame` and `end_frame` for frames, or `start_time` and `end_time` for seconds."
ROUNDING_TOLERANCE_SECONDS = 0.00101
"""Annotation tools store whole milliseconds, so a boundary can be up to 1 ms after its frame's timestamp."""
_MAX_SAMPLE_COUNT = 12
"""The maximum number of clips whose length is read, since that may open a video or parse a pose file."""
_MAX_OVERRUN_RATE = 0.25
"""The fraction of clips whose labels may overrun in seconds, as typing errors do, before seconds are ruled out."""
_DURATION_TOLERANCE = 1.1


class ClipLength(NamedTuple):
    frame_count: int
    duration: float
    """Seconds."""

    def contains_time(self, seconds: float) -> bool:
        """Whether `seconds` is within the clip, allowing for times that were rounded up."""
        return seconds <= math.ceil(_DURATION_TOLERANCE * self.duration)


type LengthReader = Callable[[str], ClipLength | None]


def find_last_ends(tables: Iterable[SegmentTable]) -> dict[str, float]:
    """Return the largest `end` of each clip in `tables`."""
    ends: dict[str, float] = {}
    for table in tables:
        for clip_id, segments in table.segments.items():
            ends[clip_id] = max(ends.get(clip_id, 0), *(segment.end for segment in segments))
    return ends


def are_seconds_plausible(last_ends: Mapping[str, float], read_length: LengthReader) -> bool | None:
    """Whether `last_ends` fit their clips as seconds, and cover at most half as frames. None if no length is known."""
    clip_ids = sorted(last_ends)
    sampled_ids = clip_ids[:: max(math.ceil(len(clip_ids) / _MAX_SAMPLE_COUNT), 1)]
    fit_results = []
    for clip_id in sampled_ids:
        if length := read_length(clip_id):
            end = last_ends[clip_id]
            fit_results.append(length.contains_time(end) and end <= length.frame_count / 2)
        if fit_results.count(False) > _MAX_OVERRUN_RATE * len(sampled_ids):
            return False
    return fit_results.count(False) <= _MAX_OVERRUN_RATE * len(fit_results) if fit_results else None


def resolve_units(tables: Sequence[SegmentTable], read_length: LengthReader) -> list[SegmentTable]:
    """Assign one unit to all `tables` of integers, or raise `InputError` if both units are plausible."""
    unitless_tables = [table for table in tables if table.unit is None and table.segments]
    if not unitless_tables:
        return list(tables)
    paths = format_truncated_list(table.path for table in unitless_tables)
    last_ends = find_last_ends(unitless_tables)
    is_plausible = are_seconds_plausible(last_ends, read_length)
    # Only tables with the same column names are evidence for the unit of `start` and `end`.
    tables_in_seconds = [table for table in tables if table.unit is TimeUnit.SECONDS and not table.is_unit_named]
    if tables_in_seconds and is_plausible is False and _has_overrun(last_ends, read_length):
        raise InputError(
            f"`start` and `end` are seconds in {tables_in_seconds[0].path}, but exceed the clips' durations in "
            f"{paths}. {UNIT_REMEDY}"
        )
    if is_plausible and not tables_in_seconds:
        raise InputError(
            f"{paths}: `start` and `end` may be frames or seconds. They are integers that fit the clips' "
            f"durations as seconds, and label only the first frames otherwise. {UNIT_REMEDY}"
        )
    unit = TimeUnit.SECONDS if tables_in_seconds else TimeUnit.FRAMES
    return [table if table.unit else assign_unit(table, unit) for table in tables]


def _has_overrun(last_ends: Mapping[str, float], read_length: LengthReader) -> bool:
    lengths = ((read_length(clip_id), end) for clip_id, end in last_ends.items())
    return any(length and not length.contains_time(end) for length, end in lengths)


def assign_unit(table: SegmentTable, unit: TimeUnit) -> SegmentTable:
    def convert_segment(segment: Segment) -> Segment:
        if unit is TimeUnit.FRAMES:
            return segment
        return segment._replace(start=float(segment.start), end=float(segment.end), timed=True)

    segments = {clip_id: [convert_segment(row) for row in rows] for clip_id, rows in table.segments.items()}
    return table._replace(segments=segments, unit=unit)
