"""Tables with a row for each body or frame and a column for each joint and coordinate: SLEAP, MediaPipe, Anipose."""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hoi_pipeline.configs.layout import load_packaged_layout
from hoi_pipeline.data.formats.base import FileSource
from hoi_pipeline.data.formats.poses.table import has_long_header, reject_several_videos, report_unused_columns
from hoi_pipeline.data.formats.poses.wide_columns import WideColumn, find_joint_columns
from hoi_pipeline.data.io.table_parsing import split_line
from hoi_pipeline.data.io.tables import Table, iterate_header_candidates, parse_rows, read_table_head
from hoi_pipeline.data.limits import check_extent, check_point_count
from hoi_pipeline.data.notes import report_unused
from hoi_pipeline.data.structures.coordinates import compute_statistics, is_centered
from hoi_pipeline.data.structures.pose_detections import PoseDetections
from hoi_pipeline.errors import InputError

_FRAME_COLUMNS = (
    *("frame", "frame_idx", "frame_index", "frame_id", "frame_number", "frame_num", "frame_no", "frame_count"),
    *("frameidx", "frameindex", "frameid", "framenumber", "frames", "fnum"),
)
_PERSON_COLUMNS = ("person", "person_id", "track", "track_id", "individual", "instance_idx", "pose_id")
_SECONDS_PER_UNIT: dict[str, float | None] = {
    **dict.fromkeys(("time_s", "time_sec", "time_seconds", "timestamp_s", "timestamp_sec", "seconds"), 1.0),
    **dict.fromkeys(("time_ms", "timestamp_ms", "time_msec", "milliseconds"), 1e-3),
    **dict.fromkeys(("time", "timestamp"), None),
}
"""By the name of a time column. None if the name has no unit."""
_MAX_SAMPLE_INTERVAL_SECONDS = 2
_MIN_EPOCH_SECONDS = 1e8
_MEDIAPIPE_JOINT_COUNTS = (21, 33, 42)
"""One hand, the body, and two hands."""


class _Header(NamedTuple):
    line_index: int
    separator: str
    keys: list[str]
    joint_columns: dict[int, WideColumn]


class _RowFrames(NamedTuple):
    """The frame of each row, the column that gives it, and the seconds of each distinct frame."""

    frame_indices: NDArray[np.int64]
    column_name: str | None
    times: NDArray[np.float64] | None = None


def _find_header(text: str) -> _Header | None:
    for line_index, separator, keys in iterate_header_candidates(text):
        if len(keys) > 1 and any("x" in key for key in keys):
            titles = split_line(text.split("\n", line_index + 1)[line_index], separator)
            if joint_columns := find_joint_columns(titles):
                return _Header(line_index, separator, keys, joint_columns)
    return None


def is_wide_table(source: FileSource) -> bool:
    head = read_table_head(source.path, _find_header)
    return not has_long_header(head) and _find_header(head) is not None


def read_wide_table(source: FileSource) -> PoseDetections:
    path = source.path
    header = _find_header(read_table_head(path, _find_header))
    assert header is not None
    keys = [key or f"column {index + 1}" for index, key in enumerate(header.keys)]
    has_frame_column = any(name in keys for name in (*_FRAME_COLUMNS, *_SECONDS_PER_UNIT))
    table = parse_rows(
        path,
        None,
        header.separator,
        keys,
        skip=header.line_index + 1,
        is_table=_find_header,
        # Where rows count the frames, a row of empty cells is a frame with no person.
        keep_empty_rows=not has_frame_column,
    )
    reject_several_videos(table)
    row_frames = _parse_frames(table)
    person_column = next((name for name in _PERSON_COLUMNS if name in table), None)
    _validate_frames(table, row_frames, person_column)
    used_columns = {row_frames.column_name, person_column, *(keys[index] for index in header.joint_columns)}
    report_unused_columns(table, used_columns)

    detections = _gather_joints(table, header.joint_columns, row_frames)
    if person_column and detections.ids is None:
        detections = replace(detections, ids=table.encode_column(person_column)[1])
    is_sleap_export = "frame_idx" in table and "instance_score" in table
    return replace(
        detections,
        open_ended=has_frame_column,
        may_be_truncated=not is_sleap_export,
        may_count_from_one=not is_sleap_export and row_frames.times is None,
    )


def _parse_frames(table: Table) -> _RowFrames:
    if name := next((name for name in _FRAME_COLUMNS if name in table), None):
        return _RowFrames(table.parse_integers(name), name)
    if name := next((name for name in _SECONDS_PER_UNIT if name in table), None):
        return _convert_times_to_frames(table, name)
    return _RowFrames(np.arange(len(table)), None)


def _convert_times_to_frames(table: Table, name: str) -> _RowFrames:
    """Number the samples by their times. A gap of several sample intervals becomes frames with no person."""
    values = table.parse_numbers(name)
    if (is_invalid := ~np.isfinite(values)).any():
        raise table.build_error(is_invalid.argmax(), f"`{name}` is not a number. Fill it in or remove the row.")
    distinct_values, value_indices = np.unique(values, return_inverse=True)
    if len(distinct_values) < 2:
        return _RowFrames(value_indices, name)
    intervals = np.diff(distinct_values)
    sample_interval = float(np.quantile(intervals, 0.5, method="lower"))
    times = distinct_values * (_SECONDS_PER_UNIT[name] or _infer_seconds_per_unit(table.path, name, sample_interval))
    if times[0] > _MIN_EPOCH_SECONDS:
        report_unused(table.path, f"`{name}` is clock time, so the first row is taken as the start of the clip.")
        times -= times[0]
    frame_numbers = np.cumsum([0, *np.maximum(np.round(intervals / sample_interval), 1)])
    check_extent(table.path, frames=int(min(frame_numbers[-1], 2**62)))
    return _RowFrames(frame_numbers.astype(np.int64)[value_indices], name, times)


def _infer_seconds_per_unit(path: Path, name: str, sample_interval: float) -> float:
    if sample_interval < _MAX_SAMPLE_INTERVAL_SECONDS:
        return 1
    if sample_interval >= 1000 * _MAX_SAMPLE_INTERVAL_SECONDS:
        raise InputError(
            f"{path}: `{name}` increases by {sample_interval:g} per sample, so its unit is unknown. "
            "Give seconds in a column `time_s`, or milliseconds in a column `time_ms`."
        )
    report_unused(path, f"`{name}` is read as milliseconds, from its increments. For seconds, rename it `time_s`.")
    return 1e-3


def _validate_frames(table: Table, row_frames: _RowFrames, person_column: str | None) -> None:
    """Require a person column if a frame has several rows, and a frame or time column if there are several people."""
    frame_indices = row_frames.frame_indices
    check_extent(table.path, frames=int(frame_indices.max(initial=0)))
    if person_column is None:
        if (is_duplicate := np.bincount(frame_indices)[frame_indices] > 1).any():
            row = np.flatnonzero(frame_indices == frame_indices[is_duplicate.argmax()])[1]
            cause = f"`{row_frames.column_name}` repeats an earlier row."
            raise table.build_error(row, f"{cause} Remove one row, or distinguish people with a `person` column.")
    elif row_frames.column_name is None and len(set(table.encode_column(person_column)[0]) - {""}) > 1:
        raise InputError(f"{table.path} has several values of `{person_column}`, but no `frame` column. Add one.")


def _index_joints(path: Path, joint_names: list[str]) -> dict[str, int]:
    """Return each joint's index. Numbers are indices, unless they run from 1 without a gap."""
    if not all(name.isdecimal() for name in joint_names):
        return {name: index for index, name in enumerate(joint_names)}
    numbers = sorted(map(int, joint_names))
    first_number = int(numbers == list(range(1, len(numbers) + 1)))
    check_extent(path, joints=numbers[-1] + 1 - first_number)
    return {name: int(name) - first_number for name in joint_names}


def _gather_joints(table: Table, columns: dict[int, WideColumn], row_frames: _RowFrames) -> PoseDetections:
    path = table.path
    instances = list(dict.fromkeys(column.instance for column in columns.values()))
    joint_names = list(dict.fromkeys(column.joint for column in columns.values()))
    is_numbered = all(name.isdecimal() for name in joint_names)
    joint_indices = _index_joints(path, joint_names)
    joint_count = max(joint_indices.values()) + 1
    check_extent(path, people=len(instances), joints=joint_count)
    check_point_count(path, len(table) * len(instances) * joint_count)
    index_by_column: dict[WideColumn, int] = {}
    for index, column in columns.items():
        if index_by_column.setdefault(column, index) != index:
            raise InputError(f"{path} has two columns for `{table.titles[index]}`. Remove or rename one.")

    def gather_coordinates(*coordinates: str) -> NDArray[np.float64]:
        values = np.full((len(table), len(instances), joint_count, len(coordinates)), np.nan)
        for column, index in index_by_column.items():
            if column.coordinate in coordinates:
                position = (instances.index(column.instance), joint_indices[column.joint])
                values[:, *position, coordinates.index(column.coordinate)] = table.parse_numbers(table.header[index])
        return values.reshape(-1, joint_count, len(coordinates))

    coordinate_names = {column.coordinate for column in columns.values()}
    joints = gather_coordinates(*"xyz") if "z" in coordinate_names else gather_coordinates(*"xy")
    if "z" in coordinate_names and not np.nan_to_num(joints[..., 2]).any():
        joints = joints[..., :2]
    elif "z" in coordinate_names and _has_relative_depth(joints, joint_names, "visibility" in coordinate_names):
        report_unused(path, "The z columns are not used, because they are MediaPipe's relative depth, not positions.")
        joints = joints[..., :2]
    scores = None
    if "score" in coordinate_names:
        scores = gather_coordinates("score")[..., 0]
    elif "visibility" in coordinate_names:
        scores = gather_coordinates("visibility")[..., 0]
        # MediaPipe's hand and face models leave the visibility at 0.
        scores[:, ~(scores > 0).any(0)] = np.nan
    frame_indices = row_frames.frame_indices
    return PoseDetections(
        source=path,
        frame_count=int(frame_indices.max(initial=-1)) + 1,
        frame=np.repeat(frame_indices, len(instances)),
        ids=np.tile(np.arange(len(instances)), len(table)) if len(instances) > 1 else None,
        joints=joints,
        scores=scores,
        times=row_frames.times,
        listed_frames=np.unique(frame_indices),
        names=None if is_numbered else joint_names,
        numbered=is_numbered,
    )


def _has_relative_depth(joints: NDArray[np.float64], joint_names: list[str], has_visibility: bool) -> bool:
    """Whether `joints` are MediaPipe's image landmarks. Its world landmarks are centered on the hips, and are 3D."""
    statistics = compute_statistics("", joints[..., :2].reshape(-1, 2))
    if statistics is None or is_centered(statistics.negative_fraction):
        return False
    has_mediapipe_joints = len(joint_names) in _MEDIAPIPE_JOINT_COUNTS or set(joint_names) <= set(
        load_packaged_layout("blazepose-33").names
    )
    return has_visibility or (has_mediapipe_joints and statistics.magnitude <= 1)
