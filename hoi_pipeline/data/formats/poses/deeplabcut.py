"""DeepLabCut's table, as CSV or in pandas' HDF5 layout."""

import csv
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np
from numpy.typing import NDArray

from hoi_pipeline.configs.resources import check_file_size, normalize_name
from hoi_pipeline.data.formats.base import FileSource
from hoi_pipeline.data.io.pandas_hdf5 import read_data_frame
from hoi_pipeline.data.io.parse_errors import translate_parse_errors
from hoi_pipeline.data.io.tables import iterate_header_candidates, parse_rows, read_table_head
from hoi_pipeline.data.limits import check_extent
from hoi_pipeline.data.notes import report_unused
from hoi_pipeline.data.structures.pose_detections import PoseDetections
from hoi_pipeline.errors import InputError, format_truncated_list

_UNASSIGNED_INDIVIDUAL = "single"
"""The `individuals` value of points that belong to no individual."""
_MAX_HEADER_LENGTH = 1 << 18


class _HeaderRow(NamedTuple):
    line_index: int
    separator: str


class _Column(NamedTuple):
    individual: str
    body_part: str
    coordinate: str


def _find_header_rows(text: str) -> dict[str, _HeaderRow]:
    """Map the name of each column level, such as `bodyparts`, to its header row."""
    return {
        keys[0]: _HeaderRow(line_index, separator)
        for line_index, separator, keys in iterate_header_candidates(text[:_MAX_HEADER_LENGTH])
        if len(keys) > 2
    }


def _has_header(text: str) -> bool:
    return (
        "coords" in text[:_MAX_HEADER_LENGTH].casefold() and {"bodyparts", "coords"} <= _find_header_rows(text).keys()
    )


def _build_training_labels_error(path: Path) -> InputError:
    return InputError(f"{path} contains DeepLabCut's training labels. Use the file that analyze_videos writes.")


def is_deeplabcut_table(source: FileSource) -> bool:
    return _has_header(read_table_head(source.path, _has_header))


def read_csv(source: FileSource) -> PoseDetections:
    path = source.path
    head = read_table_head(path, _has_header)
    header_rows = _find_header_rows(head)
    separator = header_rows["coords"].separator
    header_line_count = header_rows["coords"].line_index + 1
    lines = head.split("\n", header_line_count)

    def parse_level(level_name: str) -> list[str]:
        cells = next(csv.reader([lines[header_rows[level_name].line_index]], delimiter=separator))
        return [normalize_name(cell) for cell in cells[1:]]

    with translate_parse_errors(path, "a DeepLabCut table"):
        body_parts = parse_level("bodyparts")
        coordinates = parse_level("coords")
        individuals = parse_level("individuals") if "individuals" in header_rows else [""] * len(body_parts)
        columns = [_Column(*levels) for levels in zip(individuals, body_parts, coordinates, strict=True)]
    value_names = [f"column {index + 2}" for index in range(len(columns))]
    table = parse_rows(path, None, separator, ["frame", *value_names], skip=header_line_count, is_table=_has_header)
    has_likelihood = any(coordinate.casefold() == "likelihood" for coordinate in coordinates)
    if not has_likelihood and "labeled-data" in head:
        raise _build_training_labels_error(path)
    values = np.stack([table.parse_numbers(name) for name in value_names], 1)
    return _build_detections(path, table.parse_integers("frame"), columns, values)


def read_hdf5(source: FileSource) -> PoseDetections:
    path = source.path
    check_file_size(path)
    try:
        with h5py.File(path, "r", locking=False) as file, translate_parse_errors(path, "a DeepLabCut table"):
            data_frame = read_data_frame(path, file)
            if data_frame is not None and data_frame.row_labels is None:
                raise _build_training_labels_error(path)
            if (
                data_frame is None
                or data_frame.row_labels is None
                or min(map(len, data_frame.column_names), default=0) < 2
            ):
                raise InputError(
                    f"{path} is an HDF5 file in an unsupported format: only DeepLabCut's is read. "
                    "Export the poses as CSV, with a column for each joint and coordinate."
                )
            columns = [_Column(key[1] if len(key) == 4 else "", key[-2], key[-1]) for key in data_frame.column_names]
            return _build_detections(path, data_frame.row_labels, columns, data_frame.values)
    except (OSError, RuntimeError) as error:
        raise InputError(f"{path} is not a DeepLabCut HDF5 file ({error}). Export it as CSV.") from error


def _build_detections(
    path: Path, frame_indices: NDArray[Any], columns: Sequence[_Column], values: NDArray[Any]
) -> PoseDetections:
    column_indices = {
        column._replace(coordinate=column.coordinate.casefold()): index
        for index, column in enumerate(columns)
        if column.body_part
    }
    individuals = list(dict.fromkeys(column.individual for column in column_indices))
    individuals = [name for name in individuals if name != _UNASSIGNED_INDIVIDUAL] or individuals
    body_parts = list(dict.fromkeys(column.body_part for column in column_indices if column.individual in individuals))
    check_extent(path, frames=len(frame_indices), people=len(individuals), joints=len(body_parts))
    is_3d = any(column.coordinate == "z" for column in column_indices)
    coordinates = ["x", "y", "z", "likelihood"] if is_3d else ["x", "y", "likelihood"]
    _report_unused_columns(path, list(column_indices), individuals, coordinates)
    # A missing column gets index -1, which selects the appended NaN column.
    values = np.column_stack([values, np.full(len(values), np.nan)])
    column_order = [
        column_indices.get(_Column(individual, body_part, coordinate), -1)
        for individual in individuals
        for body_part in body_parts
        for coordinate in coordinates
    ]
    points = values[:, column_order].reshape(len(frame_indices) * len(individuals), len(body_parts), len(coordinates))
    return PoseDetections(
        source=path,
        frame_count=int(frame_indices.max(initial=-1)) + 1,
        frame=np.repeat(frame_indices, len(individuals)),
        ids=np.tile(np.arange(len(individuals)), len(frame_indices)),
        joints=points[..., :-1],
        scores=points[..., -1],
        names=body_parts,
        listed_frames=np.unique(frame_indices),
        open_ended=True,
        # Multi-animal tables end with the last tracklet, but single-animal tables have a row for every frame.
        may_be_truncated=not any(individuals),
    )


def _report_unused_columns(
    path: Path, columns: Sequence[_Column], individuals: list[str], coordinates: list[str]
) -> None:
    if body_parts := dict.fromkeys(column.body_part for column in columns if column.individual not in individuals):
        report_unused(
            path,
            f"The points {', '.join(body_parts)} are not used, because they are under `{_UNASSIGNED_INDIVIDUAL}` "
            "and belong to no individual.",
        )
    if names := dict.fromkeys(column.coordinate for column in columns if column.coordinate not in coordinates):
        report_unused(
            path,
            f"The `coords` {format_truncated_list(names)} are not used, because they are not x, y, z or likelihood.",
        )
