"""The pose step of `detect`: its fingerprint, and re-estimation from stored boxes without the detector."""

import itertools
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from hoi_pipeline import signals
from hoi_pipeline.data.io.files import hash_values
from hoi_pipeline.data.io.video import Timeline, read_frames
from hoi_pipeline.detection.pose.estimator import EstimatedPoses, PoseEstimator
from hoi_pipeline.detection.storage import Detections
from hoi_pipeline.errors import InputError

if TYPE_CHECKING:
    from hoi_pipeline.detection.inference import VideoRequest

POSE_REVISION = 1
"""Incremented when the same boxes and model would give other poses. The stored boxes stay current.

A change to one estimator increments `get_estimator_revision` instead.
"""


def compute_pose_fingerprint(weights_hash: str, estimator_revision: int = 1) -> str:
    """Identify the pose model and algorithm. Revision 1 uses the term that release 0.2.0 stored."""
    if POSE_REVISION == estimator_revision == 1:
        return weights_hash
    return hash_values(POSE_REVISION, estimator_revision, weights_hash)


def _truncate_detections(detections: Detections, frame_count: int, poses: EstimatedPoses) -> Detections:
    timeline = Timeline(detections.timeline.times[:frame_count], detections.timeline.size)
    boxes = detections.boxes[detections.boxes.frame < frame_count]
    return Detections(boxes, timeline, detections.is_keyframe[:frame_count], poses)


def reestimate_poses(estimator: PoseEstimator, video: "VideoRequest", detections: Detections) -> Detections:
    """Return `detections` with poses from `estimator`, identical to those of a combined pass with the detector.

    The estimator receives the same keyframe intervals as in that pass, so that its batches are the same.
    """
    from hoi_pipeline.detection.inference import SaveTimer  # imports OpenCV

    pose_chunks = []
    start_index = 0
    if video.partial_detections and video.partial_detections.poses:
        pose_chunks.append(video.partial_detections.poses)
        start_index = len(video.partial_detections.is_keyframe)
    frames = itertools.islice(read_frames(video.path, video.fps), start_index, None)
    stop_indices = np.flatnonzero(detections.is_keyframe) + 1
    save_timer = SaveTimer()
    for stop_index in stop_indices[stop_indices > start_index].tolist():
        interval_frames = list(itertools.islice(frames, stop_index - start_index))
        if len(interval_frames) < stop_index - start_index:
            raise InputError(
                f"{video.path} has {start_index + len(interval_frames)} frames, but its detections have "
                f"{len(detections.is_keyframe)}. Delete its detections file, and run the command again."
            )
        frame_range = np.array([start_index, stop_index], detections.boxes.frame.dtype)
        start_row, stop_row = np.searchsorted(detections.boxes.frame, frame_range)
        with signals.defer_stop():
            interval_boxes = detections.boxes[start_row:stop_row]
            pose_chunks.append(estimator.estimate_poses(interval_frames, interval_boxes, pose_chunks))
            if video.save_partial and save_timer.is_due():
                pose_chunks = [EstimatedPoses.concatenate(pose_chunks)]
                video.save_partial(_truncate_detections(detections, stop_index, pose_chunks[0]))
                save_timer.restart()
        start_index = stop_index
    return replace(detections, poses=EstimatedPoses.concatenate(pose_chunks))
