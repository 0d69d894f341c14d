"""Selects the actor's detections in a recording that is known to show one person."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hoi_pipeline.data.association import link_bodies, rank_actors
from hoi_pipeline.data.indexing import RowIndices, group_rows_by_id
from hoi_pipeline.data.structures.skeleton import is_measured

_MAX_DISTANCE = 0.5
"""Distance from the reference detection, in body sizes."""
_MIN_TRACK_LENGTH = 15
_MIN_RELATIVE_SIZE = 0.5


class ActorSelection(NamedTuple):
    """`rows` has at most one detection per frame. `dropped_count` is the number of tracks with none in `rows`."""

    rows: RowIndices
    dropped_count: int


def select_actor(frame_indices: RowIndices, joints: NDArray[Any], scores: NDArray[Any]) -> ActorSelection:
    """Select among detections with `joints` (R, V, 2) and `scores` (R, V). Frames may have no selection."""
    valid = is_measured(joints, scores)
    measured_rows = np.flatnonzero(valid.any(1))
    if not len(measured_rows):
        return ActorSelection(measured_rows, 0)
    frame_indices = frame_indices[measured_rows]
    valid = valid[measured_rows]
    joints = np.where(valid[..., None], joints[measured_rows], 0)
    masked_joints = np.where(valid[..., None], joints, np.nan)
    sizes = (np.nanmax(masked_joints, 1) - np.nanmin(masked_joints, 1)).max(1).clip(1e-6)
    person_track_ids = link_bodies(frame_indices, joints, valid, None)
    reference_rows = _list_reference_rows(frame_indices, sizes, rank_actors(joints, valid, person_track_ids))

    # The linker can assign a partial duplicate to the actor's track, so every detection near it is a candidate.
    reference_frames: RowIndices = frame_indices[reference_rows]
    midpoints = (reference_frames[1:] + reference_frames[:-1]) / 2
    nearest_references = reference_rows[np.searchsorted(midpoints, frame_indices)]
    distances = _compute_distances(masked_joints, masked_joints[nearest_references])
    proximity = 1 - distances / (_MAX_DISTANCE * np.median(sizes[reference_rows]))
    weights = proximity * np.nansum(scores[measured_rows] * valid, 1)
    best_rows = np.array([rows[weights[rows].argmax()] for rows in group_rows_by_id(frame_indices)])
    selected_rows = best_rows[proximity[best_rows] > 0]
    return ActorSelection(
        measured_rows[selected_rows], len(np.setdiff1d(person_track_ids, person_track_ids[selected_rows]))
    )


def _list_reference_rows(frame_indices: RowIndices, sizes: NDArray[Any], ranked_tracks: list[RowIndices]) -> RowIndices:
    """Return, in frame order, the first track and the long, large tracks that share no frame with a better one."""
    reference_rows = ranked_tracks[0]
    min_size = _MIN_RELATIVE_SIZE * np.median(sizes[reference_rows])
    for rows in ranked_tracks[1:]:
        is_plausible = len(rows) >= _MIN_TRACK_LENGTH and np.median(sizes[rows]) >= min_size
        if is_plausible and not np.isin(frame_indices[rows], frame_indices[reference_rows]).any():
            reference_rows = np.concatenate([reference_rows, rows])
    return reference_rows[np.argsort(frame_indices[reference_rows])]


def _compute_distances(first_joints: NDArray[Any], second_joints: NDArray[Any]) -> NDArray[Any]:
    """Return each pair's mean distance over its shared joints, or that of its centroids if it shares none."""
    joint_distances = np.linalg.norm(first_joints - second_joints, axis=-1)
    shared_counts = np.isfinite(joint_distances).sum(1)
    centroid_distances = np.linalg.norm(np.nanmean(first_joints, 1) - np.nanmean(second_joints, 1), axis=-1)
    return np.where(shared_counts, np.nansum(joint_distances, 1) / shared_counts.clip(1), centroid_distances)
