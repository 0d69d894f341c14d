"""Read single clips for `check`, and collect their statistics and problems."""

import functools
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from hoi_pipeline.configs.layout import NUMBERED_LAYOUT
from hoi_pipeline.data.dataset import Clip, Dataset
from hoi_pipeline.data.io.video import Timeline
from hoi_pipeline.data.notes import UsageReport, collect_usage, report_unused
from hoi_pipeline.data.structures.boxes import NEAR_HAND_DISTANCE, Boxes, compute_edge_offsets
from hoi_pipeline.errors import InputError
from hoi_pipeline.features.build import NO_POSES_LAYOUT, CacheSpec, build_clip, build_empty_skeleton
from hoi_pipeline.features.image_bounds import JointCounts, count_joints, describe_clip_error
from hoi_pipeline.features.inputs import read_inputs
from hoi_pipeline.features.priors import select_categories
from hoi_pipeline.features.storage import CachedClip
from hoi_pipeline.pipeline.commands.check_previews import PREVIEW_VIDEO_SUFFIX


class InspectionJob(NamedTuple):
    """`detections_path` is None if the clip has no current detections. `has_poses` refers to pose files."""

    clip: Clip
    detections_path: Path | None
    has_poses: bool
    preview_path: Path | None


class JointFormat(NamedTuple):
    """`unnamed_joint_count` is None if the joints have names."""

    unnamed_joint_count: int | None
    dimension_count: int

    def __str__(self) -> str:
        return f"{self.unnamed_joint_count or 'named'} joints in {self.dimension_count}D"


@dataclass(slots=True)
class CategoryCounts:
    """Totals by object category name."""

    box_counts: Counter[str] = field(default_factory=Counter)
    clip_counts: Counter[str] = field(default_factory=Counter)
    score_sums: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))

    @classmethod
    def from_boxes(cls, boxes: Boxes) -> Self:
        """Count the `boxes` of one clip."""
        counts = cls()
        box_counts = np.bincount(boxes.category)
        score_sums = np.bincount(boxes.category, boxes.score)
        for index in np.flatnonzero(box_counts):
            name = boxes.vocabulary[index]
            counts.box_counts[name] = int(box_counts[index])
            counts.clip_counts[name] = 1
            counts.score_sums[name] = float(score_sums[index])
        return counts

    def merge(self, other: Self) -> None:
        self.box_counts.update(other.box_counts)
        self.clip_counts.update(other.clip_counts)
        for name, score_sum in other.score_sums.items():
            self.score_sums[name] += score_sum


@dataclass(slots=True)
class ClipInspection:
    problems: list[str] = field(default_factory=list)
    counts: Counter[str] = field(default_factory=Counter)
    """Of `frames`, `boxes`, `dropped_bodies`, `hand_frames` and `near_hand_frames`."""
    vocabulary: tuple[str, ...] = ()
    joint_format: JointFormat | None = None
    labelled_frame_counts: tuple[int, ...] = ()
    """For each label track. Empty if neither poses nor a video were read."""
    has_no_person: bool = False
    joint_counts: JointCounts = field(default_factory=JointCounts)
    usage: UsageReport | None = None
    categories: CategoryCounts | None = None
    has_preview: bool = False


def _count_contents(clip: CachedClip) -> Counter[str]:
    skeleton = clip.skeleton
    boxes = clip.instances
    counts = Counter(frames=len(clip.times), boxes=len(boxes), dropped_bodies=skeleton.dropped_body_count)
    if skeleton.pixels is not None and clip.size:
        points = np.where(skeleton.valid[..., None], skeleton.pixels / clip.size, np.nan)
        hand_joints = list(skeleton.layout.hands) or slice(None)
        hand_points = points[:, :, hand_joints].reshape(len(points), -1, 2)
        offsets = compute_edge_offsets(hand_points[boxes.frame], boxes.box[:, None])
        pixel_distances = np.linalg.norm(offsets * clip.size, axis=-1)
        is_near_hand = (pixel_distances < NEAR_HAND_DISTANCE * clip.size[1]).any(1)
        counts["hand_frames"] = int(np.isfinite(hand_points).any((1, 2)).sum())
        counts["near_hand_frames"] = len(np.unique(boxes.frame[is_near_hand]))
    return counts


def _inspect_built_clip(job: InspectionJob, cached_clip: CachedClip, inspection: ClipInspection) -> None:
    """Add the statistics of `cached_clip` to `inspection`, and write the preview if `job` has one."""
    skeleton = cached_clip.skeleton
    inspection.counts = _count_contents(cached_clip)
    inspection.categories = CategoryCounts.from_boxes(cached_clip.instances)
    inspection.labelled_frame_counts = tuple((cached_clip.labels >= 0).sum(0).tolist())
    inspection.has_no_person = not skeleton.valid.any() and skeleton.layout != NO_POSES_LAYOUT
    if skeleton.valid.any():
        unnamed_joint_count = len(skeleton.layout.names) if skeleton.layout.name == NUMBERED_LAYOUT else None
        inspection.joint_format = JointFormat(unnamed_joint_count, skeleton.joints.shape[-1])
    inspection.joint_counts = count_joints(job.clip, cached_clip)
    if bounds_error := describe_clip_error(job.clip, inspection.joint_counts):
        inspection.problems.append(bounds_error)
    if job.preview_path:
        from hoi_pipeline.pipeline.reporting.preview import write_preview, write_preview_video

        write_file = write_preview_video if job.preview_path.suffix == PREVIEW_VIDEO_SUFFIX else write_preview
        write_file(job.preview_path, cached_clip, job.clip.video)
        inspection.has_preview = True


def _read_provided_boxes(dataset: Dataset, clip: Clip, timeline: Timeline | None) -> None:
    """Collect the usage reports of a box file that detections replace. Its errors therefore stop no command."""
    if dataset.built_in or timeline is None:
        return
    try:
        dataset.read_objects(replace(clip, size=timeline.size, frames=len(timeline.times)))
    except InputError as error:
        report_unused(clip.objects[0], f"The boxes cannot be used with --objects provided: {error}")


def inspect_clips(
    dataset: Dataset, spec: CacheSpec, prior: tuple[str, ...] | None, jobs: list[InspectionJob], worker_index: int
) -> Iterator[ClipInspection]:
    """Build each clip in memory as `build-cache` would, and record errors instead of raising them."""
    # A detector's clips all have one vocabulary, and matching it costs more than reading a clip.
    get_categories = functools.cache(lambda vocabulary: select_categories(prior, vocabulary).categories)
    for job in jobs:
        inspection = ClipInspection()
        object_source = "detected" if job.detections_path else "provided"
        with collect_usage() as usage:
            inputs = read_inputs(
                dataset, job.clip, object_source, job.detections_path, problems=inspection.problems, poses=job.has_poses
            )
            if job.detections_path and job.clip.objects:
                _read_provided_boxes(dataset, job.clip, inputs.timeline)
        inspection.usage = usage
        inspection.vocabulary = inputs.boxes.vocabulary
        skeleton = inputs.skeleton
        if skeleton is None and inputs.timeline:
            skeleton = build_empty_skeleton()
        if skeleton is not None:
            try:
                clip_spec = replace(spec, categories=get_categories(inputs.boxes.vocabulary))
                with collect_usage() as build_usage:
                    cached_clip = build_clip(job.clip, skeleton, inputs.boxes, inputs.timeline, clip_spec)
                usage.merge(build_usage)
                _inspect_built_clip(job, cached_clip, inspection)
            except InputError as error:
                inspection.problems.append(str(error))
        yield inspection
