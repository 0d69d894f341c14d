"""Propagates boxes through the frames between two keyframes, by optical flow or by hand motion."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hoi_pipeline.data.structures.boxes import Boxes, BoxSource
from hoi_pipeline.detection.tracking.keyframes import FrameState
from hoi_pipeline.detection.tracking.optical_flow import OpticalFlow

_MAX_COLOR_DIFFERENCE = 20
"""An object is still present while its box's content differs from the keyframe's by less than this."""
_MAX_HAND_GAP = 0.05
_MAX_HELD_OBJECT_SIZE = 0.35
"""Both as fractions of the frame height."""


def propagate_boxes(
    boxes: Boxes, states: Sequence[FrameState], optical_flow: OpticalFlow, *, backward: bool = False
) -> NDArray[Any]:
    """Return (1 + H, F, R, 4) candidate trajectories of `boxes` from the first frame, or `backward` from the last.

    The first candidate follows the flow. The others follow each hand, and are NaN for a box that it cannot hold.
    """
    direction = -1 if backward else 1
    anchor_index = -1 if backward else 0
    positions = [boxes.box.astype(np.float64)]
    for state in states[1:][::direction]:
        positions.append(positions[-1] + direction * optical_flow.compute_box_shifts(state.flow, positions[-1]))
    flow_trajectories = np.array(positions[::direction])[None]
    if states[0].hands is None:
        return flow_trajectories
    hand_positions = np.stack([state.hands for state in states if state.hands is not None], 1)
    hand_corners: NDArray[np.float64] = np.tile(hand_positions, 2)[:, :, None]
    anchor_corners = hand_corners[:, [anchor_index]]
    longest_sides = (boxes.box[:, 2:] - boxes.box[:, :2]).max(1)
    edge_gaps = np.maximum(boxes.box[:, :2] - anchor_corners[..., :2], anchor_corners[..., 2:] - boxes.box[:, 2:])
    frame_height = optical_flow.thumbnail_size[1] / optical_flow.scale[1]
    is_near_hand = edge_gaps.max(-1) < _MAX_HAND_GAP * frame_height
    is_held = is_near_hand & (longest_sides < _MAX_HELD_OBJECT_SIZE * frame_height)
    hand_trajectories = np.where(is_held[..., None], boxes.box + hand_corners - anchor_corners, np.nan)
    return np.concatenate([flow_trajectories, hand_trajectories])


def _select_trajectories(candidates: NDArray[Any], errors: NDArray[Any]) -> NDArray[Any]:
    """Return (F, R, ...) each box's candidate with the smallest of `errors` (candidates, R)."""
    errors = np.where(np.isnan(candidates).any((1, 3)), np.inf, errors)
    return np.take_along_axis(candidates, errors.argmin(0)[None, None, :, None], 0)[0]


def _build_intermediate_boxes(
    boxes: Boxes, states: Sequence[FrameState], corners: NDArray[Any], scores: NDArray[Any], mask: Any = True
) -> Boxes:
    """Return the rows of the frames between the keyframes, from `corners` (F, R, 4), `scores` and `mask` (F, R)."""
    frame_offsets, rows = np.nonzero(np.broadcast_to(mask, scores.shape)[1:-1])
    return Boxes.of(
        boxes.vocabulary,
        frame=states[1].index + frame_offsets,
        box=corners[frame_offsets + 1, rows],
        score=scores[frame_offsets + 1, rows],
        category=boxes.category[rows],
        track=boxes.track[rows],
        source=BoxSource.CARRIED,
    )


def _compute_time_fractions(states: Sequence[FrameState]) -> NDArray[Any]:
    times = np.array([state.time for state in states])
    elapsed_times: NDArray[np.float64] = times - times[0]
    return elapsed_times[:, None] / elapsed_times[-1]


def interpolate_boxes(
    start_boxes: Boxes, end_boxes: Boxes, candidates: NDArray[Any], states: Sequence[FrameState]
) -> Boxes:
    """For objects in both keyframes: use the candidate that ends nearest, and distribute its error linearly."""
    time_fractions = _compute_time_fractions(states)
    stationary_candidate = np.broadcast_to(start_boxes.box, candidates.shape[1:])[None]
    candidates = np.concatenate([candidates, stationary_candidate])
    errors = np.abs(candidates[:, -1] - end_boxes.box).sum(-1)
    # The stationary candidate is penalized, because a trajectory that returns to its start has the same error.
    errors[-1] *= 3
    errors[-1] += 0.2 * (end_boxes.box[:, 2:] - end_boxes.box[:, :2]).sum(1)
    trajectories = _select_trajectories(candidates, errors)
    end_errors: NDArray[Any] = end_boxes.box - trajectories[-1]
    corrections: NDArray[Any] = time_fractions[..., None] * end_errors
    corners: NDArray[Any] = trajectories + corrections
    score_changes: NDArray[np.float32] = end_boxes.score - start_boxes.score
    scores: NDArray[Any] = start_boxes.score + time_fractions * score_changes
    return _build_intermediate_boxes(start_boxes, states, corners, scores)


def _sample_colors(trajectories: NDArray[Any], states: Sequence[FrameState], optical_flow: OpticalFlow) -> NDArray[Any]:
    """Return (F, R, 36, 3) the thumbnail colors in the boxes of `trajectories` (F, R, 4)."""
    samples = [
        optical_flow.sample_boxes(state.thumbnail, np.nan_to_num(corners))
        for state, corners in zip(states, trajectories, strict=True)
        if state.thumbnail is not None
    ]
    return np.array(samples)


def extrapolate_boxes(
    boxes: Boxes,
    candidates: NDArray[Any],
    states: Sequence[FrameState],
    optical_flow: OpticalFlow,
    *,
    backward: bool = False,
) -> Boxes:
    """For objects in one keyframe: extend each until its appearance changes, with a score that decays to half."""
    direction = -1 if backward else 1
    anchor_index = -1 if backward else 0
    colors = np.array([_sample_colors(trajectories, states, optical_flow) for trajectories in candidates])
    anchor_colors: NDArray[Any] = colors[:, [anchor_index]]
    color_changes: NDArray[Any] = colors - anchor_colors
    color_differences = np.abs(color_changes).max(-1, initial=0).mean(-1)
    annotated_candidates = np.concatenate([candidates, color_differences[..., None]], -1)
    selected = _select_trajectories(annotated_candidates, color_differences.mean(1))
    corners = selected[..., :4]
    selected_differences = selected[..., 4]
    time_fractions = _compute_time_fractions(states)
    anchor_distances = 1 - time_fractions if backward else time_fractions
    shot_boundaries = np.array([state.is_shot_boundary for state in states])[1:]
    crosses_boundary = np.append(shot_boundaries, False) if backward else np.append(False, shot_boundaries)
    # The tolerance is doubled near the keyframe, for objects that rotate or are partially occluded.
    tolerances = _MAX_COLOR_DIFFERENCE * np.where(anchor_distances <= 0.5, 2, 1)
    is_present = (selected_differences < tolerances) & ~crosses_boundary[:, None]
    is_continuously_present = np.logical_and.accumulate(is_present[::direction])[::direction]
    scores = boxes.score * (1 - anchor_distances / 2)
    return _build_intermediate_boxes(boxes, states, corners, scores, is_continuously_present)
