"""The conventions common to a dataset's pose and box files: coordinate units, joint names and categories."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Self

from hoi_pipeline.data.dataset import Clip
from hoi_pipeline.data.datasets.directory.parsed_poses import ParsedPoseStore
from hoi_pipeline.data.formats.objects import compute_box_statistics, read_raw_boxes
from hoi_pipeline.data.formats.objects.signatures import differs_from_release_0_2
from hoi_pipeline.data.formats.poses import read_pose_detections
from hoi_pipeline.data.io.video import measure_timeline
from hoi_pipeline.data.structures.coordinates import CoordinateStatistics, DatasetUnit, Unit, infer_unit
from hoi_pipeline.errors import InputError


class FileSummary(NamedTuple):
    """One clip's pose file or box file.

    Attributes:
        names: the joint names or the categories.
        dimension_count: 2 or 3, or 0 for a pose file with no person.
        statistics: of 2D joints or of boxes.
        projection_statistics: of the `u` and `v` columns.
        is_renumbered: release 0.2.0 may have read other frame numbers from the file.
        has_own_bones: the file defines bones, which release 0.2.0 did not read.
    """

    names: Sequence[str] = ()
    dimension_count: int = 0
    statistics: CoordinateStatistics | None = None
    projection_statistics: CoordinateStatistics | None = None
    is_renumbered: bool = False
    has_own_bones: bool = False

    @classmethod
    def from_json(cls, values: Sequence[Any]) -> Self:
        stored_summary = cls(*values)
        return stored_summary._replace(
            statistics=stored_summary.statistics and CoordinateStatistics(*stored_summary.statistics),
            projection_statistics=stored_summary.projection_statistics
            and CoordinateStatistics(*stored_summary.projection_statistics),
        )


def _is_renumbered(path: Path) -> bool:
    """Whether `path` has Roboflow's image names or CVAT's images."""
    marker = {".json": b".rf.", ".xml": b"<image "}.get(path.suffix.lower())
    return marker is not None and path.is_file() and marker in path.read_bytes()


def summarize_poses(clip: Clip, store: ParsedPoseStore) -> FileSummary:
    detections = read_pose_detections(clip.poses, clip.id)
    store.save_poses(clip, detections)
    if detections.is_empty:
        return FileSummary()
    return FileSummary(
        names=detections.list_joint_names(),
        dimension_count=detections.joints.shape[-1],
        statistics=detections.compute_joint_statistics(),
        projection_statistics=detections.compute_projection_statistics(),
        is_renumbered=_is_renumbered(clip.poses[0]),
        has_own_bones=detections.names is not None and detections.layout is not None,
    )


def _count_frames(clip: Clip) -> int | None:
    with contextlib.suppress(InputError):
        if clip.video:
            return len(measure_timeline(clip.video, clip.fps).times)
        if clip.poses:
            return clip.frames or read_pose_detections(clip.poses, clip.id).frame_count
    return clip.frames


def summarize_boxes(clip: Clip) -> FileSummary:
    path = clip.objects[0]
    # Only CVAT's tracks need the clip's length, which bounds their interpolation.
    frame_count = _count_frames(clip) if path.suffix.lower() == ".xml" else clip.frames
    boxes = read_raw_boxes(clip.objects, frame_count, clip.id)
    return FileSummary(
        names=boxes.vocabulary,
        dimension_count=2,
        statistics=compute_box_statistics(path, boxes),
        is_renumbered=_is_renumbered(path) or differs_from_release_0_2(clip.objects),
    )


@dataclass(frozen=True, slots=True)
class Conventions:
    """A unit that is None is inferred from the file being read.

    `template_clip` contains a person. Clips with no person take its layout and dimensions. `parsed_poses` has
    the files that were parsed to infer the conventions.
    """

    joint_unit: DatasetUnit | None = None
    projection_unit: DatasetUnit | None = None
    box_unit: DatasetUnit | None = None
    template_clip: Clip | None = None
    parsed_poses: ParsedPoseStore = field(default_factory=ParsedPoseStore, compare=False)

    @property
    def has_fractional_poses(self) -> bool:
        return any(unit and unit.unit == "fractions" for unit in (self.joint_unit, self.projection_unit))


@dataclass(frozen=True, slots=True)
class Survey:
    """The summaries of the readable files by clip id, and the conventions inferred from them."""

    poses: dict[str, FileSummary]
    boxes: dict[str, FileSummary]
    conventions: Conventions

    @classmethod
    def from_summaries(
        cls, clips: Sequence[Clip], poses: dict[str, FileSummary], boxes: dict[str, FileSummary]
    ) -> Self:
        conventions = Conventions(
            joint_unit=infer_unit([summary.statistics for summary in poses.values()]),
            projection_unit=infer_unit([summary.projection_statistics for summary in poses.values()]),
            box_unit=infer_unit([summary.statistics for summary in boxes.values()]),
            template_clip=next((clip for clip in clips if clip.id in poses and poses[clip.id].dimension_count), None),
        )
        return cls(poses, boxes, conventions)

    def list_fingerprint_terms(self, clip: Clip) -> list[Any]:
        """Return how the conventions affect the clip's cache file, beyond what its own files imply.

        The list is empty where release 0.2.0, which decided file by file, stored the same values.
        """
        conventions = self.conventions
        poses = self.poses.get(clip.id, FileSummary())
        boxes = self.boxes.get(clip.id, FileSummary())
        terms: list[Any] = []
        for content_name, statistics, dataset_unit in (
            ("joints", poses.statistics, conventions.joint_unit),
            ("projections", poses.projection_statistics, conventions.projection_unit),
            ("boxes", boxes.statistics, conventions.box_unit),
        ):
            if statistics and dataset_unit:
                is_contradicted = dataset_unit.is_contradicted_by(statistics)
                if is_contradicted or dataset_unit.unit != _infer_legacy_unit(content_name, statistics):
                    terms.append((content_name, dataset_unit.unit, is_contradicted))
        has_fractional_boxes = conventions.box_unit and conventions.box_unit.unit != "pixels"
        if boxes.statistics and has_fractional_boxes:
            terms.append("fractional boxes")
        if boxes.statistics and conventions.has_fractional_poses and not (clip.size or clip.video):
            terms.append("unknown image size")
        if poses.is_renumbered or boxes.is_renumbered:
            terms.append("renumbered")
        if clip.id in self.boxes and len(clip.objects) > 1:
            # The names of per-frame files contain the frame numbers.
            terms.append([path.name for path in clip.objects])
        if poses.has_own_bones:
            terms.append("bones")
        if clip.id in self.poses and not poses.dimension_count and conventions.template_clip:
            template = self.poses[conventions.template_clip.id]
            units = [unit and unit.unit for unit in (conventions.joint_unit, conventions.projection_unit)]
            terms.append((template.names, template.dimension_count, units))
            if template.has_own_bones:
                terms.append("bones")
        return terms

    def list_joint_names(self, clips: Sequence[Clip]) -> tuple[str, ...]:
        """Return the union of the joints that the files of `clips` name."""
        summaries = (self.poses[clip.id] for clip in clips if clip.id in self.poses)
        return tuple(sorted({name for summary in summaries for name in summary.names}))

    def list_categories(self) -> tuple[str, ...]:
        return tuple(sorted({name for summary in self.boxes.values() for name in summary.names}))


def _infer_legacy_unit(content_name: str, statistics: CoordinateStatistics) -> Unit:
    """Return the unit that release 0.2.0 inferred from one file's extreme values."""
    if content_name == "boxes":
        return "pixels" if statistics.maximum > 1.5 else "fractions"
    if content_name == "projections" or max(statistics.maximum, -statistics.minimum) > 2:
        return "pixels"
    return "fractions" if statistics.minimum > -0.25 else "centered"
