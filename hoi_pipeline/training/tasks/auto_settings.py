"""Derives the settings that are `auto` from the training samples."""

import math

import numpy as np

from hoi_pipeline.configs.training import LARGE_DATASET_CLIPS, RecognitionSettings, SegmentationSettings
from hoi_pipeline.errors import InputError
from hoi_pipeline.training.data.schema import ModelShape
from hoi_pipeline.training.metrics.segments import find_label_runs
from hoi_pipeline.training.models.registry.spec import choose_ensemble_size
from hoi_pipeline.training.tasks.background import get_gap_class_index
from hoi_pipeline.training.tasks.base import Examples, Indices
from hoi_pipeline.training.tasks.mirroring import are_clip_labels_mirror_invariant, are_frame_labels_mirror_invariant

_NOISY_BOX_STEP_FACTOR = 2
"""A segmenter needs more steps to learn from a detector's boxes than from annotated ones."""


def _may_mirror(settings: RecognitionSettings | SegmentationSettings) -> bool:
    """Mirroring applies to joints and boxes, not to appearance."""
    return settings.mirror and (settings.skeleton or settings.objects)


def resolve_recognition_settings(
    settings: RecognitionSettings, examples: Examples, train_indices: Indices, shape: ModelShape
) -> RecognitionSettings:
    train_count = len(train_indices)
    is_large_dataset = train_count >= LARGE_DATASET_CLIPS
    median_length = np.median(examples.pack.lengths[train_indices])
    max_frame_count = 32 if is_large_dataset else 20
    # Small datasets need more epochs, and large ones more steps.
    epoch_count = np.clip(100 * (1000 / train_count) ** 0.6, 25, 200)
    # Mirroring improved validation accuracy for 2D skeletons, and not for 3D ones.
    may_mirror = _may_mirror(settings) and shape.columns.dims == 2
    mirror = may_mirror and are_clip_labels_mirror_invariant(examples, train_indices, shape)
    return settings.with_values(mirror=mirror).with_auto_values(
        frames=int(np.clip(4 * round(median_length**0.5 / 2), 12, max_frame_count)),
        batch_size=int(np.clip(2 ** round(math.log2(train_count) / 2), 16, 128)),
        epochs=math.ceil(settings.effort * epoch_count),
        width=256 if is_large_dataset else 96,
        members=choose_ensemble_size(settings, train_count),
    )


def resolve_segmentation_settings(
    settings: SegmentationSettings, examples: Examples, train_indices: Indices, shape: ModelShape
) -> SegmentationSettings:
    gap_class_index = get_gap_class_index(settings, shape.classes)
    label_runs = [
        find_label_runs(labels, gap_class_index)
        for sample_index in train_indices
        for labels in examples.pack.get_clip_field("labels", sample_index).T
    ]
    segment_lengths = np.concatenate([runs.end - runs.start for runs in label_runs])
    if not len(segment_lengths):
        raise InputError("The training clips have only background. Label more clips, or choose another --fold.")
    clip_lengths = examples.pack.lengths[train_indices]
    # Short segments still span several sampled frames.
    max_stride = max(shape.fps / 7, 1)
    stride = settings.stride or int(np.clip(np.quantile(segment_lengths, 0.25) / 6, 1, max_stride))
    window = settings.window or int(min(96 * stride, max(np.median(clip_lengths), 8)))
    hop = settings.hop or window
    batch_size = settings.batch_size or 8
    window_count = np.ceil(clip_lengths / hop).sum()
    steps_per_epoch = max(round(window_count / batch_size), 1)
    step_count = settings.effort * 1600 * (max(len(segment_lengths), 60) / 900) ** 0.5
    if shape.columns.filter_objects:
        step_count *= _NOISY_BOX_STEP_FACTOR
    mirror = _may_mirror(settings) and are_frame_labels_mirror_invariant(examples, train_indices, shape)
    return settings.with_values(mirror=mirror).with_auto_values(
        stride=stride,
        window=window,
        hop=hop,
        batch_size=batch_size,
        epochs=math.ceil(step_count / steps_per_epoch),
        width=64,
        members=3,
    )
