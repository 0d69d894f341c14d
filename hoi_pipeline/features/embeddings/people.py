"""Locates the appearance regions of one of several people in a video."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hoi_pipeline.data.dataset import Clip
from hoi_pipeline.data.io.video import Timeline
from hoi_pipeline.data.structures.skeleton import Skeleton
from hoi_pipeline.detection.storage import Detections
from hoi_pipeline.features.embeddings.actors import ActorLocator, create_actor_locator
from hoi_pipeline.features.embeddings.regions import ActorLocation

_MAX_POSE_DISTANCE = 0.2
"""The median distance between the joints of an estimated pose and of its smoothed copy, in body sizes."""


def _select_person_poses(detections: Detections, skeleton: Skeleton, person_index: int) -> Detections:
    """Keep the estimated poses that are nearest to the person in `skeleton`, which was built from them."""
    poses = detections.poses
    assert poses is not None
    distances: NDArray[Any] = np.full((skeleton.valid.shape[1], len(poses.frame)), np.inf)
    for index, person_distances in enumerate(distances):
        is_visible = skeleton.valid[poses.frame, index].any(-1)
        offsets = skeleton.joints[poses.frame[is_visible], index] - poses.points[is_visible, :, :2]
        person_distances[is_visible] = np.median(np.linalg.norm(offsets, axis=-1), axis=1)
    body_sizes = np.ptp(poses.points[..., :2], axis=1).max(1)
    is_match = (distances.argmin(0) == person_index) & (distances[person_index] <= _MAX_POSE_DISTANCE * body_sizes)
    return replace(detections, poses=poses.select_rows(is_match))


def _compute_center_x(location: ActorLocation) -> float:
    return float(location.box[0] + location.box[2]) / 2


def _limit_scene(location: ActorLocation, others: list[ActorLocation], image_width: int) -> ActorLocation:
    """Bound the scene halfway to the nearest of `others` on each side, but keep a square around the person."""
    center = float(np.clip(_compute_center_x(location), 0, image_width - 1))
    radius = max(float((location.box[2:] - location.box[:2]).max()) / 2, 1)
    midpoints = [(center + _compute_center_x(other)) / 2 for other in others]
    left = max((midpoint for midpoint in midpoints if midpoint < center), default=0)
    right = min((midpoint for midpoint in midpoints if midpoint > center), default=image_width)
    return replace(location, scene_columns=(max(int(min(left, center - radius)), 0), int(max(right, center + radius))))


class PersonLocators:
    """The locators of the people in `skeleton`, which is from the pose files of `clip`, or else from `detections`."""

    def __init__(self, clip: Clip, skeleton: Skeleton, detections: Detections | None, timeline: Timeline) -> None:
        self._image_width = timeline.size[0]
        self._locators: list[ActorLocator] = []
        for person_index in range(skeleton.valid.shape[1]):
            person_detections = None
            if detections and detections.poses and not clip.poses:
                person_detections = _select_person_poses(detections, skeleton, person_index)
            person_skeleton = skeleton.select_person(person_index)
            self._locators.append(create_actor_locator(clip, person_skeleton, person_detections, timeline))

    def locate_person(self, person_index: int, frame_index: int) -> ActorLocation | None:
        locations = [locate_actor(frame_index) for locate_actor in self._locators]
        location = locations.pop(person_index)
        return location and _limit_scene(location, list(filter(None, locations)), self._image_width)
