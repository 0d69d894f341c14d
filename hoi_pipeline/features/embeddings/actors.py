"""Locates the main actor in a video frame, from estimated poses, provided poses or person boxes."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hoi_pipeline.configs.layout import Layout, normalize_joint_name
from hoi_pipeline.data.dataset import Clip
from hoi_pipeline.data.io.video import Timeline
from hoi_pipeline.data.structures.boxes import Boxes
from hoi_pipeline.data.structures.skeleton import Skeleton
from hoi_pipeline.detection.pose.estimator import EstimatedPoses, select_person_boxes
from hoi_pipeline.detection.storage import Detections
from hoi_pipeline.features.alignment import align_skeleton, find_nearest_indices
from hoi_pipeline.features.embeddings.regions import ActorLocation, compute_hand_centers, compute_torso_length

type ActorLocator = Callable[[int], ActorLocation | None]
"""Returns the main actor in the video frame with the given index, or None if there is no person."""

_MIN_HAND_PRESENCE = 0.5
_TORSO_TO_BOX_RATIO = 0.3
"""Estimates the torso length from the longer side of the person's box, if the shoulders are unknown."""
_MAX_POSE_OFFSET_SECONDS = 0.25
"""The maximum time between a frame and the pose sample that locates its actor."""


def create_actor_locator(
    clip: Clip, skeleton: Skeleton | None, detections: Detections | None, timeline: Timeline
) -> ActorLocator:
    """The clip's pose files take precedence over `detections`, as they do in the cache."""
    if detections and detections.poses and not clip.poses:
        return _EstimatedPoseLocator(detections.poses, detections.boxes).locate_actor
    if skeleton and skeleton.pixels is not None and skeleton.valid.any():
        return _SkeletonLocator(clip, skeleton, timeline).locate_actor
    boxes = detections.boxes if detections and not clip.poses else Boxes.of()
    return functools.partial(_locate_person_box, boxes)


def _select_frame_boxes(boxes: Boxes, frame_index: int) -> Boxes:
    """`boxes` must be sorted by frame."""
    start_row, stop_row = np.searchsorted(boxes.frame, np.array([frame_index, frame_index + 1], boxes.frame.dtype))
    return boxes[start_row:stop_row]


def _locate_without_hands(box: NDArray[Any]) -> ActorLocation:
    return ActorLocation(box, np.full((2, 2), np.nan), 0.0)


def _locate_person_box(boxes: Boxes, frame_index: int) -> ActorLocation | None:
    person_boxes = select_person_boxes(_select_frame_boxes(boxes, frame_index))
    return _locate_without_hands(person_boxes.box[0]) if len(person_boxes) else None


class _JointPairs:
    """The (left, right) indices in `layout` of the joints that locate the hands. A missing joint has index -1."""

    def __init__(self, layout: Layout) -> None:
        index_by_name = {normalize_joint_name(name): index for index, name in enumerate(layout.names)}

        def find_pair(name: str) -> list[int]:
            return [index_by_name.get(f"{side}_{name}", -1) for side in ("left", "right")]

        self._wrists = find_pair("wrist")
        self._elbows = find_pair("elbow")
        self._shoulders = find_pair("shoulder")
        self._hips = find_pair("hip")
        if max(self._wrists) < 0:  # `layout.hands` are used directly, without extending the forearms.
            self._wrists = [*layout.hands, -1, -1][:2]
            self._elbows = [-1, -1]

    def locate_with_hands(self, box: NDArray[Any], pixels: NDArray[Any]) -> ActorLocation:
        """`pixels` has shape (V, 2), and is NaN where a joint is unknown."""
        padded_pixels = np.concatenate([pixels, np.full((1, 2), np.nan, pixels.dtype)])
        hands = compute_hand_centers(padded_pixels[self._wrists], padded_pixels[self._elbows])
        torso_length = compute_torso_length(padded_pixels[self._shoulders], padded_pixels[self._hips])
        if np.isnan(torso_length):
            torso_length = _TORSO_TO_BOX_RATIO * float((box[2:] - box[:2]).max())
        return ActorLocation(box, hands, torso_length)


class _EstimatedPoseLocator:
    """Selects the pose with the largest product of box size, confidence and the square root of its track's total."""

    def __init__(self, poses: EstimatedPoses, boxes: Boxes) -> None:
        self._poses = poses
        self._boxes = boxes
        self._joint_pairs = _JointPairs(poses.layout)
        confidences = poses.points[..., 2].mean(1)
        _, track_indices = np.unique(poses.track, return_inverse=True)
        self._weights = confidences * np.sqrt(np.bincount(track_indices, confidences))[track_indices]

    def locate_actor(self, frame_index: int) -> ActorLocation | None:
        poses = self._poses
        rows = np.arange(*np.searchsorted(poses.frame, np.array([frame_index, frame_index + 1], poses.frame.dtype)))
        if not len(rows):
            return None
        frame_boxes = _select_frame_boxes(self._boxes, frame_index)
        corners = np.stack([frame_boxes.box[frame_boxes.track == track][0] for track in poses.track[rows]])
        box_sides = (corners[:, 2:] - corners[:, :2]).max(1)
        actor_index = np.argmax(box_sides * self._weights[rows])
        row = rows[actor_index]
        if poses.presence is not None and poses.presence[row] < _MIN_HAND_PRESENCE:
            return _locate_without_hands(corners[actor_index])
        return self._joint_pairs.locate_with_hands(corners[actor_index], poses.points[row, :, :2])


class _SkeletonLocator:
    """Selects the first person who is in the frame. A skeleton lists its main actor first."""

    def __init__(self, clip: Clip, skeleton: Skeleton, timeline: Timeline) -> None:
        alignment = align_skeleton(clip, skeleton, timeline)
        self._skeleton = alignment.skeleton
        self._joint_pairs = _JointPairs(skeleton.layout)
        self._pose_indices = np.full(len(timeline.times), -1)
        aligned_indices = np.flatnonzero(alignment.frames >= 0)
        if len(aligned_indices):
            pose_times = timeline.times[alignment.frames[aligned_indices]]
            nearest_indices = find_nearest_indices(pose_times, timeline.times)
            is_near = np.abs(pose_times[nearest_indices] - timeline.times) <= _MAX_POSE_OFFSET_SECONDS
            self._pose_indices[is_near] = aligned_indices[nearest_indices[is_near]]

    def locate_actor(self, frame_index: int) -> ActorLocation | None:
        pose_index = self._pose_indices[frame_index]
        if pose_index < 0:
            return None
        assert self._skeleton.pixels is not None
        for pixels, valid in zip(self._skeleton.pixels[pose_index], self._skeleton.valid[pose_index], strict=True):
            is_located = valid & pixels.any(-1)
            if is_located.any():
                box = np.concatenate([pixels[is_located].min(0), pixels[is_located].max(0)])
                return self._joint_pairs.locate_with_hands(box, np.where(is_located[:, None], pixels, np.nan))
        return None
