"""The bodies listed in a pose file, and their conversion to a skeleton."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from hoi_pipeline.configs.layout import NUMBERED_LAYOUT, Layout, infer_layout, normalize_joint_name
from hoi_pipeline.data.association import link_bodies, rank_actors
from hoi_pipeline.data.indexing import RowIndices, assign_slots, reduce_coordinates, scatter_rows
from hoi_pipeline.data.limits import MAX_PEOPLE, check_extent, check_frame_gaps
from hoi_pipeline.data.structures.columns import ColumnRecord
from hoi_pipeline.data.structures.coordinates import CoordinateStatistics, DatasetUnit, compute_statistics, resolve_unit
from hoi_pipeline.data.structures.skeleton import Skeleton, is_measured
from hoi_pipeline.errors import InputError, format_truncated_list

_MAX_COORDINATE = 1e9
"""A larger coordinate is a sentinel for a missing joint."""


@dataclass(frozen=True, slots=True, kw_only=True)
class PoseDetections(ColumnRecord):
    """R rows, one per body and frame.

    Attributes:
        joints: (R, V, 2 or 3); NaN or zero where a joint is missing.
        ids: (R,) the file's body ids, which may not be stable across frames.
        names: the joints, where the file names them.
        layout: the layout, where the file's format implies one.
        optional_joint_count: the number of trailing joints that are omitted unless a layout file lists them.
        open_ended, may_be_truncated: as in `Skeleton`.
        may_count_from_one: the format does not specify the number of the first frame.
        numbered: the file gives joints by index, and may omit those that were never detected.
        listed_frames: the ascending frame numbers in the file, with or without a body, if its format can omit frames.
        times: seconds of each of `listed_frames`, or of every frame if that is None.
    """

    non_column_fields: ClassVar[tuple[str, ...]] = ("times", "listed_frames")

    source: object
    frame_count: int
    frame: RowIndices
    joints: NDArray[Any]
    scores: NDArray[Any] | None = None
    pixels: NDArray[Any] | None = None
    ids: RowIndices | None = None
    times: NDArray[np.float64] | None = None
    names: Sequence[str] | None = None
    layout: Layout | None = None
    optional_joint_count: int = 0
    open_ended: bool = False
    may_be_truncated: bool = False
    may_count_from_one: bool = False
    numbered: bool = False
    listed_frames: RowIndices | None = None

    def _compute_valid_mask(self) -> NDArray[np.bool_]:
        is_in_range = reduce_coordinates(np.logical_and, np.abs(self.joints) <= _MAX_COORDINATE)
        return is_measured(self.joints, self.scores) & is_in_range

    @property
    def is_empty(self) -> bool:
        return not self.joints.size or not self._compute_valid_mask().any()

    def list_joint_names(self) -> tuple[str, ...]:
        """Return the joints' names, or nothing if they are only numbered."""
        check_extent(self.source, joints=self.joints.shape[1])
        layout, _ = self._resolve_joint_order(None)
        return () if layout.name == NUMBERED_LAYOUT else layout.names

    def compute_joint_statistics(self) -> CoordinateStatistics | None:
        if self.joints.shape[-1] != 2:
            return None
        return compute_statistics(self.source, self.joints[self._compute_valid_mask()])

    def compute_projection_statistics(self) -> CoordinateStatistics | None:
        if self.pixels is None:
            return None
        return compute_statistics(self.source, self.pixels[self._compute_valid_mask()])

    def _interpolate_times(self) -> NDArray[np.float64] | None:
        """Interpolate the times of unlisted frames, and extrapolate those before the first listed frame."""
        listed_frames = self.listed_frames
        if self.times is None or listed_frames is None:
            return self.times
        frame_period = np.ptp(self.times) / max(int(np.ptp(listed_frames)), 1) or 1e-3
        frames = np.arange(self.frame_count)
        return np.interp(frames, listed_frames, self.times) + frame_period * np.minimum(frames - listed_frames[0], 0)

    def _add_masked_body(self, layout: Layout | None) -> "PoseDetections":
        """Give a file with no rows one body without measurements, from which the array shapes follow."""
        layout = layout or self.layout or Layout.from_joint_count(1)
        dimension_count = self.joints.shape[-1] if self.joints.ndim == 3 else 2
        shape = (1, len(layout.names))
        return replace(
            self,
            frame_count=max(self.frame_count, 1),
            frame=np.zeros(1, np.int64),
            joints=np.zeros((*shape, dimension_count)),
            scores=None if self.scores is None else np.zeros(shape),
            pixels=None if self.pixels is None else np.zeros((*shape, 2)),
            ids=None,
            names=None,
            layout=layout,
            optional_joint_count=0,
            open_ended=self.open_ended or not self.frame_count,
            may_be_truncated=False,
        )

    def to_skeleton(
        self,
        layout: Layout | None = None,
        size: tuple[int, int] | None = None,
        *,
        frame_count: int | None = None,
        joint_unit: DatasetUnit | None = None,
        projection_unit: DatasetUnit | None = None,
    ) -> Skeleton:
        """Link the bodies into people. With nobody in any frame, the result has one fully masked person.

        `layout` and the units are the dataset's. `size` and `frame_count` are the recording's, where known.
        """
        if not self.joints.size:
            return self._add_masked_body(layout).to_skeleton(layout, size, frame_count=frame_count)
        if self.frame.min() < 0:
            raise InputError(f"{self.source} has frame {self.frame.min()}. Count frames from 0.")
        if self.may_count_from_one and self.frame.min() > 0 and self.frame.max() == frame_count:
            renumbered = replace(self, frame=self.frame - 1, frame_count=self.frame_count - 1, listed_frames=None)
            return renumbered.to_skeleton(
                layout, size, frame_count=frame_count, joint_unit=joint_unit, projection_unit=projection_unit
            )
        check_extent(self.source, frames=self.frame_count, joints=self.joints.shape[1])
        if self.listed_frames is not None:
            check_frame_gaps(self.source, self.listed_frames, frame_count)
        check_extent(self.source, people=int(np.unique_counts(self.frame).counts.max()))
        layout, joint_indices = self._resolve_joint_order(layout)

        def reorder_joints(values: NDArray[Any]) -> NDArray[Any]:
            values = values.take(joint_indices, axis=1)
            values[:, np.less(joint_indices, 0)] = 0
            values[(values > _MAX_COORDINATE) | (values < -_MAX_COORDINATE)] = np.nan
            return values

        # Before the reordered copies are made, to limit the peak memory.
        joint_statistics = self.compute_joint_statistics()
        projection_statistics = self.compute_projection_statistics()
        joints = reorder_joints(self.joints)
        scores = None if self.scores is None else reorder_joints(self.scores)
        valid = is_measured(joints, scores)
        joints[~valid] = 0
        slot_indices, dropped_body_count = self._assign_person_slots(joints, valid)
        check_extent(
            self.source, frames=self.frame_count, people=int(slot_indices.max()) + 1, joints=len(joint_indices)
        )

        def scatter_to_frames(values: NDArray[Any] | None) -> Any:
            return None if values is None else scatter_rows(values, self.frame, slot_indices, self.frame_count)

        units = "unknown"
        pixels = None
        if self.pixels is not None:
            if resolve_unit(projection_statistics, projection_unit, "`u` and `v`") == "pixels":
                pixels = reorder_joints(self.pixels)
            elif size:
                pixels = reorder_joints(self.pixels) * size
        if joints.shape[-1] == 2:
            unit = resolve_unit(joint_statistics, joint_unit, "joints")
            if unit == "pixels":
                units = "px"
            elif unit == "fractions" and size:
                pixels = joints * size
        joints = scatter_to_frames(joints)
        pixels = scatter_to_frames(pixels)
        scores = scatter_to_frames(scores)
        return Skeleton.measured(
            joints,
            layout,
            units=units,
            pixels=pixels,
            scores=scores,
            times=self._interpolate_times(),
            open_ended=self.open_ended,
            may_be_truncated=self.may_be_truncated,
            dropped_body_count=dropped_body_count,
        )

    def _assign_person_slots(self, joints: NDArray[Any], valid: NDArray[np.bool_]) -> tuple[RowIndices, int]:
        valid_rows = np.flatnonzero(valid.any(1))
        if np.bincount(self.frame[valid_rows]).max(initial=0) < 2:
            return np.where(valid.any(1), 0, -1), 0
        if len(valid_rows) < len(valid):
            joints = joints[valid_rows]
            valid = valid[valid_rows]
        body_track_ids = link_bodies(
            self.frame[valid_rows], joints, valid, None if self.ids is None else self.ids[valid_rows]
        )
        return assign_slots(
            self.frame, [valid_rows[rows] for rows in rank_actors(joints, valid, body_track_ids)], MAX_PEOPLE
        )

    def _resolve_joint_order(self, layout: Layout | None) -> tuple[Layout, list[int]]:
        """Return the layout and, for each of its joints, the index into `joints`, or -1."""
        joint_count = self.joints.shape[1]
        if self.names is not None:
            layout = layout or self.layout or infer_layout(self.names)
            index_by_name = {normalize_joint_name(name): index for index, name in enumerate(self.names)}
            keys = [normalize_joint_name(name) for name in layout.names]
            if unmatched_names := [name for name in self.names if normalize_joint_name(name) not in keys]:
                raise InputError(
                    f"{self.source} has joints that the layout lacks: {format_truncated_list(unmatched_names)}. "
                    f"Add them to `names` in layout.yaml, or use its spelling ({format_truncated_list(layout.names)})."
                )
            return layout, [index_by_name.get(key, -1) for key in keys]
        layout = layout or self.layout or Layout.from_joint_count(joint_count - self.optional_joint_count)
        expected_count = len(layout.names)
        if expected_count not in (joint_count, joint_count - self.optional_joint_count) and not (
            self.numbered and joint_count < expected_count
        ):
            raise InputError(
                f"{self.source} has {joint_count - self.optional_joint_count} joints, "
                f"but the layout has {expected_count}. "
                "List the file's joints, in its order and counted from 0, in layout.yaml."
            )
        return layout, [index if index < joint_count else -1 for index in range(expected_count)]
