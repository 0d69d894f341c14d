"""Track association by minimum-cost matching, and its cost function and ranking for bodies."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hoi_pipeline.data.indexing import RowIndices, group_rows_by_id, reduce_coordinates

_MAX_BODY_AGE_FRAMES = 60
_MAX_ACTIVE_BODY_COUNT = 200
_MAX_BODY_COST = 2
_JOINT_PAIRS_PER_BATCH = 1 << 18


@dataclass(frozen=True, slots=True)
class MatchCosts:
    """`values` (tracks, detections). A match is accepted only below `limits`, which broadcasts to that shape."""

    values: NDArray[Any]
    limits: NDArray[Any] | float


@dataclass(frozen=True, slots=True)
class Association:
    """The result for one frame.

    Attributes:
        track_indices, detection_indices: the row and the column of `MatchCosts.values` for each match.
        unmatched_indices: the detections that start new tracks.
        track_ids: the track id of every detection.
    """

    track_indices: RowIndices
    detection_indices: RowIndices
    unmatched_indices: RowIndices
    track_ids: NDArray[np.int64]


class TrackAssociator:
    """Matches each frame's detections to the active tracks, and numbers new tracks from `next_track_id`."""

    def __init__(self, next_track_id: int = 0) -> None:
        self._next_track_id = next_track_id

    def associate_detections(self, active_track_ids: NDArray[Any], costs: MatchCosts) -> Association:
        from scipy.optimize import linear_sum_assignment  # slow to import

        track_indices, detection_indices = linear_sum_assignment(costs.values)
        is_accepted = (costs.values < costs.limits)[track_indices, detection_indices]
        track_indices = track_indices[is_accepted]
        detection_indices = detection_indices[is_accepted]
        track_ids = np.full(costs.values.shape[1], -1, np.int64)
        track_ids[detection_indices] = active_track_ids[track_indices]
        unmatched_indices = np.flatnonzero(track_ids < 0)
        track_ids[unmatched_indices] = self._next_track_id + np.arange(len(unmatched_indices))
        self._next_track_id += len(unmatched_indices)
        return Association(track_indices, detection_indices, unmatched_indices, track_ids)


def associate_rows(
    frame_indices: NDArray[Any],
    select_active_rows: Callable[[RowIndices, int], RowIndices],
    compute_costs: Callable[[RowIndices, RowIndices], MatchCosts],
    successor_rows: RowIndices | None = None,
) -> NDArray[np.int64]:
    """Return a track id for each row of a table of detections. A track is represented by its latest row.

    Args:
        frame_indices: the frame of each row.
        select_active_rows: `(track_rows, frame_index)` returns the tracks that may continue in that frame.
        compute_costs: `(track_rows, detection_rows)` returns the costs for the rows of one frame.
        successor_rows: from `find_successor_rows`. It saves time, and does not change the result.
    """
    associator = TrackAssociator()
    track_ids = np.zeros(len(frame_indices), np.int64)
    track_rows = np.empty(0, np.int64)
    for detection_rows in group_rows_by_id(frame_indices):
        track_rows = select_active_rows(track_rows, frame_indices[detection_rows[0]])
        if successor_rows is not None and len(track_rows) == len(detection_rows):
            next_rows = successor_rows[track_rows]
            if next_rows.min() >= 0:
                track_ids[next_rows] = track_ids[track_rows]
                track_rows = next_rows
                continue
        association = associator.associate_detections(track_ids[track_rows], compute_costs(track_rows, detection_rows))
        track_ids[detection_rows] = association.track_ids
        track_rows[association.track_indices] = detection_rows[association.detection_indices]
        track_rows = np.concatenate([track_rows, detection_rows[association.unmatched_indices]])
    return track_ids


def find_successor_rows(
    frame_indices: RowIndices, compute_costs: Callable[[RowIndices, RowIndices], MatchCosts], pairs_per_batch: int
) -> RowIndices:
    """Return the row in the next frame that continues each row, or -1 where the assignment solver has to decide.

    If two consecutive frames have equally many rows, and each row's unique cheapest match is acceptable and is no other
    row's, these matches are the optimal assignment. `compute_costs` gets (frames, rows) arrays.
    """
    order = np.argsort(frame_indices, kind="stable")
    frames, starts, row_counts = np.unique(frame_indices[order], return_index=True, return_counts=True)
    is_candidate = (np.diff(frames) == 1) & (np.diff(row_counts) == 0)
    successor_rows = np.full(len(frame_indices), -1)
    for row_count in np.unique(row_counts[:-1][is_candidate]).tolist():
        candidate_starts = starts[:-1][is_candidate & (row_counts[:-1] == row_count)]
        batch_size = max(pairs_per_batch // row_count**2, 1)
        for offset in range(0, len(candidate_starts), batch_size):
            positions: RowIndices = candidate_starts[offset : offset + batch_size, None] + np.arange(row_count)
            rows = order[positions]
            next_rows = order[positions + row_count]
            costs = compute_costs(rows, next_rows)
            is_minimum: NDArray[np.bool_] = costs.values == costs.values.min(2, keepdims=True)
            is_permutation: NDArray[np.bool_] = ((is_minimum.sum(1) == 1) & (is_minimum.sum(2) == 1)).all(1)
            is_acceptable: NDArray[np.bool_] = (~is_minimum | (costs.values < costs.limits)).all((1, 2))
            is_decided = is_permutation & is_acceptable
            successor_rows[rows[is_decided]] = np.take_along_axis(next_rows, is_minimum.argmax(2), 1)[is_decided]
    return successor_rows


def _compute_body_sizes(joints: NDArray[Any], valid: NDArray[np.bool_]) -> NDArray[Any]:
    """Return the longest side of each body's bounding box; for a single joint, 1/5 of the extent of all joints."""
    coordinates = np.moveaxis(joints, -1, 0)
    max_corners = np.stack([values.max(1, where=valid, initial=-np.inf) for values in coordinates])
    min_corners = np.stack([values.min(1, where=valid, initial=np.inf) for values in coordinates])
    longest_sides = (max_corners - min_corners).max(0)
    fallback_size = (max_corners.max(1) - min_corners.min(1)).max() / 5 + 1e-6
    return np.where(longest_sides > 0, longest_sides, fallback_size)


def _compute_body_centers(joints: NDArray[Any], valid: NDArray[np.bool_]) -> NDArray[Any]:
    return joints.sum(1) / valid.sum(1, keepdims=True)


def link_bodies(
    frame_indices: RowIndices, joints: NDArray[Any], valid: NDArray[np.bool_], person_ids: RowIndices | None
) -> RowIndices:
    """Return a track id for each body (R, V, C). `person_ids` only bias the cost, as they are often list indices."""
    sizes = _compute_body_sizes(joints, valid)
    centers = _compute_body_centers(joints, valid)

    def select_active_rows(track_rows: RowIndices, frame_index: int) -> RowIndices:
        is_recent = frame_index - frame_indices[track_rows] <= _MAX_BODY_AGE_FRAMES
        return track_rows[is_recent][-_MAX_ACTIVE_BODY_COUNT:]

    def compute_costs(track_rows: RowIndices, body_rows: RowIndices) -> MatchCosts:
        track_rows = track_rows[..., :, None]
        body_rows = body_rows[..., None, :]
        ages: RowIndices = frame_indices[body_rows] - frame_indices[track_rows]
        is_common_joint = valid[track_rows] & valid[body_rows]
        common_joint_counts = is_common_joint.sum(-1)
        joint_distances = np.sqrt(reduce_coordinates(np.add, np.square(joints[track_rows] - joints[body_rows])))
        distance_sums: NDArray[Any] = (joint_distances * is_common_joint).sum(-1)
        mean_joint_distances = distance_sums / np.maximum(common_joint_counts, 1)
        center_distances = np.linalg.norm(centers[track_rows] - centers[body_rows], axis=-1)
        distances: NDArray[Any] = np.where(common_joint_counts > 0, mean_joint_distances, center_distances)
        relative_distances = distances / np.maximum(sizes[track_rows], sizes[body_rows])
        costs = np.nan_to_num(relative_distances, nan=9) + 0.002 * ages
        if person_ids is not None:
            costs = np.where(person_ids[track_rows] == person_ids[body_rows], costs / 2, costs + 0.02)
        return MatchCosts(np.minimum(costs, _MAX_BODY_COST), np.minimum(0.7 + 0.05 * ages, _MAX_BODY_COST))

    successor_rows = find_successor_rows(frame_indices, compute_costs, _JOINT_PAIRS_PER_BATCH // joints.shape[1])
    return associate_rows(frame_indices, select_active_rows, compute_costs, successor_rows)


def rank_actors(joints: NDArray[Any], valid: NDArray[np.bool_], track_ids: RowIndices) -> list[RowIndices]:
    """Return the rows of each track, in descending order of a score for duration, body size and limb motion."""
    sizes = _compute_body_sizes(joints, valid)
    centers = _compute_body_centers(joints, valid)

    def compute_actor_score(rows: RowIndices) -> float:
        body_size = np.median(sizes[rows])
        joint_mask = valid[rows, :, None]
        centered_joints = (joints[rows] - centers[rows, None]) * joint_mask
        valid_counts = np.maximum(joint_mask.sum(0), 1)
        mean_pose = centered_joints.sum(0) / valid_counts
        joint_deviations = np.sqrt((np.square(centered_joints - mean_pose) * joint_mask / valid_counts).sum((0, 2)))
        # False positives on furniture have no limb motion, and bystanders have a large displacement.
        limb_motion = np.clip(joint_deviations.max() / body_size, 0.005, 0.08)
        displacement = np.ptp(centers[rows], axis=0).max() / body_size
        return float(len(rows) * body_size * limb_motion / (1 + displacement / 4))

    return sorted(group_rows_by_id(track_ids), key=compute_actor_score, reverse=True)
