"""Partitions clips into shards with approximately equal frame counts."""

import contextlib
import heapq
import re
from collections.abc import Callable, Sequence
from pathlib import Path

from hoi_pipeline.data.dataset import Clip
from hoi_pipeline.data.io.video import estimate_frame_count
from hoi_pipeline.errors import InputError
from hoi_pipeline.pipeline.workspace.metadata_cache import FileMetadataCache
from hoi_pipeline.pipeline.workspace.workspace import Workspace

type LengthEstimator = Callable[[Sequence[Clip]], list[int]]
_MAX_PROBED_VIDEO_COUNT = 5000


def parse_shard(shard: str | None) -> tuple[int, int]:
    """Return the shard index and the shard count of `I/N`."""
    match = re.fullmatch(r"(\d{1,6})/(\d{1,6})", shard or "0/1")
    if not match or int(match[1]) >= int(match[2]):
        raise InputError(f"--shard {shard} is not valid. Write I/N with I from 0 to N - 1, such as 0/8.")
    return int(match[1]), int(match[2])


def select_shard_clips(
    clips: Sequence[Clip], shard: str | None, limit: int | None, estimate_lengths: LengthEstimator
) -> Sequence[Clip]:
    """Return those of the first `limit` clips that belong to `shard`."""
    shard_index, shard_count = parse_shard(shard)
    return partition_clips(clips[:limit], shard_count, estimate_lengths)[shard_index]


def partition_clips(clips: Sequence[Clip], shard_count: int, estimate_lengths: LengthEstimator) -> list[Sequence[Clip]]:
    """Assign the clips in descending order of length, each to the shard with the smallest total length."""
    if shard_count == 1:
        return [clips]
    lengths = estimate_lengths(clips)
    load_heap = [(0, shard_index) for shard_index in range(shard_count)]
    shards: list[list[int]] = [[] for _ in range(shard_count)]
    for clip_index in sorted(range(len(clips)), key=lambda index: -lengths[index]):
        total_length, shard_index = load_heap[0]
        heapq.heapreplace(load_heap, (total_length + max(lengths[clip_index], 1), shard_index))
        shards[shard_index].append(clip_index)
    return [[clips[clip_index] for clip_index in sorted(shard)] for shard in shards]


def _get_file_size(path: Path | None) -> int:
    with contextlib.suppress(OSError):
        return path.stat().st_size if path else 0
    return 0


def estimate_video_lengths(workspace: Workspace, clips: Sequence[Clip]) -> list[int]:
    """Return frame counts from the video headers, or file sizes for a large built-in dataset of uniform videos."""
    if workspace.dataset.built_in and len(clips) > _MAX_PROBED_VIDEO_COUNT:
        return [_get_file_size(clip.video) for clip in clips]
    cache = FileMetadataCache(workspace.directory / "index" / "lengths.json")
    lengths = [clip.frames or (clip.video and cache.get(clip.video, estimate_frame_count)) or 0 for clip in clips]
    cache.save()
    return lengths


def estimate_pose_lengths(clips: Sequence[Clip]) -> list[int]:
    """Return the frame counts if every clip declares one, and otherwise the sizes of the pose files."""
    frame_counts = [clip.frames or 0 for clip in clips]
    if all(frame_counts):
        return frame_counts
    return [_get_file_size(next(iter(clip.poses), None)) for clip in clips]
