"""The cost function that associates boxes with object tracks."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hoi_pipeline.data.association import MatchCosts, associate_rows
from hoi_pipeline.data.indexing import RowIndices
from hoi_pipeline.data.structures.boxes import Boxes, compute_iou

MAX_TRACK_AGE_SECONDS = 1.0
"""The time for which the track of an occluded object stays active."""
INFEASIBLE_COST = 4.0


def _compute_diagonals(corners: NDArray[Any]) -> NDArray[Any]:
    sizes: NDArray[Any] = corners[:, 2:] - corners[:, :2]
    diagonals: NDArray[Any] = np.hypot(sizes[:, 0], sizes[:, 1])
    return np.maximum(diagonals, 1e-6)


def compute_pair_costs(
    track_corners: NDArray[Any],
    detection_corners: NDArray[Any],
    *,
    ious: NDArray[Any],
    score_differences: NDArray[Any],
    ages: NDArray[Any],
) -> NDArray[Any]:
    """Return the cost of each (track, detection) pair, or `INFEASIBLE_COST`. Every argument has one row per pair."""
    track_diagonals = _compute_diagonals(track_corners)
    detection_diagonals = _compute_diagonals(detection_corners)
    doubled_offsets = track_corners[:, :2] + track_corners[:, 2:] - detection_corners[:, :2] - detection_corners[:, 2:]
    distances = np.hypot(doubled_offsets[:, 0], doubled_offsets[:, 1]) / (track_diagonals + detection_diagonals)
    log_size_ratios = np.abs(np.log(track_diagonals / detection_diagonals))
    # A small hand-held object has no overlap with its box at the previous keyframe, so the cost includes distance.
    max_distances = np.minimum(1 + 8 * ages, 4)
    pair_costs = (
        1
        - ious
        + distances / max_distances
        + 0.5 * log_size_ratios
        + np.abs(score_differences)
        + 0.2 * np.minimum(ages, 1)
    )
    is_feasible = (distances < max_distances) & (log_size_ratios < 1)
    return np.where(is_feasible, pair_costs, INFEASIBLE_COST)


def compute_box_costs(tracks: Boxes, detections: Boxes, ages: NDArray[Any]) -> MatchCosts:
    """Return the costs of matching `detections` to `tracks`, which were last detected `ages` seconds ago."""
    track_indices, detection_indices = np.nonzero(tracks.category[:, None] == detections.category)
    track_corners = np.nan_to_num(tracks.box[track_indices])
    detection_corners = np.nan_to_num(detections.box[detection_indices])
    costs = np.full((len(tracks), len(detections)), INFEASIBLE_COST)
    costs[track_indices, detection_indices] = compute_pair_costs(
        track_corners,
        detection_corners,
        ious=compute_iou(track_corners, detection_corners),
        score_differences=tracks.score[track_indices] - detections.score[detection_indices],
        ages=ages[track_indices],
    )
    return MatchCosts(costs, INFEASIBLE_COST)


def assign_track_ids(boxes: Boxes, times: NDArray[np.float64]) -> Boxes:
    """Return `boxes` with a track id each: that of the best active track of its category, or a new one."""

    def compute_ages(track_rows: RowIndices, frame_index: int) -> NDArray[np.float64]:
        return times[frame_index] - times[boxes.frame[track_rows]]

    def select_active_rows(track_rows: RowIndices, frame_index: int) -> RowIndices:
        is_recent = compute_ages(track_rows, frame_index) <= MAX_TRACK_AGE_SECONDS
        return track_rows[is_recent | (boxes.frame[track_rows] == frame_index - 1)]

    def compute_costs(track_rows: RowIndices, detection_rows: RowIndices) -> MatchCosts:
        ages = compute_ages(track_rows, boxes.frame[detection_rows[0]])
        return compute_box_costs(boxes[track_rows], boxes[detection_rows], ages)

    track_ids = associate_rows(boxes.frame, select_active_rows, compute_costs)
    return replace(boxes, track=track_ids.astype(np.int32))
