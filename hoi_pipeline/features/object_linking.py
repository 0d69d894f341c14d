"""Links noisy boxes into object tracks, across changes of category and of the detector's track id."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from hoi_pipeline.data.association import MatchCosts, associate_rows
from hoi_pipeline.data.indexing import RowIndices
from hoi_pipeline.data.structures.boxes import Boxes, compute_iou
from hoi_pipeline.detection.tracking.box_association import INFEASIBLE_COST, MAX_TRACK_AGE_SECONDS, compute_pair_costs

_SAME_CATEGORY_IOU = 0.2
_CATEGORY_CHANGE_IOU = 0.5
"""The overlap above which boxes with different source track ids are linked, within and across categories."""
_TRACK_CHANGE_COST = 0.5
_BLOCK_ROW_COUNT = 96
"""Costs are computed for the frames of this many rows at once, since one frame's are mostly NumPy's call overhead."""


def gather_corners(corners: NDArray[Any], rows: RowIndices) -> NDArray[Any]:
    """Return `corners[rows]` in column-major order, in which NumPy computes on coordinates several times faster."""
    return corners.T.take(rows, axis=1).T


class _BoxLinker:
    """`boxes` are sorted by frame."""

    def __init__(self, boxes: Boxes, times: NDArray[np.float64]) -> None:
        self._boxes = boxes
        self._times = times
        self._corners = np.asfortranarray(boxes.box)
        self._row_times: NDArray[np.float64] = times[boxes.frame]
        self._block_rows = range(0)
        self._candidate_rows: RowIndices = np.empty(0, np.int64)
        """The ascending rows that can be the latest of an active track in some frame of the block."""
        self._block_costs: NDArray[Any] = np.empty((0, 0))

    def select_active_rows(self, track_rows: RowIndices, frame_index: int) -> RowIndices:
        is_recent = self._times[frame_index] - self._row_times[track_rows] <= MAX_TRACK_AGE_SECONDS
        return track_rows[is_recent | (self._boxes.frame[track_rows] == frame_index - 1)]

    def get_match_costs(self, track_rows: RowIndices, detection_rows: RowIndices) -> MatchCosts:
        start_row = int(detection_rows[0])
        if start_row not in self._block_rows:
            self._start_block(track_rows, start_row)
        start_column = start_row - self._block_rows.start
        columns = slice(start_column, start_column + len(detection_rows))
        return MatchCosts(self._block_costs[self._candidate_rows.searchsorted(track_rows), columns], INFEASIBLE_COST)

    def _start_block(self, track_rows: RowIndices, start_row: int) -> None:
        frames = self._boxes.frame
        last_frame = frames[min(start_row + _BLOCK_ROW_COUNT, len(frames) - 1)]
        last_frame_row = int(frames.searchsorted(last_frame))
        stop_row = int(frames.searchsorted(last_frame, "right"))
        self._block_rows = range(start_row, stop_row)
        self._candidate_rows = np.concatenate([np.sort(track_rows), np.arange(start_row, last_frame_row)])
        self._block_costs = self._compute_costs(self._candidate_rows, np.arange(start_row, stop_row))

    def _compute_costs(self, track_rows: RowIndices, detection_rows: RowIndices) -> NDArray[Any]:
        boxes = self._boxes
        corners = self._corners
        ious = compute_iou(gather_corners(corners, track_rows)[:, None], gather_corners(corners, detection_rows))
        is_earlier = boxes.frame[track_rows][:, None] < boxes.frame[detection_rows]
        is_same_track = boxes.track[track_rows][:, None] == boxes.track[detection_rows]
        is_same_category = boxes.category[track_rows][:, None] == boxes.category[detection_rows]
        is_overlapping = ious > np.where(is_same_category, _SAME_CATEGORY_IOU, _CATEGORY_CHANGE_IOU)
        pair_indices = np.nonzero(is_earlier & (is_same_track | is_overlapping))
        earlier_rows = track_rows[pair_indices[0]]
        later_rows = detection_rows[pair_indices[1]]
        pair_costs = compute_pair_costs(
            gather_corners(corners, earlier_rows),
            gather_corners(corners, later_rows),
            ious=ious[pair_indices],
            score_differences=boxes.score[earlier_rows] - boxes.score[later_rows],
            ages=self._row_times[later_rows] - self._row_times[earlier_rows],
        )
        same_track_costs = np.minimum(pair_costs, INFEASIBLE_COST - _TRACK_CHANGE_COST)
        changed_track_costs = np.minimum(pair_costs + _TRACK_CHANGE_COST, INFEASIBLE_COST)
        costs = np.full(ious.shape, INFEASIBLE_COST)
        costs[pair_indices] = np.where(is_same_track[pair_indices], same_track_costs, changed_track_costs)
        return costs


def link_boxes(boxes: Boxes, times: NDArray[np.float64]) -> NDArray[np.int64]:
    """Return a track index for each row. `boxes` are sorted by frame, and `times` has the seconds of each frame."""
    linker = _BoxLinker(boxes, times)
    return associate_rows(boxes.frame, linker.select_active_rows, linker.get_match_costs)
