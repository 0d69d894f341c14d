"""pyskl's pickle, which contains the poses, labels and splits of many clips."""

import functools
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from hoi_pipeline.configs.resources import check_file_size, normalize_name
from hoi_pipeline.data.formats.base import FileSource
from hoi_pipeline.data.io.parse_errors import translate_parse_errors
from hoi_pipeline.data.io.pickles import load_restricted_pickle
from hoi_pipeline.data.structures.pose_detections import PoseDetections
from hoi_pipeline.errors import InputError

SUFFIXES = (".pkl", ".pickle")
_FORMAT_DESCRIPTION = "a pyskl annotation file"


class Annotations(NamedTuple):
    """Each clip's entry, and the clips of each named split."""

    clips: dict[str, dict[str, Any]]
    splits: dict[str, list[str]]


class ClipMetadata(NamedTuple):
    """A clip's class and its image width and height, where the file states them."""

    label: str | None = None
    size: tuple[int, int] | None = None


def read_annotations(path: Path) -> Annotations:
    check_file_size(path)
    return _load_annotations(path, path.stat().st_ctime_ns)


@functools.lru_cache(maxsize=1)
def _load_annotations(path: Path, change_time_ns: int) -> Annotations:
    """Parse `path`. `change_time_ns` is part of the cache key, so that a modified file is parsed again."""
    content = load_restricted_pickle(path.read_bytes(), path)
    with translate_parse_errors(path, _FORMAT_DESCRIPTION):
        if isinstance(content, list) or "keypoint" in content:
            content = {"annotations": content if isinstance(content, list) else [content]}
        clips = {normalize_name(str(entry.get("frame_dir") or path.stem)): entry for entry in content["annotations"]}
        splits = {
            str(name): [normalize_name(str(clip_id)) for clip_id in clip_ids]
            for name, clip_ids in content.get("split", {}).items()
        }
        return Annotations(clips, splits)


def read_clip_metadata(path: Path, clip_id: str) -> ClipMetadata:
    entry = read_annotations(path).clips[clip_id]
    with translate_parse_errors(path, _FORMAT_DESCRIPTION):
        label = entry.get("label")
        image_shape = entry.get("img_shape")
        size = None if image_shape is None else (int(np.asarray(image_shape)[1]), int(np.asarray(image_shape)[0]))
        return ClipMetadata(None if label in (None, -1) else str(label), size)


def read_clip(source: FileSource) -> PoseDetections:
    path = source.path
    clip_id = source.clip_id or ""
    clips = read_annotations(path).clips
    if clip_id not in clips and len(clips) != 1:
        raise InputError(f"{path} has {len(clips)} clips, and none is {clip_id!r}. Name the clip as its `frame_dir`.")
    with translate_parse_errors(path, _FORMAT_DESCRIPTION):
        entry = clips.get(clip_id) or next(iter(clips.values()))
        joints = np.asarray(entry["keypoint"], np.float32)
        person_count, frame_count, joint_count, dimension_count = joints.shape
        if dimension_count not in (2, 3):
            raise ValueError(f"`keypoint` has shape {joints.shape}")
        scores = entry.get("keypoint_score")
        return PoseDetections(
            source=f"{path} ({clip_id})",
            frame_count=frame_count,
            frame=np.tile(np.arange(frame_count), person_count),
            ids=np.repeat(np.arange(person_count), frame_count),
            joints=joints.reshape(person_count * frame_count, joint_count, dimension_count),
            scores=None
            if scores is None
            else np.asarray(scores, np.float32).reshape(person_count * frame_count, joint_count),
        )
