"""Infers whether 2D coordinates are pixels or fractions of the image, once for a dataset."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, median
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hoi_pipeline.errors import InputError

type Unit = Literal["pixels", "fractions", "centered"]
"""`centered` coordinates are small and often negative, so they are no positions in the image."""

_MAX_FRACTION_MAGNITUDE = 1.5
_MIN_PIXEL_MAGNITUDE = 8
"""A file whose magnitude lies between the two bounds is consistent with every unit."""
_PIXEL_THRESHOLD = 3
_MIN_CENTERED_NEGATIVE_FRACTION = 0.45


class CoordinateStatistics(NamedTuple):
    """Of one file. `magnitude` is the median of max(|x|, |y|), which off-screen points do not affect."""

    source: str
    magnitude: float
    negative_fraction: float
    minimum: float
    maximum: float


def compute_statistics(source: object, points: NDArray[Any]) -> CoordinateStatistics | None:
    """Summarize (N, 2) `points`. Return None if all are NaN or zero."""
    # Column by column, since NumPy reduces a short last axis slowly.
    x, y = points.T
    is_present = np.isfinite(x) & np.isfinite(y) & ((x != 0) | (y != 0))
    if not is_present.all():
        points = points[is_present]
        x, y = points.T
    if not len(points):
        return None
    return CoordinateStatistics(
        source=str(source),
        magnitude=float(np.median(np.maximum(np.abs(x), np.abs(y)), overwrite_input=True)),
        negative_fraction=float(((x < 0) | (y < 0)).mean()),
        minimum=float(points.min()),
        maximum=float(points.max()),
    )


@dataclass(frozen=True, slots=True)
class DatasetUnit:
    """The unit of one kind of coordinates, and a typical file for error messages to name."""

    unit: Unit = "pixels"
    example: CoordinateStatistics | None = None

    def is_contradicted_by(self, statistics: CoordinateStatistics | None) -> bool:
        if statistics is None:
            return False
        if self.unit == "pixels":
            return statistics.magnitude <= _MAX_FRACTION_MAGNITUDE
        return statistics.magnitude >= _MIN_PIXEL_MAGNITUDE


def is_centered(negative_fraction: float) -> bool:
    return negative_fraction > _MIN_CENTERED_NEGATIVE_FRACTION


def infer_unit(file_statistics: Sequence[CoordinateStatistics | None]) -> DatasetUnit:
    """Return the unit of the median file, or pixels if no file has coordinates."""
    sorted_statistics = sorted(filter(None, file_statistics), key=lambda statistics: statistics.magnitude)
    if not sorted_statistics:
        return DatasetUnit()
    if median(statistics.magnitude for statistics in sorted_statistics) > _PIXEL_THRESHOLD:
        return DatasetUnit("pixels", sorted_statistics[len(sorted_statistics) // 2])
    negative_fraction = fmean(statistics.negative_fraction for statistics in sorted_statistics)
    unit: Unit = "centered" if is_centered(negative_fraction) else "fractions"
    return DatasetUnit(unit, sorted_statistics[(len(sorted_statistics) - 1) // 2])


def resolve_unit(
    statistics: CoordinateStatistics | None, dataset_unit: DatasetUnit | None, coordinate_name: str
) -> Unit:
    """Return the unit in which to read a file. Without `dataset_unit`, the file is a dataset of its own."""
    dataset_unit = dataset_unit or infer_unit([statistics])
    example = dataset_unit.example
    if statistics and example and dataset_unit.is_contradicted_by(statistics):
        file_unit = infer_unit([statistics]).unit
        raise InputError(
            f"{statistics.source} has {coordinate_name} in {file_unit} "
            f"(median magnitude {statistics.magnitude:.3g}), but the "
            f"dataset's are in {dataset_unit.unit}, as in {example.source} ({example.magnitude:.3g}). "
            "Convert all files to one unit."
        )
    return dataset_unit.unit


def build_missing_size_error(source: object, coordinate_name: str) -> InputError:
    return InputError(
        f"{source} has {coordinate_name} in fractions of the image, but the image size is unknown. "
        "Add `width` and `height` columns to clips.csv, or add the video."
    )
