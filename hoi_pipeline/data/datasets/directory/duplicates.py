"""Finds clips whose videos or pose files are byte-identical."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import xxhash

from hoi_pipeline.data.dataset import Clip
from hoi_pipeline.data.formats.poses import pyskl, read_pose_detections
from hoi_pipeline.data.io.files import get_natural_sort_key, hash_content, walk_files
from hoi_pipeline.errors import InputError

_SAMPLE_BYTES = 4096


class _Recording(NamedTuple):
    """A clip's video or poses: one file, a directory of frames, or one file per frame."""

    clip_id: str
    paths: tuple[Path, ...]

    def list_files(self) -> list[Path]:
        if not self.paths[0].is_dir():
            return list(self.paths)
        return sorted((Path(entry.path) for entry in walk_files(self.paths[0])), key=get_natural_sort_key)

    def get_size(self) -> tuple[int, int] | None:
        """Return the file count and the byte size of the middle file, or None if that file is empty."""
        files = self.list_files()
        byte_count = files[len(files) // 2].stat().st_size
        return (len(files), byte_count) if byte_count else None

    def hash_sample(self) -> int:
        files = self.list_files()
        path = files[len(files) // 2]
        with path.open("rb") as file:
            file.seek(path.stat().st_size // 2)
            return xxhash.xxh3_64_intdigest(file.read(_SAMPLE_BYTES))

    def hash_content(self) -> tuple[str, ...]:
        return tuple(hash_content(path) for path in self.list_files())


def find_duplicate_clips(clips: Sequence[Clip]) -> list[list[str]]:
    """Return each set of clip ids with identical videos, or with identical pose files that contain motion."""
    videos = [_Recording(clip.id, (clip.video,)) for clip in clips if clip.video]
    poses = [
        _Recording(clip.id, clip.poses)
        for clip in clips
        if clip.poses and clip.poses[0].suffix.lower() not in pyskl.SUFFIXES
    ]
    groups = _group_identical(videos) + [group for group in _group_identical(poses) if _has_motion(group[0])]
    unique_groups = dict.fromkeys(tuple(recording.clip_id for recording in group) for group in groups)
    return [list(group) for group in unique_groups]


def _group_identical(recordings: list[_Recording]) -> list[list[_Recording]]:
    """Compare by increasingly expensive keys, so that only near-certain duplicates are read in full."""
    groups = [recordings]
    for get_key in (_Recording.get_size, _Recording.hash_sample, _Recording.hash_content):
        groups = [subgroup for group in groups for subgroup in _group_by_key(group, get_key)]
    return groups


def _group_by_key(recordings: list[_Recording], get_key: Callable[[_Recording], Hashable]) -> list[list[_Recording]]:
    groups = defaultdict(list)
    for recording in recordings:
        try:
            key = get_key(recording)
        except OSError:
            # The stage that reads the file reports it as that clip's failure.
            continue
        if key is not None:
            groups[key].append(recording)
    return [group for group in groups.values() if len(group) > 1]


def _has_motion(recording: _Recording) -> bool:
    """Pose estimators write the same empty or constant file for different videos that contain no person."""
    try:
        joints = np.nan_to_num(read_pose_detections(recording.paths, recording.clip_id).joints)
    except InputError:
        return False
    return bool((joints != joints[:1]).any())
