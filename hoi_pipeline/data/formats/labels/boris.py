"""BORIS's exports of aggregated and of tabular events."""

import csv
import itertools
import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from hoi_pipeline.configs.resources import normalize_name
from hoi_pipeline.data.dataset import DEFAULT_LABEL_TRACK, Segment
from hoi_pipeline.data.formats.base import FileSource
from hoi_pipeline.data.formats.labels.overlaps import merge_repeated_labels
from hoi_pipeline.data.formats.labels.table import parse_seconds
from hoi_pipeline.data.io.parse_errors import translate_parse_errors
from hoi_pipeline.data.io.spreadsheets import WORKBOOK_SUFFIXES, read_worksheets
from hoi_pipeline.data.io.tables import (
    Table,
    iterate_header_candidates,
    normalize_column_name,
    read_table,
)
from hoi_pipeline.data.notes import report_unused
from hoi_pipeline.errors import InputError, format_truncated_list

_ALIASES = dict.fromkeys(("media_file_name", "media_file_path", "media_file"), "media") | {"status": "behavior_type"}
_FIRST_PLAYER = re.compile(r"player #1:(.*?)(?:[| ]player #\d+:.*)?", re.IGNORECASE)
_MODIFIER_COLUMN = re.compile(r"modifiers?(_\d+)?")
_MISSING_VALUES = ("", "na", "none", "not found", "not defined", "no category")
DURATION_TOLERANCE = 1.0
"""Seconds by which a container's duration may exceed that of its video stream."""


class Observation(NamedTuple):
    """The state events of one observation. BORIS plays its videos in sequence, and times events from the first.

    Attributes:
        playlist: the videos of player 1, or one empty name if the export names none.
        durations: the seconds of each video in `playlist`; None where the export does not state them.
        total_duration: the `Total length` of BORIS 7, where it is needed; otherwise 0.
        segments: in seconds from the start of the first video, with the subject as the label track.
    """

    name: str
    playlist: list[str]
    durations: list[float | None]
    total_duration: float
    segments: list[Segment]


class BorisExport(NamedTuple):
    observations: list[Observation]
    point_event_count: int
    categories: dict[str, str]
    """The `Behavioral category` of each behavior that has one."""


class _Event(NamedTuple):
    """A state event, in seconds from the start of the observation's first video."""

    row: int
    start: float
    end: float


def _read_event_texts(source: FileSource) -> list[tuple[str, tuple[int, str]]]:
    """Return the text and header of each table of events. A workbook may have a worksheet for each observation."""
    is_workbook = source.path.suffix.lower() in WORKBOOK_SUFFIXES
    texts = list(read_worksheets(source.path).values()) if is_workbook else [source.text]
    return [(text, header) for text in texts if (header := _find_header(text))]


def is_boris_export(source: FileSource) -> bool:
    return bool(_read_event_texts(source))


def read_boris(source: FileSource) -> BorisExport:
    """Read the state events of each observation."""
    path = source.path
    observations = []
    point_event_count = 0
    categories: dict[str, str] = {}
    for text, header in _read_event_texts(source):
        preamble = _read_preamble(path, text, *header)
        table = read_table(path, ("behavior", "behavior_type"), _ALIASES, text)
        table.require_values("behavior", "behavior_type")
        rows_by_observation = defaultdict(list)
        for row, name in enumerate(table.get_text_column("observation_id")):
            rows_by_observation[name or preamble.get("observation_id", [""])[0]].append(row)
        observations += [_read_observation(table[rows], name, preamble) for name, rows in rows_by_observation.items()]
        point_event_count += _list_event_types(table).count("POINT")
        pairs = zip(table.get_text_column("behavior"), table.get_text_column("behavioral_category"), strict=True)
        categories |= {behavior: category for behavior, category in pairs if category.lower() not in _MISSING_VALUES}
        if any(_list_modifiers(table)):
            report_unused(path, "Modifiers are not used as labels, because each behavior is one class.")
    return BorisExport(observations, point_event_count, categories)


def _find_header(text: str) -> tuple[int, str] | None:
    """Return the line index and separator of a BORIS header."""
    for line_index, separator, keys in iterate_header_candidates(text):
        if "behavior" in keys and {"start_s", "time"} & set(keys) and {"behavior_type", "status"} & set(keys):
            return line_index, separator
    return None


def _list_event_types(table: Table) -> list[str]:
    return [event_type.upper() for event_type in table.get_text_column("behavior_type")]


def _list_modifiers(table: Table) -> list[str]:
    """Return each row's modifiers as one string."""
    columns = [table.get_text_column(name) for name in table.header if _MODIFIER_COLUMN.fullmatch(name)]
    return ["|".join(column[row] for column in columns).rstrip("|") for row in range(len(table))]


def _read_preamble(path: Path, text: str, header_index: int, separator: str) -> dict[str, list[str]]:
    """Return the values of each key above the header, where BORIS 7 describes the observation."""
    values = defaultdict(list)
    with translate_parse_errors(path, "a BORIS export"):
        for cells in csv.reader(text.split("\n", header_index)[:header_index], delimiter=separator):
            if len(cells) > 1:
                values[normalize_column_name(cells[0])].append(normalize_name(cells[1]))
    return dict(values)


def _parse_number(path: Path, name: str, text: str) -> float:
    try:
        return float(text.replace(",", "."))
    except ValueError:
        raise InputError(f"{path}: `{name}` is {text[:40]!r}, not a number of seconds. Export it again.") from None


def _read_observation(table: Table, name: str, preamble: Mapping[str, list[str]]) -> Observation:
    # BORIS adds the offset to the media time of each event.
    offset_text = table.get_text_column("time_offset_s")[0] or preamble.get("time_offset_s", [""])[0] or "0"
    offset = _parse_number(table.path, "Time offset (s)", offset_text)
    labels = table.get_text_column("behavior")
    subjects = [
        DEFAULT_LABEL_TRACK if subject in ("", "No focal subject") else subject
        for subject in table.get_text_column("subject")
    ]
    event_types = _list_event_types(table)
    if "start_s" in table:
        rows = [row for row, event_type in enumerate(event_types) if event_type != "POINT"]
        starts = parse_seconds(table[rows], "start_s", offset).tolist()
        ends = parse_seconds(table[rows], "stop_s", offset).tolist()
        events = list(map(_Event, rows, starts, ends))
    else:
        events = _pair_events(table, list(zip(labels, subjects, strict=True)), event_types, offset)
    segments = [Segment(event.start, event.end, labels[event.row], subjects[event.row], timed=True) for event in events]

    playlist = _read_playlist(table, preamble)
    durations: list[float | None] = [None] * len(playlist)
    duration_texts = table.get_text_column("media_duration_s")[0].partition("|")[0].split(";")
    if len(duration_texts) == len(playlist) > 1:
        durations = [_parse_number(table.path, "Media duration (s)", text) for text in duration_texts]
    total_duration = 0.0
    if "total_length" in table and "source" not in table and (len(playlist) > 1 or "player_1" not in preamble):
        total_duration = float(table.parse_numbers("total_length")[0])
    # One behavior may run twice at a time, with different modifiers.
    return Observation(name, playlist, durations, total_duration, merge_repeated_labels(segments))


def _read_playlist(table: Table, preamble: Mapping[str, list[str]]) -> list[str]:
    event_media = sorted({name for name in table.get_text_column("media") if name.lower() not in _MISSING_VALUES})
    source = _FIRST_PLAYER.fullmatch(table.get_text_column("source")[0])
    playlist = [name.strip() for name in source[1].split(";")] if source else preamble.get("player_1", [])
    if len(playlist) <= 1 and len(event_media) <= 1:
        return event_media or playlist or [""]
    if event_media == playlist[:1] and not source:
        return event_media
    if len(playlist) <= 1:
        raise _build_playlist_error(table.path, playlist + event_media)
    return playlist


def _build_playlist_error(path: Path, videos: list[str]) -> InputError:
    return InputError(
        f"{path} has one observation over several videos ({format_truncated_list(dict.fromkeys(videos))}), "
        "timed from the start of the first, and lacks their durations. Export it with the columns `Source` and "
        "`Media duration (s)` (BORIS 8 or later), or make one observation for each video."
    )


def _pair_events(table: Table, keys: list[tuple[str, str]], event_types: list[str], offset: float) -> list[_Event]:
    """Pair each START with the next STOP of the same (behavior, subject) in `keys` and the same modifiers."""
    times = parse_seconds(table, "time", offset).tolist()
    events = []
    start_rows: dict[tuple[str, str], dict[str, int]] = defaultdict(dict)
    for row, (key, event_type, modifiers) in enumerate(zip(keys, event_types, _list_modifiers(table), strict=True)):
        open_rows = start_rows[key]
        if event_type == "START" and modifiers not in open_rows:
            open_rows[modifiers] = row
        elif event_type == "STOP" and (modifiers in open_rows or len(open_rows) == 1):
            start_row = open_rows.pop(modifiers) if modifiers in open_rows else open_rows.popitem()[1]
            events.append(_Event(row, times[start_row], times[row]))
        elif event_type != "POINT":
            raise table.build_error(
                row, f"{event_type} of {key[0]!r} is unpaired. Fix unpaired events in BORIS, and export again."
            )
    for key, open_rows in start_rows.items():
        for row in open_rows.values():
            raise table.build_error(row, f"{key[0]!r} never stops. Fix unpaired events in BORIS, and export again.")
    return events


def _resolve_durations(
    path: Path, observation: Observation, read_duration: Callable[[str], float | None]
) -> list[float]:
    """Return the duration of each video but the last. One unknown duration is the remainder of the total."""
    if len(observation.playlist) == 1:
        return []
    durations = [
        read_duration(media) if duration is None else duration
        for media, duration in zip(observation.playlist, observation.durations, strict=True)
    ]
    remainder = observation.total_duration - sum(filter(None, durations))
    if None in durations[:-1] and not (durations.count(None) == 1 and remainder > 0):
        raise _build_playlist_error(path, observation.playlist)
    if None not in durations and observation.total_duration and abs(remainder) > DURATION_TOLERANCE:
        raise _build_playlist_error(path, observation.playlist)
    return [remainder if duration is None else duration for duration in durations[:-1]]


def split_observation(
    path: Path, observation: Observation, read_duration: Callable[[str], float | None]
) -> Iterator[tuple[str, list[Segment]]]:
    """Yield each video that has events, with its segments in seconds of that video.

    `read_duration` supplies the duration of a video for which the export `path` states none.
    """
    boundaries = [0, *itertools.accumulate(_resolve_durations(path, observation, read_duration)), math.inf]
    for media, (video_start, video_end) in zip(observation.playlist, itertools.pairwise(boundaries), strict=True):
        segments = []
        for segment in observation.segments:
            start = round(max(segment.start - video_start, 0), 6)
            end = round(min(segment.end, video_end) - video_start, 6)
            if end > start:
                segments.append(segment._replace(start=start, end=end))
        if segments:
            yield media, segments
