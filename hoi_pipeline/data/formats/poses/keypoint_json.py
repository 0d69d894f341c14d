"""The JSON output of OpenPose, AlphaPose and MMPose."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hoi_pipeline.configs.layout import Layout, infer_layout, load_packaged_layout, normalize_joint_name
from hoi_pipeline.data.formats.base import FileSource
from hoi_pipeline.data.io.files import parse_frame_number, read_json, walk_files
from hoi_pipeline.data.io.parse_errors import translate_parse_errors
from hoi_pipeline.data.limits import check_extent
from hoi_pipeline.data.notes import report_unused
from hoi_pipeline.data.structures.pose_detections import PoseDetections
from hoi_pipeline.errors import InputError, format_truncated_list

OPENPOSE_FILE = re.compile(r"(?:(.*)_)?(\d{12})_keypoints\.json", re.IGNORECASE)
_OPENPOSE_LAYOUTS = {25: "body-25", 18: "openpose-18"}
_ALPHAPOSE_LAYOUTS = {17: "coco-17", 26: "halpe-26"}
_MMPOSE_MIN_MEAN_SCORE = 0.2
"""MMPose returns an instance even for an empty image; its mean score is then below this threshold."""


def is_openpose_frame(source: FileSource) -> bool:
    return OPENPOSE_FILE.fullmatch(source.path.name) is not None


def list_openpose_files(paths: Sequence[Path]) -> dict[int, Path]:
    """Map each frame index to its file. `paths` are the files or their directory."""
    files = [Path(entry.path) for entry in walk_files(paths[0])] if paths[0].is_dir() else paths
    matches = [(match, path) for path in files if (match := OPENPOSE_FILE.fullmatch(path.name))]
    video_names = sorted({match[1] or "" for match, _ in matches})
    if len(video_names) > 1:
        raise InputError(
            f"{paths[0]} contains the poses of several videos ({format_truncated_list(video_names)}). "
            "Use one directory per video."
        )
    paths_by_frame = dict(sorted((int(match[2]), path) for match, path in matches))
    check_extent(paths[0], frames=max(paths_by_frame, default=0))
    return paths_by_frame


def read_openpose(source: FileSource) -> PoseDetections:
    """Read OpenPose's one file per frame."""
    content_by_frame = {}
    for frame_index, path in list_openpose_files(source.paths).items():
        content_by_frame[frame_index] = read_json(path)
        # Validate per file, so that the error names the invalid one.
        with translate_parse_errors(path, "OpenPose output"):
            len(content_by_frame[frame_index]["people"])
    with translate_parse_errors(source.path, "OpenPose output"):
        return _parse_openpose(source.path, content_by_frame)


def read_results(source: FileSource) -> PoseDetections:
    """Read a JSON file that contains a whole clip."""
    path = source.path
    content = read_json(path)
    with translate_parse_errors(path, "OpenPose, AlphaPose or MMPose output"):
        if isinstance(content, list):
            if content and "instances" in content[0]:
                return _parse_mmpose(path, content, {}, first_frame_id=0)
            return _parse_alphapose(path, content)
        if "instance_info" in content:
            # MMPose's demo scripts count from 1, and its inferencer from 0.
            return _parse_mmpose(path, content["instance_info"], content.get("meta_info") or {}, first_frame_id=1)
        if "people" in content:
            return _parse_openpose(path, {0: content})
        content_by_frame = {parse_frame_number(image_name): entry for image_name, entry in content.items()}
        return replace(_parse_openpose(path, content_by_frame), open_ended=True)


def _reshape_keypoints(rows: list[Any], dimension_count: int) -> NDArray[np.float64]:
    """Convert R rows of interleaved x, y, (z,) confidence values to (R, V, dimension_count + 1)."""
    return np.array(rows, np.float64).reshape(len(rows), -1 if rows else 0, dimension_count + 1)


def _find_layout(layout_names: dict[int, str], joint_count: int) -> Layout | None:
    return load_packaged_layout(layout_names[joint_count]) if joint_count in layout_names else None


def _parse_openpose(path: Path, content_by_frame: dict[int, Any]) -> PoseDetections:
    frame_indices = []
    rows = []
    dimension_count = 2
    hand_joint_count = 0
    for frame_index, content in content_by_frame.items():
        for person in content["bodies"] if "bodies" in content else content["people"]:
            dimension_count = 3 if person.get("pose_keypoints_3d") else 2
            body_keys = (f"pose_keypoints_{dimension_count}d", "pose_keypoints", "joints")
            body_values = next(person[key] for key in body_keys if key in person)
            hand_values = [
                *person.get(f"hand_left_keypoints_{dimension_count}d", ()),
                *person.get(f"hand_right_keypoints_{dimension_count}d", ()),
            ]
            frame_indices.append(frame_index)
            rows.append([*body_values, *hand_values])
            hand_joint_count = len(hand_values) // (dimension_count + 1)
    keypoints = _reshape_keypoints(rows, dimension_count)
    return PoseDetections(
        source=path,
        frame_count=max(content_by_frame, default=-1) + 1,
        frame=np.array(frame_indices, np.int64),
        joints=keypoints[..., :-1],
        scores=keypoints[..., -1],
        layout=_find_layout(_OPENPOSE_LAYOUTS, keypoints.shape[1] - hand_joint_count),
        optional_joint_count=hand_joint_count,
        listed_frames=np.unique(list(content_by_frame)),
    )


def _parse_alphapose(path: Path, entries: list[Any]) -> PoseDetections:
    frame_indices = [parse_frame_number(entry["image_id"]) for entry in entries]
    person_ids = np.array([np.ravel(entry.get("idx", 0))[0] for entry in entries], np.int64)
    keypoints = _reshape_keypoints([entry["keypoints"] for entry in entries], dimension_count=2)
    return PoseDetections(
        source=path,
        frame_count=max(frame_indices, default=-1) + 1,
        frame=np.array(frame_indices, np.int64),
        ids=person_ids,
        joints=keypoints[..., :-1],
        scores=keypoints[..., -1],
        layout=_find_layout(_ALPHAPOSE_LAYOUTS, keypoints.shape[1]),
        open_ended=True,
        listed_frames=np.unique(frame_indices),
    )


def _parse_mmpose(path: Path, entries: list[Any], metadata: dict[str, Any], first_frame_id: int) -> PoseDetections:
    if entries and "instances" not in entries[0]:
        entries = [{"frame_id": first_frame_id, "instances": entries}]
    frame_ids = [int(entry["frame_id"]) for entry in entries]
    first_frame_id = min(first_frame_id, min(frame_ids, default=0))
    detections = [
        (frame_id - first_frame_id, instance)
        for frame_id, entry in zip(frame_ids, entries, strict=True)
        for instance in entry["instances"]
        if sum(instance["keypoint_scores"]) >= _MMPOSE_MIN_MEAN_SCORE * len(instance["keypoint_scores"])
    ]
    joints = np.array([instance["keypoints"] for _, instance in detections], np.float64)
    scores = np.array([instance["keypoint_scores"] for _, instance in detections], np.float64)
    if detections and (joints.shape[:-1] != scores.shape or scores.ndim != 2 or joints.shape[-1] not in (2, 3)):
        raise ValueError(f"`keypoints` has shape {joints.shape[1:]} and `keypoint_scores` {scores.shape[1:]}")
    name_by_index = metadata.get("keypoint_id2name")
    joint_names = [str(name_by_index[str(index)]) for index in range(scores.shape[-1])] if name_by_index else None
    links = metadata.get("skeleton_links") or []
    links = links["__ndarray__"] if isinstance(links, dict) else links
    return PoseDetections(
        source=path,
        frame_count=max(frame_ids, default=0) - first_frame_id + 1,
        frame=np.array([frame_index for frame_index, _ in detections], np.int64),
        joints=joints,
        scores=scores,
        listed_frames=np.unique(frame_ids) - first_frame_id,
        names=joint_names,
        layout=_build_linked_layout(path, joint_names, links) if joint_names and links else None,
    )


def _build_linked_layout(path: Path, joint_names: list[str], links: list[Any]) -> Layout | None:
    """Return a layout whose bones are a spanning forest of `links`, or None if a packaged layout has the joints."""
    check_extent(path, joints=len(joint_names))
    layout = infer_layout(joint_names)
    if max(layout.parents) >= 0:
        return None
    layout_indices = [layout.names.index(normalize_joint_name(name)) for name in joint_names]
    neighbors: dict[int, set[int]] = {joint: set() for joint in layout_indices}
    for start, end in links:
        if not (0 <= start < len(joint_names) and 0 <= end < len(joint_names)):
            raise ValueError(f"`skeleton_links` has {[start, end]}, but there are {len(joint_names)} keypoints")
        neighbors[layout_indices[start]].add(layout_indices[end])
        neighbors[layout_indices[end]].add(layout_indices[start])
    parents: dict[int, int] = {}
    for root in layout_indices:
        queue = [] if root in parents else [root]
        parents.setdefault(root, -1)
        for joint in queue:
            children = sorted(neighbors[joint] - parents.keys())
            parents.update(dict.fromkeys(children, joint))
            queue.extend(children)
    unused_links = [
        f"{joint_names[start]} to {joint_names[end]}"
        for start, end in links
        if parents[layout_indices[start]] != layout_indices[end]
        and parents[layout_indices[end]] != layout_indices[start]
    ]
    if unused_links:
        report_unused(
            path,
            f"The `skeleton_links` {format_truncated_list(unused_links)} are not used, because they close a cycle.",
        )
    return Layout.parse({"names": layout.names, "parents": [parents[joint] for joint in range(len(layout.names))]})
