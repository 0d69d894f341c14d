"""`check`: read a whole dataset and report every problem. It writes only the requested previews."""

import functools
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypedDict

from hoi_pipeline.configs.resources import read_vocabulary
from hoi_pipeline.configs.stages import DEFAULT_DETECTOR
from hoi_pipeline.data.dataset import Catalog, Clip, Dataset, Fold
from hoi_pipeline.data.datasets.directory.inventory import find_unused_files
from hoi_pipeline.data.datasets.directory.scan import UNASSIGNED_REASON
from hoi_pipeline.data.formats.labels.free_text import find_free_text_tracks
from hoi_pipeline.data.formats.labels.table import read_segments
from hoi_pipeline.data.io.tables import find_table
from hoi_pipeline.data.notes import UsageReport, collect_usage, report_unused
from hoi_pipeline.data.usage_notes import describe_unused_content, describe_unused_files
from hoi_pipeline.errors import InputError, find_spelling_conflicts, format_truncated_list
from hoi_pipeline.features.build import CacheSpec
from hoi_pipeline.features.image_bounds import find_dataset_errors
from hoi_pipeline.features.priors import read_prior, select_categories
from hoi_pipeline.pipeline.commands import check_previews
from hoi_pipeline.pipeline.commands.clip_inspection import (
    CategoryCounts,
    ClipInspection,
    InspectionJob,
    JointFormat,
    inspect_clips,
)
from hoi_pipeline.pipeline.execution.progress import track_progress
from hoi_pipeline.pipeline.execution.workers import choose_worker_count, map_in_workers
from hoi_pipeline.pipeline.stages.conventions import resolve_conventions
from hoi_pipeline.pipeline.stages.detect import DetectStage
from hoi_pipeline.pipeline.stages.embed import EmbedStage
from hoi_pipeline.pipeline.workspace.notes import list_catalog_notes
from hoi_pipeline.pipeline.workspace.overlap import list_output_directories
from hoi_pipeline.pipeline.workspace.splits import scan_with_stored_split
from hoi_pipeline.pipeline.workspace.workspace import PathLike, get_work_directory, open_workspace

_CHUNK_SIZE = 64
_MAX_OUTSIDE_FRACTION = 0.3
"""A note names the clips that have a larger fraction of their joints outside the image."""


class FoldSummary(TypedDict):
    """The clip count of each split, and in `classes` the class counts of each split that is not empty."""

    train: int
    validation: int
    test: int
    classes: dict[str, dict[str, int]]


class LabelCoverage(TypedDict):
    """The labelled `frames` of a label track, their `percent` of the frames read, and the `clips` with labels."""

    percent: float
    frames: int
    clips: int


class CategorySummary(TypedDict):
    """The number of `boxes` of an object category, the number of `clips` that have one, and their mean score."""

    boxes: int
    clips: int
    mean_score: float


class CheckResult(TypedDict):
    dataset: str
    clips: int
    checked_clips: int
    frames: int
    boxes: int
    categories: dict[str, CategorySummary]
    classes: dict[str, int]
    segments: dict[str, int]
    coverage: dict[str, LabelCoverage]
    nobody: list[str]
    protocols: dict[str, list[FoldSummary]]
    near_hand: float | None
    unused_files: dict[str, str]
    previews: list[str]
    notes: list[str]
    problems: list[str]


@dataclass(slots=True)
class _DatasetInspection:
    """The inspections by clip id, and their totals. `joint_formats` has the first clip id of each format."""

    clips: dict[str, ClipInspection] = field(default_factory=dict)
    totals: Counter[str] = field(default_factory=Counter)
    vocabulary: set[str] = field(default_factory=set)
    joint_formats: dict[JointFormat, str] = field(default_factory=dict)
    usage: UsageReport = field(default_factory=UsageReport)
    categories: CategoryCounts = field(default_factory=CategoryCounts)

    def add_clip(self, clip_id: str, inspection: ClipInspection) -> None:
        joint_counts = inspection.joint_counts
        self.clips[clip_id] = inspection
        self.totals.update(inspection.counts, joints=joint_counts.total, outside_joints=joint_counts.outside)
        self.vocabulary.update(inspection.vocabulary)
        inspection.vocabulary = ()  # A detector's class names would otherwise stay in memory once per clip.
        if inspection.categories:
            self.categories.merge(inspection.categories)
            inspection.categories = None
        if inspection.usage:
            self.usage.merge(inspection.usage)
            inspection.usage = None
        if inspection.joint_format:
            self.joint_formats.setdefault(inspection.joint_format, clip_id)

    def list_empty_clips(self) -> list[str]:
        return [clip_id for clip_id, inspection in self.clips.items() if inspection.has_no_person]


def _count_labels(labels: Iterable[str | None]) -> dict[str, int]:
    return dict(sorted(Counter(filter(None, labels)).items()))


def _summarize_categories(counts: CategoryCounts) -> dict[str, CategorySummary]:
    """Return a summary by category name, in descending order of box count."""
    return {
        name: CategorySummary(boxes=count, clips=counts.clip_counts[name], mean_score=counts.score_sums[name] / count)
        for name, count in counts.box_counts.most_common()
    }


def _summarize_fold(fold: Fold, labels: dict[str, str | None]) -> FoldSummary:
    splits = {"train": fold.train, "validation": fold.validation, "test": fold.test}
    classes = {name: _count_labels(map(labels.get, clip_ids)) for name, clip_ids in splits.items() if clip_ids}
    return FoldSummary(train=len(fold.train), validation=len(fold.validation), test=len(fold.test), classes=classes)


def _compute_coverage(inspections: Iterable[ClipInspection], label_tracks: Sequence[str]) -> dict[str, LabelCoverage]:
    measured_inspections = [inspection for inspection in inspections if inspection.labelled_frame_counts]
    frame_count = sum(inspection.counts["frames"] for inspection in measured_inspections)
    coverage = {}
    for index, label_track in enumerate(label_tracks):
        counts = [inspection.labelled_frame_counts[index] for inspection in measured_inspections]
        coverage[label_track] = LabelCoverage(
            percent=100 * sum(counts) / max(frame_count, 1), frames=sum(counts), clips=len(counts) - counts.count(0)
        )
    return coverage


def _find_current_detections(stage: DetectStage, clips: Sequence[Clip]) -> dict[str, Path]:
    """Return the detection file of each clip whose detections are current."""
    if not stage.vocabulary or stage.is_disabled:
        return {}
    return {clip.id: stage.get_output_path(clip.id) for clip in clips if stage.get_current_fingerprint(clip)}


def _inspect_dataset(
    dataset: Dataset, catalog: Catalog, prior: tuple[str, ...] | None, jobs: list[InspectionJob], worker_count: int
) -> _DatasetInspection:
    spec = CacheSpec(classes=catalog.segment_classes, tracks=catalog.tracks)
    inspect_chunk = functools.partial(inspect_clips, dataset, spec, prior)
    inspection = _DatasetInspection()
    with track_progress("check", len(jobs)) as advance_progress:
        results = map_in_workers(inspect_chunk, jobs, worker_count, _CHUNK_SIZE)
        for job, clip_inspection in zip(jobs, results, strict=True):
            inspection.add_clip(job.clip.id, clip_inspection)
            advance_progress()
    return inspection


def _list_problems(inspection: _DatasetInspection, *, has_detections: bool) -> list[str]:
    problems = [problem for clip in inspection.clips.values() for problem in clip.problems]
    joint_counts = {clip_id: clip.joint_counts for clip_id, clip in inspection.clips.items()}
    problems += find_dataset_errors(joint_counts).values()
    if not has_detections:
        problems += find_spelling_conflicts("category", inspection.vocabulary)
    if len(inspection.joint_formats) > 1:
        examples = (f"{clip_id} has {joint_format}" for joint_format, clip_id in inspection.joint_formats.items())
        problems.append(f"Clips differ in layout: {format_truncated_list(examples)}. Use one.")
    return problems


def _list_pose_notes(inspection: _DatasetInspection, *, has_embeddings: bool) -> list[str]:
    notes = []
    totals = inspection.totals
    joint_formats = list(inspection.joint_formats)
    if len(joint_formats) == 1 and joint_formats[0].unnamed_joint_count is not None:
        notes.append("The joints have no names, so bones and hands are unknown. Add layout.yaml for better models.")
    if totals["outside_joints"]:
        note = f"{100 * totals['outside_joints'] / totals['joints']:.1f}% of the joints lie outside the image."
        outlier_ids = [
            clip_id
            for clip_id, clip in inspection.clips.items()
            if clip.joint_counts.outside > _MAX_OUTSIDE_FRACTION * clip.joint_counts.total
        ]
        if outlier_ids:
            note += f" In {format_truncated_list(outlier_ids)} many do: check the image size and units with --preview."
        notes.append(note)
    if empty_ids := inspection.list_empty_clips():
        consequence = "are labelled by appearance alone" if has_embeddings else "count as errors in a test"
        notes.append(
            f"{len(empty_ids)} clips have nobody in any frame, and {consequence}: {format_truncated_list(empty_ids)}."
        )
    if totals["dropped_bodies"]:
        notes.append(f"{totals['dropped_bodies']} spurious or surplus bodies are dropped.")
    return notes


def _list_free_text_notes(clips: Sequence[Clip]) -> list[str]:
    annotations = [(segment.track, segment.label) for clip in clips for segment in clip.segments]
    return [
        f"The label track {label_track!r} holds free text, so it is learned only if tracks= names it."
        for label_track in sorted(find_free_text_tracks(annotations))
    ]


def _inspect_interactions(root: Path) -> None:
    """Report the unused content of the table that only `evaluate` reads. Its errors stop no other command."""
    if path := find_table(root, "interactions"):
        try:
            read_segments(path, label="category")
        except InputError as error:
            report_unused(path, f"`evaluate` cannot use the table: {error}")


def _list_prior_notes(prior: tuple[str, ...] | None, vocabulary: set[str], clips: Sequence[Clip]) -> list[str]:
    """Match `prior` to `vocabulary`, or before detection to the classes of the default detector."""
    if not vocabulary and not any(clip.video for clip in clips):
        return []
    selection = select_categories(prior, sorted(vocabulary) or read_vocabulary("objects365-v1"))
    if not selection.unmatched_names:
        return []
    vocabulary_source = "the objects" if vocabulary else DEFAULT_DETECTOR
    return [f"Prior names that match no class of {vocabulary_source}: {', '.join(selection.unmatched_names)}."]


def check(
    dataset: PathLike | None = None,
    *,
    root: PathLike | None = None,
    work: PathLike | None = None,
    prior: PathLike | None = None,
    preview: PathLike | None = None,
    preview_clips: str | Sequence[str] = (),
    jobs: int | None = None,
    limit: int | None = None,
    overwrite: bool = False,
) -> CheckResult:
    """Return a dataset's counts, splits, notes and problems. `preview` is a directory for images of a few clips.

    With `preview_clips`, it gets a video of each of those clip ids instead; they are checked regardless of `limit`.
    `overwrite` replaces existing previews outside the workspace.
    """
    preview_clip_names = [preview_clips] if isinstance(preview_clips, str) else preview_clips
    check_previews.check_preview_options(preview, preview_clip_names)
    workspace = open_workspace(dataset, root=root, work=work)
    # Unlike `workspace.catalog`, this does not raise the first problem.
    with collect_usage() as usage:
        catalog = scan_with_stored_split(workspace.dataset, workspace.directory)
        _inspect_interactions(workspace.dataset.root)
    clips = catalog.clips[:limit]
    preview_paths: dict[str, Path] = {}
    if preview and preview_clip_names:
        preview_paths = check_previews.select_video_paths(catalog.clips, preview, preview_clip_names)
        clips += [clip for clip in catalog.clips[len(clips) :] if clip.id in preview_paths]
    elif preview:
        preview_paths = check_previews.select_image_paths(clips, preview)
    problems = list(catalog.problems)
    notes = list_catalog_notes(catalog)
    prior_names = None
    try:
        prior_names = read_prior(str(prior or workspace.dataset.get_prior()))
    except InputError as error:
        problems.append(str(error))
    detect_stage = DetectStage(workspace)
    detection_paths = _find_current_detections(detect_stage, clips)
    # `estimates_poses` reads `workspace.catalog`, which raises the first problem.
    if catalog.needs_poses and (detect_stage.is_disabled or detect_stage.state.skips_poses):
        notes.append("There are no pose files and no pose model, so training needs `embed`.")
    elif catalog.needs_poses and len(detection_paths) < len(clips):
        notes.append(
            "There are no pose files, so `detect` will estimate poses from the videos. "
            "If they show no body, use `detect --detector none`, then `embed`."
        )
    undetected_ids = [
        clip.id for clip in clips if clip.id in preview_paths and not clip.objects and clip.id not in detection_paths
    ]
    if preview_clip_names and undetected_ids:
        notes.append(f"The previews of {format_truncated_list(undetected_ids)} have no boxes. Run `detect` first.")
    check_previews.check_preview_paths(
        list(preview_paths.values()), workspace.dataset, catalog.clips, work, overwrite=overwrite
    )
    try:
        resolve_conventions(workspace.dataset, catalog.clips)
    except InputError as error:
        problems.append(str(error))

    inspection_jobs = [
        InspectionJob(
            clip=clip,
            detections_path=detection_paths.get(clip.id),
            has_poses=not catalog.needs_poses,
            preview_path=preview_paths.get(clip.id),
        )
        for clip in clips
    ]
    worker_count = jobs or choose_worker_count(len(clips))
    inspection = _inspect_dataset(workspace.dataset, catalog, prior_names, inspection_jobs, worker_count)
    problems += _list_problems(inspection, has_detections=bool(detection_paths))
    notes += _list_pose_notes(inspection, has_embeddings=EmbedStage(workspace, detect_stage).is_configured)
    notes += _list_free_text_notes(catalog.clips)
    notes += _list_prior_notes(prior_names, inspection.vocabulary, clips)

    usage.merge(inspection.usage)
    dataset_root = workspace.dataset.root
    unused_files: dict[Path, str] = {}
    if not workspace.dataset.built_in:
        excluded_paths = [get_work_directory(work), workspace.directory, *map(Path, filter(None, [prior]))]
        excluded_paths += list_output_directories(workspace.directory)
        unused_files = find_unused_files(dataset_root, usage, excluded_paths)
    notes += describe_unused_content(usage.unused_content, dataset_root)
    unlisted_files = {path: reason for path, reason in unused_files.items() if reason != UNASSIGNED_REASON}
    notes += describe_unused_files(unlisted_files, dataset_root)

    labels = {clip.id: clip.label for clip in catalog.clips}
    protocols = {name: [_summarize_fold(fold, labels) for fold in folds] for name, folds in catalog.protocols.items()}
    totals = inspection.totals
    near_hand_percent = None
    if inspection.vocabulary and totals["hand_frames"]:
        near_hand_percent = 100 * totals["near_hand_frames"] / totals["hand_frames"]
    return CheckResult(
        dataset=workspace.dataset.name,
        clips=len(catalog.clips),
        checked_clips=len(clips),
        frames=totals["frames"],
        boxes=totals["boxes"],
        categories=_summarize_categories(inspection.categories),
        classes=_count_labels(labels.values()),
        segments=_count_labels(segment.label for clip in catalog.clips for segment in clip.segments),
        coverage=_compute_coverage(inspection.clips.values(), catalog.tracks),
        nobody=inspection.list_empty_clips(),
        protocols=protocols,
        near_hand=near_hand_percent,
        unused_files={path.relative_to(dataset_root).as_posix(): reason for path, reason in unused_files.items()},
        previews=[str(path) for clip_id, path in preview_paths.items() if inspection.clips[clip_id].has_preview],
        notes=notes,
        problems=list(dict.fromkeys(problems)),
    )
