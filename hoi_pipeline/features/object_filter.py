"""Turns a detector's noisy boxes into one object track per object, with one category and one score each."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hoi_pipeline.data.indexing import RowIndices, group_rows_by_id
from hoi_pipeline.data.structures.boxes import Boxes, BoxSource, compute_iou, expand_ranges
from hoi_pipeline.features.object_linking import gather_corners, link_boxes
from hoi_pipeline.features.slots import fill_slots
from hoi_pipeline.features.storage import CachedClip

MIN_TRACK_SCORE = 0.3
"""An object track whose mean score is lower is dropped."""
MIN_TRACK_SECONDS = 0.2
"""An object track that is detected for less time, and in less than half of the clip, is dropped."""
MAX_GAP_SECONDS = 0.5
"""A gap in an object track is interpolated if the boxes before and after it are at most this far apart in time."""
DUPLICATE_IOU = 0.6
"""Of two boxes that overlap more, the one with the lower score is dropped, whatever its category."""
_DUPLICATE_COVERAGE = 0.7
"""The fraction of the smaller of two boxes of one category that the larger must cover to be its duplicate."""
_SUPPRESSION_BLOCK_ROWS = 1024
"""Non-maximum suppression holds the pairs of this many rows in memory at a time."""
_LOW_SCORE = 0.5
_MAX_LOW_SCORE_FRACTION = 0.05


def has_noisy_boxes(clips: Iterable[CachedClip]) -> bool:
    """Return whether more than 5% of the boxes of `clips` score below 0.5."""
    scores = np.concatenate([clip.instances.score for clip in clips])
    return bool((scores < _LOW_SCORE).sum() > _MAX_LOW_SCORE_FRACTION * len(scores))


def filter_clip_objects(clip: CachedClip) -> CachedClip:
    """Return `clip` with filtered `instances` and the slots built from them."""
    instances = filter_boxes(clip.instances, clip.times)
    if instances is clip.instances:
        return clip
    slots = fill_slots(instances, len(clip.times), clip.objects.valid.shape[1])
    return replace(clip, instances=instances, objects=slots)


def filter_boxes(boxes: Boxes, times: NDArray[np.float64]) -> Boxes:
    """Return the filtered 2D boxes, sorted by frame. `times` has the seconds of each frame.

    Annotated boxes, which all score 1, are returned unchanged.
    """
    if (boxes.score >= 1).all():
        return boxes
    boxes = replace(boxes, box3d=None)[np.isfinite(boxes.box).all(1)]
    boxes = boxes[np.lexsort((boxes.track, -boxes.score, boxes.frame))]
    boxes = _suppress_duplicates(boxes)
    track_rows = [rows for rows in group_rows_by_id(link_boxes(boxes, times)) if _is_reliable(boxes.score[rows], times)]
    if not track_rows:
        return boxes[:0]
    detected = _vote_track_attributes(boxes, track_rows)
    track_indices = np.repeat(np.arange(len(track_rows)), [len(rows) for rows in track_rows])
    return _interpolate_gaps(detected, track_indices, times)


def _is_duplicate(boxes: Boxes, first_rows: RowIndices, second_rows: RowIndices) -> NDArray[np.bool_]:
    """Return whether each pair of rows shows the same object."""
    first_corners = gather_corners(boxes.box, first_rows)
    second_corners = gather_corners(boxes.box, second_rows)
    ious = compute_iou(first_corners, second_corners)
    first_areas: NDArray[Any] = (first_corners[:, 2:] - first_corners[:, :2]).prod(1)
    second_areas: NDArray[Any] = (second_corners[:, 2:] - second_corners[:, :2]).prod(1)
    intersection_areas: NDArray[Any] = ious * (first_areas + second_areas) / (1 + ious)
    is_covered: NDArray[np.bool_] = intersection_areas > _DUPLICATE_COVERAGE * np.minimum(first_areas, second_areas)
    is_same_category: NDArray[np.bool_] = boxes.category[first_rows] == boxes.category[second_rows]
    return (ious > DUPLICATE_IOU) | (is_covered & is_same_category)


def _suppress_duplicates(boxes: Boxes) -> Boxes:
    """Apply greedy non-maximum suppression to each frame. Rows are sorted by frame, then by descending score."""
    boxes = replace(boxes, box=np.asfortranarray(boxes.box))
    frame_end_rows = np.searchsorted(boxes.frame, boxes.frame, side="right")
    is_kept = [True] * len(boxes)
    for start_row in range(0, len(boxes), _SUPPRESSION_BLOCK_ROWS):
        rows = np.arange(start_row, min(start_row + _SUPPRESSION_BLOCK_ROWS, len(boxes)))
        pair_counts: NDArray[np.int64] = frame_end_rows[rows] - rows - 1
        first_rows = np.repeat(rows, pair_counts)
        second_rows = expand_ranges(rows + 1, pair_counts)
        is_duplicate = _is_duplicate(boxes, first_rows, second_rows)
        duplicate_pairs = zip(first_rows[is_duplicate].tolist(), second_rows[is_duplicate].tolist(), strict=True)
        for first_row, second_row in duplicate_pairs:
            if is_kept[first_row]:
                is_kept[second_row] = False
    return boxes[np.flatnonzero(is_kept)]


def _is_reliable(track_scores: NDArray[np.float32], times: NDArray[np.float64]) -> bool:
    frame_seconds = (times[-1] - times[0]) / max(len(times) - 1, 1)
    row_count = len(track_scores)
    is_persistent = row_count * frame_seconds >= MIN_TRACK_SECONDS or 2 * row_count >= len(times)
    return bool(is_persistent and track_scores.mean() >= MIN_TRACK_SCORE)


def _vote_track_attributes(boxes: Boxes, track_rows: list[RowIndices]) -> Boxes:
    """Return the rows of each track with a unique id, its mean score, and the category with its highest total score."""
    row_counts = [len(rows) for rows in track_rows]
    categories = [np.bincount(boxes.category[rows], boxes.score[rows]).argmax() for rows in track_rows]
    scores = [boxes.score[rows].mean() for rows in track_rows]
    selected = boxes[np.concatenate(track_rows)]
    track_ids = boxes.track[[rows[0] for rows in track_rows]]
    # A track keeps the id of its first row, unless an earlier track has that id.
    is_repeated = np.ones(len(track_ids), bool)
    is_repeated[np.unique(track_ids, return_index=True)[1]] = False
    track_ids[is_repeated] = int(selected.track.max()) + 1 + np.arange(is_repeated.sum())
    return replace(
        selected,
        category=np.repeat(categories, row_counts).astype(boxes.category.dtype),
        score=np.repeat(scores, row_counts),
        track=np.repeat(track_ids, row_counts),
    )


def _interpolate_gaps(boxes: Boxes, track_indices: RowIndices, times: NDArray[np.float64]) -> Boxes:
    """Add linearly interpolated rows for the gaps of at most `MAX_GAP_SECONDS`, and sort by frame.

    The rows of `boxes` are sorted by `track_indices`, then by frame.
    """
    is_short_gap = (np.diff(times[boxes.frame]) <= MAX_GAP_SECONDS) & (np.diff(track_indices) == 0)
    missing_counts = np.where(is_short_gap, np.diff(boxes.frame) - 1, 0)
    previous_rows = np.repeat(np.arange(len(missing_counts)), missing_counts)
    # Each track gets its own range of positions, so that one call of `np.interp` covers all tracks.
    positions: RowIndices = track_indices * len(times) + boxes.frame
    missing_positions = expand_ranges(positions[:-1] + 1, missing_counts)
    corners = [np.interp(missing_positions, positions, coordinate) for coordinate in boxes.box.T]
    interpolated = Boxes.of(
        boxes.vocabulary,
        box=np.column_stack(corners),
        frame=missing_positions % len(times),
        score=boxes.score[previous_rows],
        category=boxes.category[previous_rows],
        track=boxes.track[previous_rows],
        source=BoxSource.CARRIED,
    )
    combined = Boxes.concatenate([boxes, interpolated])
    combined_track_indices = np.concatenate([track_indices, track_indices[previous_rows]])
    return combined[np.lexsort((combined_track_indices, combined.frame))]
