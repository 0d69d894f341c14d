"""Selects the active object of each frame, by a network's attention or by a fixed rule."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hoi_pipeline.training import localization
from hoi_pipeline.training.data.pack import Pack
from hoi_pipeline.training.models.batch import ClipBatch

_FRAMES_PER_CHUNK = 2048


class ActiveSlots(NamedTuple):
    """The (T,) slot `indices` of the active object and its `confidences`; -1 and 0 in a frame without one."""

    indices: NDArray[np.int64]
    confidences: NDArray[Any]


def _select_slots(scores: NDArray[Any], confidences: NDArray[Any], min_confidence: float) -> ActiveSlots:
    """Select the slot with the highest of `scores` (T, N) among those above `min_confidence`."""
    is_candidate = confidences > min_confidence
    indices = np.where(is_candidate, scores, -np.inf).argmax(1)
    has_candidate = is_candidate.any(1)
    selected_confidences = confidences[np.arange(len(indices)), indices]
    return ActiveSlots(np.where(has_candidate, indices, -1), np.where(has_candidate, selected_confidences, 0))


def select_slots_by_attention(attention: NDArray[Any]) -> ActiveSlots:
    """Select the slot with the most `attention` (T, N), which is also its confidence."""
    return _select_slots(attention, attention.clip(0, 1), 0)


def select_slots_by_rule(pack: Pack, sample_index: int, *, is_gated: bool) -> ActiveSlots:
    """Select the most active of the confident slots. See `localization.compute_confidences` for `is_gated`."""
    if not pack.has_person(np.array([sample_index]))[0]:
        frame_count = pack.lengths[sample_index]
        return ActiveSlots(np.full(frame_count, -1), np.zeros(frame_count))
    scene = localization.InteractionScene.from_pack(pack, sample_index)
    activity = localization.score_active_objects(scene)
    confidences = localization.compute_confidences(scene, activity, is_gated=is_gated)
    return _select_slots(activity, confidences, localization.MIN_CONFIDENCE)


def compute_attention_scores(network: Any, sampled_batch: ClipBatch, pack: Pack, sample_index: int) -> NDArray[Any]:
    """Return the (T, N) attention of `network.locate` on every frame; -inf for an empty slot.

    `sampled_batch` has the frames from which the network recognizes the action.
    """
    sample_indices = np.array([sample_index])
    is_detected = pack.get_clip_field("seen", sample_index)
    first_person_frame = pack.get_presence_mask(sample_indices, 1)[0, :, 0].numpy().argmax()
    attention = np.zeros(is_detected.shape, np.float32)
    for start in range(0, len(attention), _FRAMES_PER_CHUNK):
        frames = np.arange(start, min(start + _FRAMES_PER_CHUNK, len(attention)))
        gathered_frames = np.append(first_person_frame, frames)[None]
        dense_batch = pack.gather_batch(sample_indices, gathered_frames, np.arange(1), objects=True)
        chunk_attention = network.locate(sampled_batch, dense_batch.to(sampled_batch.joints.device))[0].cpu().numpy()
        attention[frames, : chunk_attention.shape[1]] = chunk_attention
    return np.where(is_detected, attention, -np.inf)


def compute_category_fractions(pack: Pack, sample_index: int, active_slots: NDArray[np.int64]) -> NDArray[np.float32]:
    """Return the fraction of frames in which each category is active. Category 0 counts the frames with none."""
    frame_count = len(active_slots)
    slot_categories = pack.get_clip_field("categories", sample_index)[np.arange(frame_count), active_slots]
    active_categories = np.where(active_slots >= 0, slot_categories, 0)
    frame_counts = np.bincount(active_categories, minlength=len(pack.columns.categories))
    return (frame_counts / frame_count).astype(np.float32)
