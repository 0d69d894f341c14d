"""The native segment table: clip, start, end, label and optionally track, in frames, seconds or clock times."""

import enum
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hoi_pipeline.data.dataset import DEFAULT_LABEL_TRACK, Segment
from hoi_pipeline.data.formats.labels.escaping import unescape_formula
from hoi_pipeline.data.io.tables import Table, read_table
from hoi_pipeline.data.notes import report_unused
from hoi_pipeline.errors import InputError

_SECOND_SUFFIXES = ("time", "s", "sec", "secs", "seconds")
_BOUNDARY_SYNONYMS = {"start": ("start", "begin", "onset"), "end": ("end", "stop", "offset")}
_FALLBACK_BOUNDARY_SYNONYMS = {"start": ("from",), "end": ("to", "until", "finish")}
_FALLBACK_LABEL_ALIASES = dict.fromkeys(("type", "behavior", "behaviour", "annotation", "event"), "label")
ALIASES = {
    **dict.fromkeys(("clip_id", "video", "file", "filename", "recording"), "clip"),
    **dict.fromkeys(("action", "class", "activity"), "label"),
}
_CLOCK_TIME = re.compile(r"(?:(\d{1,3}):)?(\d{1,4}):([0-5]?\d(?:[.,]\d+)?)", re.ASCII)
PREDICTION_COLUMNS = ("start", "end", "label", "track", "start_time", "end_time", "probability")
"""The columns that `predict` writes after `clip`."""


class TimeUnit(enum.StrEnum):
    FRAMES = "frames"
    SECONDS = "seconds"


class SegmentTable(NamedTuple):
    """The rows of one file.

    Attributes:
        segments: keyed by clip name.
        unit: None for integers that may be frames or seconds; see `resolve_units`.
        is_unit_named: the column names give `unit`, and not just the values.
        predicted_seconds: `segments` in seconds, if the file has the columns that `predict` writes.
        is_frame_wise: the file has one label for each frame, so it states the clip's length.
        is_prediction: the format marks the file as a model's output.
        alternative_names: a second name to try for a clip name.
        subsets: the part of the split, such as `training`, for a clip name.
    """

    path: Path
    segments: dict[str, list[Segment]]
    unit: TimeUnit | None
    is_unit_named: bool = False
    predicted_seconds: dict[str, list[Segment]] | None = None
    is_frame_wise: bool = False
    is_prediction: bool = False
    alternative_names: Mapping[str, str] = {}
    subsets: Mapping[str, str] = {}


def _parse_clock_time(text: str) -> float:
    """Convert [h:]m:s to seconds. Return NaN if `text` is not a clock time."""
    match = _CLOCK_TIME.fullmatch(text)
    if match is None:
        return np.nan
    return 3600 * int(match[1] or 0) + 60 * int(match[2]) + float(match[3].replace(",", "."))


def parse_seconds(table: Table, column_name: str, offsets: NDArray[np.float64] | float = 0) -> NDArray[np.float64]:
    """Parse a column of seconds, or of clock times such as 1:02.5 and 0:01:02.5, minus `offsets`."""
    cells = table.get_text_column(column_name)
    values = np.array([_parse_clock_time(cell) for cell in cells], float)
    is_number = np.isnan(values)
    values[is_number] = table[is_number].parse_numbers(column_name)
    if np.any(offsets):
        values = np.round(values - offsets, 6)
    if (is_invalid := ~((values >= 0) & (values < 1e7))).any():
        row = is_invalid.argmax()
        minimum = np.broadcast_to(offsets, len(values))[row]
        raise table.build_error(row, f"`{column_name}` is {cells[row]!r}. Use a value of at least {minimum:.10g}.")
    return values


def _build_boundary_aliases(synonyms: Mapping[str, Sequence[str]]) -> dict[str, str]:
    suffixes = ("", "_frame", *(f"_{unit}" for unit in _SECOND_SUFFIXES))
    return {name + suffix: boundary for boundary, names in synonyms.items() for name in names for suffix in suffixes}


def _read_segment_table(path: Path, required_columns: Sequence[str]) -> Table:
    """Generic names, such as `to` and `type`, are aliases only in a table that has no more specific ones."""
    specific_aliases = ALIASES | _build_boundary_aliases(_BOUNDARY_SYNONYMS)
    boundary_aliases = _build_boundary_aliases(_FALLBACK_BOUNDARY_SYNONYMS)
    errors = []
    for aliases in ({}, boundary_aliases, _FALLBACK_LABEL_ALIASES, boundary_aliases | _FALLBACK_LABEL_ALIASES):
        try:
            return read_table(path, required_columns, specific_aliases | aliases)
        except InputError as error:
            errors.append(error)
    raise errors[-1]


def read_segments(path: Path, *, label: str = "label", clip: str | None = None) -> SegmentTable:
    """Read a table of segments. With `clip` given, the table needs no such column.

    Fractions and clock times are seconds. Integers have no unit unless the column names give one.
    """
    required_columns = (*(["clip"] if clip is None else []), "start", "end", label)
    table = _read_segment_table(path, required_columns)
    table.require_values(*required_columns)
    starts: NDArray[Any] = parse_seconds(table, "start")
    ends: NDArray[Any] = parse_seconds(table, "end")
    boundary_headers = {table.original_header[table.header.index(end)] for end in _BOUNDARY_SYNONYMS}
    has_time_headers = any(name.rpartition("_")[2] in _SECOND_SUFFIXES for name in boundary_headers)
    if not has_time_headers:
        table.reject_ambiguous_separators("start", "end")
    has_clock_times = any(":" in cell for end in _BOUNDARY_SYNONYMS for cell in table.get_text_column(end))
    has_fractions = bool((starts % 1).any() or (ends % 1).any())
    has_both_units = {"start", "end", "start_time", "end_time"} <= set(table.original_header)

    named_unit = None
    if any(name.endswith("_frame") for name in boundary_headers):
        named_unit = TimeUnit.FRAMES
    elif has_time_headers:
        named_unit = TimeUnit.SECONDS
    elif has_both_units and not (has_clock_times or has_fractions):
        named_unit = TimeUnit.FRAMES
    unit = named_unit or (TimeUnit.SECONDS if has_clock_times or has_fractions else None)
    if unit is not TimeUnit.SECONDS:
        starts = table.parse_integers("start")
        ends = table.parse_integers("end")
    if (is_empty := ends <= starts).any():
        raise table.build_error(is_empty.argmax(), "`end` is not after `start`. `end` is exclusive.")

    def group_segments(starts: NDArray[Any], ends: NDArray[Any], *, timed: bool) -> dict[str, list[Segment]]:
        segments_by_clip = defaultdict(list)
        clip_names = map(unescape_formula, table.get_text_column("clip"))
        class_names = map(unescape_formula, table.get_text_column(label))
        label_tracks = map(unescape_formula, table.get_text_column("track"))
        rows = zip(starts.tolist(), ends.tolist(), clip_names, class_names, label_tracks, strict=True)
        for start, end, clip_name, class_name, label_track in rows:
            segment = Segment(start, end, class_name, label_track or DEFAULT_LABEL_TRACK, timed)
            segments_by_clip[clip_name or clip or ""].append(segment)
        return dict(segments_by_clip)

    predicted_seconds = None
    if {"clip", *PREDICTION_COLUMNS} <= set(table.original_header):
        predicted_seconds = group_segments(
            table.parse_numbers("start_time"), table.parse_numbers("end_time"), timed=True
        )
    for name, title in zip(table.header, table.titles, strict=False):
        if name and name not in ("clip", label, *PREDICTION_COLUMNS):
            report_unused(path, f"The column {title!r} is not used, because a segment table has no such field.")
    segments = group_segments(starts, ends, timed=unit is TimeUnit.SECONDS)
    return SegmentTable(
        path, segments, unit, named_unit is not None, predicted_seconds, is_prediction=predicted_seconds is not None
    )
