"""Selects the estimated poses that belong to real people, and builds a clip's skeleton from them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from hoi_pipeline.data.indexing import RowIndices, group_rows_by_id
from hoi_pipeline.data.structures.boxes import Boxes
from hoi_pipeline.data.structures.coordinates import DatasetUnit
from hoi_pipeline.data.structures.skeleton import Skeleton
from hoi_pipeline.detection.pose.estimator import MAX_ESTIMATED_PEOPLE, MIN_PRESENCE, EstimatedPoses
from hoi_pipeline.detection.storage import Detections
from hoi_pipeline.features.pose_smoothing import compute_body_sizes, smooth_skeleton

_MAIN_JOINT_SUFFIXES = ("nose", "shoulder", "elbow", "wrist", "hip", "knee", "ankle")
_SCORED_JOINT_COUNT = 5
"""Only the best main joints are scored, so that a partly visible person is not penalized."""
_MIN_TRACK_SCORE = 0.45
_MIN_SOLE_TRACK_SCORE = 0.2
_MIN_FRAGMENT_SCORE = 0.3
_MIN_FALLBACK_COVERAGE = 0.5
_SCORE_WINDOW_SECONDS = 2.0
_MIN_TRACK_SECONDS = 0.2
_MAX_DUPLICATE_DISTANCE = 0.08
"""The median distance between the joints of two poses of one person, in body sizes."""


def build_filtered_skeleton(detections: Detections, source: object) -> Skeleton:
    """Return the skeleton of `detections.poses`. Poses without `presence` are neither filtered nor smoothed."""
    poses = detections.poses
    assert poses is not None
    frame_times = detections.timeline.times
    frame_count = len(frame_times)
    frame_period = float(np.median(np.diff(frame_times))) if frame_count > 1 else 0.0
    fps = 1 / frame_period if frame_period > 0 else 1.0
    if poses.presence is not None:
        poses = poses.select_rows((poses.presence >= MIN_PRESENCE) & np.isfinite(poses.points).all((1, 2)))
        pose_scores = _compute_pose_scores(poses, detections.boxes)
        track_scores = _score_accepted_tracks(poses, pose_scores, frame_count, fps)
        poses = poses.select_rows((track_scores > 0) & ~_find_duplicates(poses, track_scores))
    pose_detections = poses.to_pose_detections(source, frame_count)
    if poses.presence is None or not len(poses.frame):
        return pose_detections.to_skeleton(joint_unit=DatasetUnit("pixels"))
    return smooth_skeleton(pose_detections.to_skeleton(joint_unit=DatasetUnit("pixels")), fps)


def _look_up_box_scores(poses: EstimatedPoses, boxes: Boxes) -> NDArray[Any]:
    """Return the detector's score for the person box of each pose."""
    boxes = boxes[np.isin(boxes.track, poses.track)]
    box_keys = zip(boxes.frame.tolist(), boxes.track.tolist(), strict=True)
    score_by_key = dict(zip(box_keys, boxes.score.tolist(), strict=True))
    return np.array([score_by_key[key] for key in zip(poses.frame.tolist(), poses.track.tolist(), strict=True)])


def _compute_pose_scores(poses: EstimatedPoses, boxes: Boxes) -> NDArray[Any]:
    """Multiply the box score, the presence, and the confidence and visibility of the best main joints."""
    assert poses.presence is not None
    assert poses.visibility is not None
    is_main_joint = [name.endswith(_MAIN_JOINT_SUFFIXES) for name in poses.layout.names]
    joint_scores = (poses.points[..., 2] * poses.visibility)[:, is_main_joint]
    best_joint_scores = np.sort(joint_scores, axis=1)[:, -_SCORED_JOINT_COUNT:]
    return _look_up_box_scores(poses, boxes) * poses.presence * best_joint_scores.mean(1)


def _compute_peak_mean(values: NDArray[Any], window_size: int) -> float:
    """Return the largest mean of `window_size` consecutive values, or the mean of all if there are fewer."""
    window_size = min(window_size, len(values))
    return float(np.convolve(values, np.ones(window_size), "valid").max() / window_size)


def _score_accepted_tracks(
    poses: EstimatedPoses, pose_scores: NDArray[Any], frame_count: int, fps: float
) -> NDArray[Any]:
    """Return the score of each pose's track, or 0 if the track is rejected.

    If no track reaches `_MIN_TRACK_SCORE`, a lower threshold applies to the best one that covers most of the clip.
    If there is none, the person may be split into several tracks, which must cover most of the clip together.
    """
    track_scores = np.zeros(len(pose_scores))
    coverages = np.zeros(len(pose_scores))
    window_size = max(round(_SCORE_WINDOW_SECONDS * fps), 1)
    min_length = min(round(_MIN_TRACK_SECONDS * fps), frame_count / 2)
    for rows in group_rows_by_id(poses.track):
        if len(rows) >= max(min_length, 1):
            track_scores[rows] = _compute_peak_mean(pose_scores[rows], window_size)
            coverages[rows] = len(rows) / frame_count
    is_accepted = track_scores >= _MIN_TRACK_SCORE
    if not is_accepted.any():
        best_score = track_scores[coverages >= _MIN_FALLBACK_COVERAGE].max(initial=_MIN_SOLE_TRACK_SCORE)
        is_accepted = track_scores == best_score
    if not is_accepted.any():
        is_fragment = track_scores >= _MIN_FRAGMENT_SCORE
        if len(np.unique(poses.frame[is_fragment])) >= _MIN_FALLBACK_COVERAGE * frame_count:
            is_accepted = is_fragment
    return np.where(is_accepted, track_scores, 0)


def _find_duplicates(poses: EstimatedPoses, track_scores: NDArray[Any]) -> NDArray[np.bool_]:
    """Mark each pose that coincides with a pose of a higher-scoring track in the same frame."""
    order: RowIndices = np.lexsort((-track_scores, poses.frame))
    is_duplicate = np.zeros(len(order), bool)
    for offset in range(1, MAX_ESTIMATED_PEOPLE):
        is_same_frame = poses.frame[order[:-offset]] == poses.frame[order[offset:]]
        better_joints = poses.points[order[:-offset][is_same_frame], :, :2]
        rows = order[offset:][is_same_frame]
        distances = np.median(np.linalg.norm(poses.points[rows, :, :2] - better_joints, axis=-1), axis=1)
        is_duplicate[rows] |= distances < _MAX_DUPLICATE_DISTANCE * compute_body_sizes(better_joints)
    return is_duplicate
