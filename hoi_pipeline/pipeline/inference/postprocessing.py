"""Decodes a model's output for one clip into labels, segments and active objects."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from hoi_pipeline.data.dataset import DEFAULT_LABEL_TRACK
from hoi_pipeline.features.storage import CachedClip
from hoi_pipeline.pipeline.inference.results import (
    ActiveObject,
    ClassProbability,
    FrameSpan,
    ModelOutput,
    PredictedSegment,
)
from hoi_pipeline.training.data.pack import Pack
from hoi_pipeline.training.metrics.segments import find_label_runs
from hoi_pipeline.training.runs.records import FoldResult
from hoi_pipeline.training.tasks.active_objects import select_slots_by_rule
from hoi_pipeline.training.tasks.base import Task
from hoi_pipeline.training.tasks.recognition import Recognition
from hoi_pipeline.training.tasks.segmentation import Segmentation
from hoi_pipeline.training.tasks.timeline import RejectionRule, predict_timeline

_TIMELINE_DURATION_RATIO = 1.5
"""A recording this many times longer than the longest training clip also gets a timeline."""
_CLIP_INDICES = np.array([0])
"""Selects the only clip of a pack."""


@dataclasses.dataclass(frozen=True, slots=True)
class SampleBoundaries:
    """The frame index and the time at which each of a clip's T samples starts, and at which the last one ends."""

    frames: NDArray[Any]
    times: NDArray[Any]

    @classmethod
    def from_clip(cls, clip: CachedClip) -> Self:
        last_sample_duration = np.diff(clip.times[-2:]).sum()
        frame_indices = np.maximum.accumulate(clip.frames.clip(0))
        return cls(
            frames=np.append(frame_indices, frame_indices[-1] + 1),
            times=np.append(clip.times, clip.times[-1] + last_sample_duration),
        )

    def get_span(self, start: int, end: int) -> FrameSpan:
        """Return the span of the samples from `start` to the exclusive `end`."""
        return FrameSpan(
            start_frame=int(self.frames[start]),
            end_frame=int(self.frames[end]),
            start_time=round(float(self.times[start]), 6),
            end_time=round(float(self.times[end]), 6),
        )


def _build_segments(
    clip: CachedClip, labels: NDArray[Any], probabilities: NDArray[Any], classes: Sequence[str], label_track: str
) -> list[PredictedSegment]:
    """Convert (T,) `labels` and (T, classes) `probabilities` to segments."""
    boundaries = SampleBoundaries.from_clip(clip)
    return [
        PredictedSegment(
            **dataclasses.asdict(boundaries.get_span(start, end)),
            label=classes[class_index],
            label_track=label_track,
            probability=float(probabilities[start:end, class_index].mean()),
        )
        for start, end, class_index in zip(*find_label_runs(labels), strict=True)
    ]


def find_active_objects(task: Task, pack: Pack, clip: CachedClip) -> list[ActiveObject | None]:
    """Return the object in use in each sample of `pack`, which holds only `clip`."""
    pixel_boxes = (pack.get_clip_field("boxes", 0).astype(float) * np.tile(clip.size or (1, 1), 2)).round(1)
    categories = pack.get_clip_field("categories", 0)
    object_track_ids = pack.get_clip_field("tracks", 0)
    if isinstance(task, Recognition):
        active_slots = task.find_active_slots(pack, 0)
    else:
        active_slots = select_slots_by_rule(pack, 0, is_gated=True)
    active_objects: list[ActiveObject | None] = []
    for frame_index, slot_index in enumerate(active_slots.indices):
        if slot_index < 0:
            active_objects.append(None)
            continue
        index = (frame_index, slot_index)
        active_object = ActiveObject(
            category=pack.columns.categories[categories[index]],
            box=pixel_boxes[index].tolist(),
            object_track_id=int(object_track_ids[index]),
            confidence=round(float(active_slots.confidences[frame_index]), 4),
        )
        active_objects.append(active_object)
    return active_objects


def _segment_clip(task: Segmentation, pack: Pack, clip: CachedClip, is_present: NDArray[np.bool_]) -> ModelOutput:
    probabilities = task.predict_probabilities(pack, 0)
    labels = task.decode_labels(probabilities, task.compute_rate_ratios(pack, _CLIP_INDICES)[0])
    is_action = (labels != task.gap_class_index) & is_present[:, None] & task.has_input(pack, 0)
    labels = np.where(is_action, labels, -1)
    segments = []
    for index, label_track in enumerate(task.shape.columns.tracks):
        segments += _build_segments(clip, labels[:, index], probabilities[:, index], task.shape.classes, label_track)
    return ModelOutput(segments=segments)


def predict_clip(
    task: Task,
    fold_result: FoldResult,
    pack: Pack,
    clip: CachedClip,
    *,
    top_count: int,
    timeline: bool | None,
    is_present: NDArray[np.bool_] | None = None,
) -> ModelOutput:
    """Apply `task` to `pack`, which holds only `clip`. If `timeline` is None, the clip's duration decides it.

    Samples in which `is_present` is false belong to no segment.
    """
    if is_present is None:
        is_present = np.ones(len(clip.times), bool)
    if isinstance(task, Segmentation):
        return _segment_clip(task, pack, clip, is_present)
    assert isinstance(task, Recognition)
    classes = task.shape.classes
    (probabilities,) = task.predict(pack, _CLIP_INDICES)
    ranking = np.argsort(-probabilities, kind="stable")
    median_seconds, max_seconds = fold_result.clip_seconds
    if timeline is None:
        timeline = bool(np.ptp(clip.times) > _TIMELINE_DURATION_RATIO * max_seconds)
    segments = None
    if timeline:
        rejection_rule = None if fold_result.rejection is None else RejectionRule.parse(fold_result.rejection)
        frame_labels, frame_probabilities = predict_timeline(task, pack, median_seconds, rejection_rule)
        frame_labels = np.where(is_present, frame_labels, -1)
        segments = _build_segments(clip, frame_labels, frame_probabilities, classes, DEFAULT_LABEL_TRACK)
    return ModelOutput(
        label=classes[ranking[0]],
        top_classes=[ClassProbability(classes[index], float(probabilities[index])) for index in ranking[:top_count]],
        segments=segments,
        active_objects=find_active_objects(task, pack, clip) if task.settings.objects else None,
    )
