"""Convert two segment tables to the same clip ids and the same time unit, for `score`."""

from collections.abc import Callable

import numpy as np

from hoi_pipeline.data.dataset import DEFAULT_LABEL_TRACK, Segment
from hoi_pipeline.data.formats.labels.free_text import find_free_text_tracks
from hoi_pipeline.data.formats.labels.matching import ClipMatcher, strip_leading_zeros
from hoi_pipeline.data.formats.labels.ms_tcn import format_class_name
from hoi_pipeline.data.formats.labels.overlaps import describe_overlaps
from hoi_pipeline.data.formats.labels.table import SegmentTable, TimeUnit
from hoi_pipeline.data.formats.labels.time_units import (
    UNIT_REMEDY,
    ClipLength,
    are_seconds_plausible,
    assign_unit,
    find_last_ends,
)
from hoi_pipeline.data.io.video import DEFAULT_FPS
from hoi_pipeline.data.limits import check_extent
from hoi_pipeline.errors import InputError

_STEPS_PER_SECOND = 100
"""Tables in seconds are compared on this grid."""
_MAX_DURATION_RATIO = 3
"""Whole numbers that run this many times further than the other table's seconds are not seconds."""
type LabelTracks = dict[tuple[str, str], list[Segment]]
"""The segments of each (clip id, label track)."""


def _drop_free_text_tracks(truth: SegmentTable, predicted: SegmentTable) -> SegmentTable:
    """Return `truth` without the free-text tracks that are not predicted."""
    annotations = ((segment.track, segment.label) for rows in truth.segments.values() for segment in rows)
    dropped_tracks = find_free_text_tracks(annotations)
    dropped_tracks -= _list_label_tracks(predicted)
    segments = {
        clip_id: [segment for segment in rows if segment.track not in dropped_tracks]
        for clip_id, rows in truth.segments.items()
    }
    return truth._replace(segments={clip_id: rows for clip_id, rows in segments.items() if rows})


def _restore_leading_zeros(table: SegmentTable, other: SegmentTable) -> SegmentTable:
    """Rename the clips of `table` that are those of `other` without their leading zeros."""
    padded_ids = [name for name in other.segments if name.isdecimal() and strip_leading_zeros(name) != name]
    # Ids that both tables have are already matched.
    matcher = ClipMatcher({*(other.segments.keys() & table.segments.keys()), *padded_ids})
    predicted_seconds = table.predicted_seconds and matcher.match_names(table.predicted_seconds, table.path)
    return table._replace(segments=matcher.match_names(table.segments, table.path), predicted_seconds=predicted_seconds)


def _list_label_tracks(table: SegmentTable) -> set[str]:
    return {segment.track for rows in table.segments.values() for segment in rows}


def _map_segments(table: SegmentTable, convert: Callable[[Segment], Segment]) -> SegmentTable:
    return table._replace(segments={name: list(map(convert, rows)) for name, rows in table.segments.items()})


def _adopt_names(table: SegmentTable, other: SegmentTable) -> SegmentTable:
    """Use the only label track of `other` if `table` names none, and MS-TCN's class names if `other` does."""
    if other.is_frame_wise:
        table = _map_segments(table, lambda segment: segment._replace(label=format_class_name(segment.label)))
    other_tracks = list(_list_label_tracks(other))
    if _list_label_tracks(table) == {DEFAULT_LABEL_TRACK} and len(other_tracks) == 1:
        table = _map_segments(table, lambda segment: segment._replace(track=other_tracks[0]))
    return table


def _resolve_unit(table: SegmentTable, other: SegmentTable) -> SegmentTable:
    """Return `table` with a unit, taking the extent of `other` as the length of each clip."""
    if table.unit is TimeUnit.FRAMES and other.unit is TimeUnit.SECONDS and table.predicted_seconds is not None:
        return table._replace(segments=table.predicted_seconds, unit=TimeUnit.SECONDS)
    if table.unit:
        return table
    ends = find_last_ends([table])
    other_ends = find_last_ends([other])
    if other.unit is TimeUnit.SECONDS:
        ratios = [ends[clip_id] / other_ends[clip_id] for clip_id in ends.keys() & other_ends.keys()]
        if ratios and np.median(ratios) > _MAX_DURATION_RATIO:
            raise InputError(f"{other.path} is in seconds, but {table.path} seems to be in frames. {UNIT_REMEDY}")
        return assign_unit(table, TimeUnit.SECONDS)
    durations = find_last_ends([other._replace(segments=other.predicted_seconds or {})])
    lengths = {
        clip_id: ClipLength(int(end), durations.get(clip_id, end / DEFAULT_FPS)) for clip_id, end in other_ends.items()
    }
    if are_seconds_plausible(ends, lengths.get):
        raise InputError(
            f"{table.path}: `start` and `end` may be frames or seconds, since they reach only a small fraction of "
            f"the frames in {other.path}. {UNIT_REMEDY}"
        )
    return assign_unit(table, TimeUnit.FRAMES)


def _group_tracks(table: SegmentTable) -> LabelTracks:
    """Return the segments of each clip and label track, in frames or in steps of the time grid."""
    tracks: LabelTracks = {}
    for clip_id, segments in table.segments.items():
        for overlap in describe_overlaps(segments):
            raise InputError(f"{table.path}, clip {clip_id}: {overlap}. Ends are exclusive; shorten one.")
        for segment in segments:
            if segment.timed:
                segment = segment._replace(
                    start=round(segment.start * _STEPS_PER_SECOND), end=round(segment.end * _STEPS_PER_SECOND)
                )
            check_extent(f"{table.path}: {clip_id}", frames=int(segment.end))
            tracks.setdefault((clip_id, segment.track), []).append(segment)
    return tracks


def align_tables(true_table: SegmentTable, predicted_table: SegmentTable) -> tuple[LabelTracks, LabelTracks]:
    """Return the true and the predicted label tracks, with the same clip ids and the same unit."""
    if not true_table.segments:
        raise InputError(f"{true_table.path} has no segments. Add rows of clip,start,end,label.")
    true_table = _drop_free_text_tracks(true_table, predicted_table)
    predicted_table = _restore_leading_zeros(predicted_table, true_table)
    true_table = _restore_leading_zeros(true_table, predicted_table)
    resolved_truth = _resolve_unit(true_table, predicted_table)
    resolved_predictions = _resolve_unit(predicted_table, true_table)
    if resolved_truth.unit != resolved_predictions.unit:
        raise InputError(
            f"One of {true_table.path} and {predicted_table.path} is in frames and the other in seconds. "
            "Use one unit, or pass the frame rate with --fps."
        )
    resolved_predictions = _adopt_names(resolved_predictions, resolved_truth)
    resolved_truth = _adopt_names(resolved_truth, resolved_predictions)
    return _group_tracks(resolved_truth), _group_tracks(resolved_predictions)
