"""Temporal filters for estimated 2D poses: gap interpolation, left-right swaps, outliers and jitter."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hoi_pipeline.configs.layout import Layout
from hoi_pipeline.data.indexing import RowIndices
from hoi_pipeline.data.structures.skeleton import Skeleton

_MAX_GAP_SECONDS = 0.35
_MAX_CENTER_STEP = 0.5
"""In body sizes. After a larger step between consecutive poses, the slot is assumed to hold another person."""
_INTERPOLATED_SCORE = 0.1
_LEG_SUFFIXES = ("hip", "knee", "ankle", "heel", "foot_index")
_SWAP_RADIUS_SECONDS = 0.2
_MAX_SWAP_COST_RATIO = 0.6
_OUTLIER_RADIUS_SECONDS = 0.1
_MIN_OUTLIER_DISTANCE = 0.1
"""From the joint's moving median, in body sizes."""
_MAX_OUTLIER_SCORE = 0.6
"""A joint with a higher confidence is assumed to move fast."""
_SMOOTHING_SIGMA_SECONDS = 0.04


def compute_body_sizes(joints: NDArray[Any]) -> NDArray[Any]:
    """Return the longer side of the bounding box of each pose (R, V, 2)."""
    return np.ptp(joints, axis=1).max(1)


def smooth_skeleton(skeleton: Skeleton, fps: float) -> Skeleton:
    """Filter each person of `skeleton`, which is in pixels and has scores. A pose has all joints or none."""
    assert skeleton.scores is not None
    points = np.concatenate([skeleton.joints, skeleton.scores[..., None]], -1)
    valid = skeleton.valid.copy()
    for person_index in range(valid.shape[1]):
        person_points = points[:, person_index]
        measured_frames = np.flatnonzero(valid[:, person_index].all(1))
        for frames in _split_segments(person_points, measured_frames, fps):
            segment = slice(frames[0], frames[-1] + 1)
            segment_points = _undo_swaps(person_points[frames], skeleton.layout, fps)
            segment_points = _interpolate_gaps(segment_points, frames)
            person_points[segment] = _smooth_points(_replace_outliers(segment_points, fps), fps)
            valid[segment, person_index] = True
    joints = points[..., :2].copy()
    return replace(skeleton, joints=joints, pixels=joints, scores=points[..., 2].copy(), valid=valid)


def _compute_distances(first_points: NDArray[Any], second_points: NDArray[Any]) -> NDArray[Any]:
    offsets: NDArray[Any] = first_points - second_points
    return np.linalg.norm(offsets, axis=-1)


def _split_segments(points: NDArray[Any], frames: RowIndices, fps: float) -> list[RowIndices]:
    """Split `frames` at long gaps and at jumps. Segments of one frame, which need no filtering, are omitted."""
    joints = points[frames, :, :2]
    sizes = compute_body_sizes(joints)
    centers: NDArray[Any] = joints.mean(1)
    steps = _compute_distances(centers[1:], centers[:-1])
    larger_sizes: NDArray[Any] = np.maximum(sizes[:-1], sizes[1:])
    is_jump: NDArray[np.bool_] = steps > _MAX_CENTER_STEP * larger_sizes
    gap_lengths: RowIndices = np.diff(frames) - 1
    is_long_gap: NDArray[np.bool_] = gap_lengths > _MAX_GAP_SECONDS * fps
    segment_starts: RowIndices = np.flatnonzero(is_jump | is_long_gap) + 1
    return [segment for segment in np.split(frames, segment_starts) if len(segment) > 1]


def _compute_moving_median(joints: NDArray[Any], radius: int) -> NDArray[Any]:
    from scipy.ndimage import median_filter  # slow to import

    return median_filter(joints, size=(2 * radius + 1, 1, 1), mode="nearest")


def _undo_swaps(points: NDArray[Any], layout: Layout, fps: float) -> NDArray[Any]:
    """Exchange left and right, in the legs or the upper body, where that agrees better with the nearby frames."""
    points = points.copy()
    reference = _compute_moving_median(points[..., :2], round(_SWAP_RADIUS_SECONDS * fps))
    leg_pairs = [pair for pair in layout.pairs if layout.names[pair[0]].endswith(_LEG_SUFFIXES)]
    upper_body_pairs = [pair for pair in layout.pairs if pair not in leg_pairs]
    for pairs in (leg_pairs, upper_body_pairs):
        joint_indices = [joint for pair in pairs for joint in pair]
        swapped_points = points[:, [joint for pair in pairs for joint in reversed(pair)]]
        costs = _compute_distances(points[:, joint_indices, :2], reference[:, joint_indices]).sum(1)
        swapped_costs = _compute_distances(swapped_points[..., :2], reference[:, joint_indices]).sum(1)
        rows = np.flatnonzero(swapped_costs < _MAX_SWAP_COST_RATIO * costs)
        points[np.ix_(rows, joint_indices)] = swapped_points[rows]
    return points


def _interpolate_gaps(points: NDArray[Any], frames: RowIndices) -> NDArray[Any]:
    """Return a pose for every frame from the first to the last of `frames`."""
    all_frames = np.arange(frames[0], frames[-1] + 1)
    positions = np.interp(all_frames, frames, np.arange(len(frames)))
    previous_rows = np.floor(positions).astype(int)
    next_rows = np.ceil(positions).astype(int)
    fractions = (positions - previous_rows)[:, None, None]
    previous_points: NDArray[Any] = points[previous_rows]
    steps: NDArray[Any] = points[next_rows] - previous_points
    partial_steps: NDArray[Any] = fractions * steps
    interpolated: NDArray[Any] = previous_points + partial_steps
    interpolated[~np.isin(all_frames, frames), :, 2] = _INTERPOLATED_SCORE
    return interpolated


def _replace_outliers(points: NDArray[Any], fps: float) -> NDArray[Any]:
    """Replace each low-confidence joint that is far from its moving median by that median."""
    medians = _compute_moving_median(points[..., :2], round(_OUTLIER_RADIUS_SECONDS * fps))
    distances = _compute_distances(points[..., :2], medians)
    is_distant = distances > _MIN_OUTLIER_DISTANCE * compute_body_sizes(medians)[:, None]
    is_outlier = is_distant & (points[..., 2] < _MAX_OUTLIER_SCORE)
    scores: NDArray[Any] = points[..., 2:]
    replacement_scores: NDArray[Any] = np.minimum(scores, _INTERPOLATED_SCORE)
    replacements = np.concatenate([medians, replacement_scores], -1)
    return np.where(is_outlier[..., None], replacements, points)


def _smooth_points(points: NDArray[Any], fps: float) -> NDArray[Any]:
    """Apply a Gaussian filter over time, in which each position is weighted by its squared confidence."""
    from scipy.ndimage import gaussian_filter1d  # slow to import

    sigma = _SMOOTHING_SIGMA_SECONDS * fps
    scores = points[..., 2:]
    weights = scores**2
    weighted_positions: NDArray[Any] = points[..., :2] * weights
    weighted_sums = gaussian_filter1d(weighted_positions, sigma, axis=0, mode="nearest")
    weight_sums = gaussian_filter1d(weights, sigma, axis=0, mode="nearest")
    return np.concatenate([weighted_sums / weight_sums, scores], -1)
