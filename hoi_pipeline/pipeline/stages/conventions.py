"""Infer the coordinate conventions of a user's dataset from its files, in parallel."""

import functools
import shutil
import uuid
import weakref
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from hoi_pipeline.data.dataset import Clip, Dataset
from hoi_pipeline.data.datasets.directory import DirectoryDataset
from hoi_pipeline.data.datasets.directory.conventions import FileSummary, Survey, summarize_boxes, summarize_poses
from hoi_pipeline.data.datasets.directory.parsed_poses import ParsedPoseStore
from hoi_pipeline.errors import InputError
from hoi_pipeline.pipeline.execution.workers import choose_worker_count, map_in_workers
from hoi_pipeline.pipeline.workspace.metadata_cache import FileMetadataCache, compute_stamp

type Summarizer = Callable[[Clip], FileSummary]


def resolve_conventions(
    dataset: Dataset, clips: Sequence[Clip], index_directory: Path | None = None, *, with_boxes: bool = True
) -> Survey:
    """Infer the conventions of `clips`, and store them in `dataset`, with which they reach worker processes.

    Call it before reading any clip. Summaries are cached in `index_directory`, if given. Built-in datasets have
    fixed conventions, and give an empty survey.
    """
    if not isinstance(dataset, DirectoryDataset):
        return Survey.from_summaries((), {}, {})
    metadata_cache = FileMetadataCache(index_directory / "file-summaries.json" if index_directory else None)
    shared_files = dataset.list_shared_files()
    pose_files = {clip.id: clip.poses for clip in clips if clip.poses}
    box_files = {clip.id: (*clip.objects, *shared_files) for clip in clips if clip.objects and with_boxes}
    store = _create_pose_store(dataset, index_directory)
    summarize = functools.partial(_summarize_and_store_poses, store)
    poses = _collect_summaries(clips, pose_files, summarize, metadata_cache, "poses")
    if any(path.stem.lower() == "layout" for path in shared_files):
        poses = {clip_id: summary._replace(has_own_bones=False) for clip_id, summary in poses.items()}
    boxes = _collect_summaries(clips, box_files, summarize_boxes, metadata_cache, "boxes")
    metadata_cache.save()
    survey = Survey.from_summaries(clips, poses, boxes)
    dataset.conventions = replace(survey.conventions, parsed_poses=store)
    return survey


def _create_pose_store(dataset: DirectoryDataset, index_directory: Path | None) -> ParsedPoseStore:
    """Return a store in `index_directory`, which is deleted with `dataset` or at exit."""
    if index_directory is None:
        return ParsedPoseStore()
    directory = index_directory / f"parsed-poses-{uuid.uuid4().hex}"
    weakref.finalize(dataset, shutil.rmtree, directory, ignore_errors=True)
    return ParsedPoseStore(directory)


def _summarize_and_store_poses(store: ParsedPoseStore, clip: Clip) -> FileSummary:
    return summarize_poses(clip, store)


def _collect_summaries(
    clips: Sequence[Clip],
    files: dict[str, tuple[Path, ...]],
    summarize: Summarizer,
    metadata_cache: FileMetadataCache,
    key_prefix: str,
) -> dict[str, FileSummary]:
    summaries: dict[str, FileSummary] = {}
    unsummarized_clips: list[Clip] = []
    stamps = {clip_id: compute_stamp(paths) for clip_id, paths in files.items()}
    for clip in clips:
        if clip.id not in files:
            continue
        if stored_summary := metadata_cache.look_up(f"{key_prefix}:{clip.id}", stamps[clip.id]):
            summaries[clip.id] = FileSummary.from_json(stored_summary)
        else:
            unsummarized_clips.append(clip)
    summarize_chunk = functools.partial(_summarize_clips, summarize)
    worker_count = choose_worker_count(len(unsummarized_clips))
    results = map_in_workers(summarize_chunk, unsummarized_clips, worker_count, 128)
    for clip, summary in zip(unsummarized_clips, results, strict=True):
        if summary is not None:
            summaries[clip.id] = summary
            metadata_cache.store(f"{key_prefix}:{clip.id}", stamps[clip.id], summary)
    return summaries


def _summarize_clips(summarize: Summarizer, clips: list[Clip], worker_index: int) -> Iterator[FileSummary | None]:
    for clip in clips:
        try:
            yield summarize(clip)
        except InputError:
            yield None  # The error is reported when the clip itself is read.
