"""The native pose table: frame, person, joint, x, y, and optionally z, score, time and the pixel coordinates u, v."""

import math
from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hoi_pipeline.configs.layout import normalize_joint_name
from hoi_pipeline.data.formats.base import FileSource
from hoi_pipeline.data.io.tables import Table, has_header, read_table
from hoi_pipeline.data.limits import check_extent
from hoi_pipeline.data.notes import report_unused
from hoi_pipeline.data.structures.pose_detections import PoseDetections
from hoi_pipeline.errors import InputError, format_truncated_list

_REQUIRED_COLUMNS = ("frame", "joint", "x", "y")
_OPTIONAL_COLUMNS = ("z", "score", "time")
_PERSON_COLUMNS = ("person", "instance_idx", "track", "track_id")
"""In order of preference."""
_VIDEO_COLUMNS = ("video", "video_path", "video_name", "video_id")
_ALIASES = {
    **dict.fromkeys(("confidence", "conf", "likelihood", "visibility"), "score"),
    **dict.fromkeys(("timestamp", "seconds", "time_s"), "time"),
    **dict.fromkeys(("keypoint", "bodypart", "landmark", "node"), "joint"),
    **dict.fromkeys(("frame_id", "frame_index", "frame_idx"), "frame"),
    "person_id": "person",
    "x_px": "x",
    "y_px": "y",
}


class _Bodies(NamedTuple):
    """The frame and person of each body, and for each table row its index into the flattened (bodies, joints)."""

    frame_indices: NDArray[np.int64]
    person_indices: NDArray[np.int64]
    cell_indices: NDArray[np.int64]
    joint_names: list[str] | None
    joint_count: int


def has_long_header(text: str) -> bool:
    return has_header(text, _REQUIRED_COLUMNS, _ALIASES)


def report_unused_columns(table: Table, used_names: Collection[str | None]) -> None:
    titles = [
        f"`{title}`" for name, title in zip(table.header, table.titles, strict=True) if title and name not in used_names
    ]
    if titles:
        report_unused(
            table.path,
            f"The columns {format_truncated_list(titles)} are not used, because they are not needed to assign a "
            "joint's position and score to a frame and a person.",
        )


def reject_several_videos(table: Table) -> None:
    for name in _VIDEO_COLUMNS:
        video_names = [video_name for video_name in table.encode_column(name)[0] if video_name] if name in table else []
        if len(video_names) > 1:
            raise InputError(
                f"{table.path} contains the poses of several videos ({format_truncated_list(video_names)}). "
                "Use one file per video."
            )


def read_pose_table(source: FileSource) -> PoseDetections:
    path = source.path
    table = read_table(path, _REQUIRED_COLUMNS, _ALIASES)
    frame_indices = table.parse_integers("frame")
    frame_count = int(frame_indices.max(initial=-1)) + 1
    check_extent(path, frames=frame_count)
    times = None if table.find_empty_cells("time").all() else _parse_frame_times(table, frame_indices)
    listed_frames = np.unique(frame_indices[_find_run_starts(frame_indices)])
    # A row with only a frame index declares a frame with no person.
    has_joint = ~(table.find_empty_cells("joint") & table.find_empty_cells("x"))
    if not has_joint.all():
        table = table[has_joint]
        frame_indices = frame_indices[has_joint]
    table.require_values("joint")
    person_column = next((name for name in _PERSON_COLUMNS if name in table), "person")
    bodies = _group_rows_by_body(table, frame_indices, person_column, frame_count)
    del frame_indices
    projection_columns = ("u", "v") if "u" in table and "v" in table else ()
    report_unused_columns(table, (*_REQUIRED_COLUMNS, *_OPTIONAL_COLUMNS, person_column, *projection_columns))

    def gather_columns(*names: str) -> NDArray[Any]:
        body_count = len(bodies.frame_indices)
        values = np.full((body_count * bodies.joint_count, len(names)), np.nan)
        for index, name in enumerate(names):
            values[bodies.cell_indices, index] = table.parse_numbers(name)
        return values.reshape(body_count, bodies.joint_count, len(names))

    is_3d = "z" in table and (np.abs(table.parse_numbers("z")) > 0).any()
    return PoseDetections(
        source=path,
        frame_count=frame_count,
        frame=bodies.frame_indices,
        ids=bodies.person_indices,
        joints=gather_columns("x", "y", "z") if is_3d else gather_columns("x", "y"),
        scores=gather_columns("score")[..., 0] if "score" in table else None,
        pixels=gather_columns(*projection_columns) if projection_columns else None,
        times=times,
        listed_frames=listed_frames,
        names=bodies.joint_names,
        numbered=bodies.joint_names is None,
        open_ended=True,
        may_be_truncated=True,
    )


def _find_run_starts(values: NDArray[np.int64]) -> NDArray[np.int64]:
    """Return the index of each value that differs from its predecessor. Sorting only these saves time and memory."""
    is_start = np.ones(len(values), np.bool_)
    is_start[1:] = values[1:] != values[:-1]
    return np.flatnonzero(is_start)


def _group_rows_by_body(
    table: Table, frame_indices: NDArray[np.int64], person_column: str, frame_count: int
) -> _Bodies:
    person_names, row_keys = table.encode_column(person_column)
    person_count = max(len(person_names), 1)
    row_keys += frame_indices * person_count
    run_starts = _find_run_starts(row_keys)
    body_keys, run_body_indices = np.unique(row_keys[run_starts], return_inverse=True)
    del row_keys
    joint_names, cell_indices = _encode_joints(table)
    joint_count = int(cell_indices.max(initial=0)) + 1
    check_extent(table.path, joints=joint_count)
    mean_person_count = math.ceil(len(body_keys) / max(frame_count, 1))
    check_extent(table.path, frames=frame_count, people=mean_person_count, joints=joint_count)
    cell_indices += np.repeat(run_body_indices * joint_count, np.diff(run_starts, append=len(table)))
    if (is_duplicate := (np.bincount(cell_indices) > 1)[cell_indices]).any():
        reject_several_videos(table)
        row = np.flatnonzero(cell_indices == cell_indices[is_duplicate.argmax()])[1]
        cause = f"joint {table.get_cell(row, 'joint')} is given twice in frame {frame_indices[row]}."
        raise table.build_error(row, f"{cause} Remove one row, or distinguish people with a `person` column.")
    return _Bodies(body_keys // person_count, body_keys % person_count, cell_indices, joint_names, joint_count)


def _encode_joints(table: Table) -> tuple[list[str] | None, NDArray[np.int64]]:
    """Return the joint names, or None if the joints are numbered, and each row's joint index."""
    spellings, spelling_indices = table.encode_column("joint")
    if not any(name[0].isalpha() for name in spellings):
        return None, table.parse_integers("joint")
    normalized_names, name_indices = np.unique([normalize_joint_name(name) for name in spellings], return_inverse=True)
    return normalized_names.tolist(), name_indices[spelling_indices]


def _parse_frame_times(table: Table, frame_indices: NDArray[np.int64]) -> NDArray[np.float64]:
    """Return the timestamp in seconds of each listed frame."""
    run_starts = _find_run_starts(frame_indices)
    first_rows = run_starts[np.unique(frame_indices[run_starts], return_index=True)[1]]
    timestamps = table.parse_numbers("time")[first_rows]
    if (is_invalid := ~np.isfinite(timestamps) | (np.diff(timestamps, prepend=-np.inf) <= 0)).any():
        raise table.build_error(
            first_rows[is_invalid.argmax()], "`time` does not increase from frame to frame. Use seconds."
        )
    return timestamps
