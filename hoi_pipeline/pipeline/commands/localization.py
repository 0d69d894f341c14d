"""Scores a model's choice of the active object. No other module reads the table of interactions."""

from collections import defaultdict
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from hoi_pipeline.data.dataset import Segment
from hoi_pipeline.data.formats.labels.matching import ClipMatcher
from hoi_pipeline.data.formats.labels.table import SegmentTable, read_segments
from hoi_pipeline.data.formats.labels.time_units import ClipLength, resolve_units
from hoi_pipeline.data.io.tables import find_table
from hoi_pipeline.features.priors import match_category
from hoi_pipeline.features.storage import CachedClip, read_clip
from hoi_pipeline.pipeline.execution.progress import log
from hoi_pipeline.pipeline.stages.cache_reader import CacheReader
from hoi_pipeline.pipeline.workspace.workspace import PathLike
from hoi_pipeline.training import localization
from hoi_pipeline.training.data.pack import Pack
from hoi_pipeline.training.tasks.base import Indices
from hoi_pipeline.training.tasks.recognition import Recognition


def read_interactions(root: Path, path: PathLike | None) -> SegmentTable | None:
    """Read `path`, or else the `interactions` table in `root`. Return None if there is neither."""
    table_path = Path(path) if path else find_table(root, "interactions")
    return read_segments(table_path, label="category") if table_path else None


def _resolve_interactions(table: SegmentTable, cache_reader: CacheReader) -> dict[str, list[Segment]]:
    """Return the interactions of each cached clip. The time unit is inferred from the rows of all clips together."""
    cached_ids = {entry.id for entry in cache_reader.entries}
    matcher = ClipMatcher(entry.id for entry in cache_reader.manifest.entries)
    segments_by_clip = matcher.match_names(table.segments, table.path)
    cached_segments = {clip_id: segments for clip_id, segments in segments_by_clip.items() if clip_id in cached_ids}

    def read_length(clip_id: str) -> ClipLength:
        clip = read_clip(cache_reader.stage.get_output_path(clip_id))
        return ClipLength(int(clip.frames.max()) + 1, float(clip.times[-1]))

    (resolved_table,) = resolve_units([table._replace(segments=cached_segments)], read_length)
    return resolved_table.segments


def _build_ground_truth(
    clip: CachedClip, interactions: list[Segment], categories: tuple[str, ...]
) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """Return the masks of the annotated frames, (T,), and of the active categories, (T, categories)."""
    is_annotated = np.zeros(len(clip.frames), bool)
    is_active = np.zeros((len(clip.frames), len(categories)), bool)
    for interaction in interactions:
        positions = clip.times if interaction.timed else clip.frames
        is_in_range = (positions >= interaction.start) & (positions < interaction.end)
        is_annotated |= is_in_range
        category_indices = [categories.index(name) for name in match_category(interaction.label, categories)]
        is_active[np.ix_(is_in_range, category_indices)] = True
    return is_annotated, is_active


def _score_model_slots(task: Recognition, pack: Pack, clip_index: int) -> NDArray[np.floating]:
    """Return (T, N) scores whose maximum is the predicted slot. A frame without a prediction has only -inf."""
    if task.spec.has_object_attention or not task.shape.gates_active_object:
        return task.score_object_slots(pack, clip_index)
    is_predicted = task.find_active_slots(pack, clip_index).indices[:, None] == np.arange(pack.columns.slots)
    return np.where(is_predicted, 0, -np.inf)


def score_localization(
    task: Recognition, cache_reader: CacheReader, pack: Pack, clip_indices: Indices, table: SegmentTable
) -> dict[str, float]:
    """Return the accuracy of the model and of three baselines, over annotated frames with two or more categories."""
    interactions_by_clip = _resolve_interactions(table, cache_reader)
    frame_accuracies = defaultdict(list)
    for clip_index in clip_indices:
        clip_id = pack.clips[clip_index]
        interactions = interactions_by_clip.get(clip_id)
        if not interactions:
            continue
        clip = read_clip(cache_reader.stage.get_output_path(clip_id))
        is_annotated, is_active = _build_ground_truth(clip, interactions, pack.columns.categories)
        scene = localization.InteractionScene.from_pack(pack, clip_index)
        slot_categories = pack.get_clip_field("categories", clip_index)
        has_multiple_categories = (scene.seen & (slot_categories != slot_categories[:, :1])).any(1)
        frame_indices = np.flatnonzero(is_annotated & has_multiple_categories)
        is_correct_slot = (np.take_along_axis(is_active, slot_categories.astype(int), 1) & scene.seen)[frame_indices]
        scores_by_metric = {
            "localization": _score_model_slots(task, pack, clip_index),
            "localization/near-and-moving": localization.score_near_and_moving(scene),
            "localization/nearest-edge": localization.score_nearest_edge(scene),
            "localization/random": scene.mask_empty_slots(np.zeros(scene.seen.shape)),
        }
        for metric_name, scores in scores_by_metric.items():
            # A tie scores the expected accuracy of a uniform choice among the best slots.
            is_best_slot = scores[frame_indices] == scores[frame_indices].max(1, keepdims=True)
            is_hit = is_best_slot & is_correct_slot & (scores[frame_indices] > -np.inf)
            frame_accuracies[metric_name].extend(is_hit.sum(1) / is_best_slot.sum(1))
    if not frame_accuracies["localization"]:
        log.warning("No test frame has both a row in %s and two or more visible categories.", table.path)
    return {name: 100 * float(np.mean(accuracies)) for name, accuracies in frame_accuracies.items() if accuracies}
