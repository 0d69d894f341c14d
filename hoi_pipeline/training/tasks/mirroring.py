"""Decides from the training data whether horizontal flips preserve the labels.

A kernel ridge classifier on coarse descriptors is cross-validated with and without mirrored training samples.
Class names play no part, because no naming convention identifies the classes that differ only by side.
"""

from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from hoi_pipeline.training.data.schema import ModelShape
from hoi_pipeline.training.metrics.segments import find_label_runs
from hoi_pipeline.training.models.batch import ClipBatch
from hoi_pipeline.training.models.compact.body import BodyFrame, RandomMirror
from hoi_pipeline.training.models.layers.geometry import compute_masked_mean
from hoi_pipeline.training.models.registry.common import build_topology
from hoi_pipeline.training.tasks.base import Examples, Indices

_FRAME_COUNT = 8
_FOLD_COUNT = 5
_MAX_SAMPLE_COUNT = 800
_MIN_SAMPLES_PER_CLASS = 8
_RIDGE_PENALTY = 0.1
_MIN_SWAP_RATE = 0.4
"""The fraction of each of two classes that a flip must turn into the other."""
_MIN_RECALL_DROP = 0.2
_MIN_STANDARD_ERRORS = 2.5


class _LabelledRanges(NamedTuple):
    """Frame ranges with one label each; every field has shape (S,)."""

    sample_index: Indices
    start: Indices
    end: Indices
    label: Indices


class _HeldOutPredictions(NamedTuple):
    """Predicted classes (S,).

    Attributes:
        baseline: of the original samples, after training on original samples.
        flipped: of the mirrored samples, after training on original samples.
        augmented: of the original samples, after training on both.
    """

    baseline: Indices
    flipped: Indices
    augmented: Indices


def are_clip_labels_mirror_invariant(examples: Examples, train_indices: Indices, shape: ModelShape) -> bool:
    """Return whether a horizontal flip preserves the class of every training clip."""
    samples = _LabelledRanges(
        train_indices,
        np.zeros_like(train_indices),
        examples.pack.lengths[train_indices],
        examples.labels[train_indices],
    )
    return _is_mirror_invariant(examples, samples, shape)


def are_frame_labels_mirror_invariant(examples: Examples, train_indices: Indices, shape: ModelShape) -> bool:
    """Return whether a horizontal flip preserves the class of every training segment, on every label track."""
    for label_track in range(len(shape.columns.tracks)):
        rows = []
        for sample_index in train_indices:
            runs = find_label_runs(examples.pack.get_clip_field("labels", sample_index)[:, label_track])
            rows += [(sample_index, *segment) for segment in zip(*runs, strict=True)]
        if rows and not _is_mirror_invariant(examples, _LabelledRanges(*np.array(rows, np.int64).T), shape):
            return False
    return True


def _is_mirror_invariant(examples: Examples, samples: _LabelledRanges, shape: ModelShape) -> bool:
    samples = _subsample_classes(samples)
    _, labels, class_sizes = np.unique(samples.label, return_inverse=True, return_counts=True)
    if len(class_sizes) < 2:
        return True
    if np.median(class_sizes) < 2:
        # Nothing can be cross-validated. A missed augmentation costs far less than a wrong one.
        return False
    positions = (np.arange(_FRAME_COUNT) + 0.5) / _FRAME_COUNT
    frames = samples.start[:, None] + (positions * (samples.end - samples.start)[:, None]).astype(int)
    batch = examples.pack.gather_batch(samples.sample_index, frames, np.arange(shape.people), objects=True)
    mirrored_batch = RandomMirror(build_topology(shape)).reflect(batch)
    combined_batch = ClipBatch(*(torch.cat(pair) for pair in zip(batch, mirrored_batch, strict=True)))
    kernel = _compute_kernel(_compute_descriptors(combined_batch, shape))
    fold_indices = _assign_folds(labels, examples.group_indices[samples.sample_index])
    predictions = _cross_validate(kernel, labels, fold_indices)
    return not (_has_swapped_classes(labels, predictions) or _has_recall_drop(labels, predictions))


def _subsample_classes(samples: _LabelledRanges) -> _LabelledRanges:
    """Keep evenly spaced samples of each class, which bounds the size of the kernel matrix."""
    classes = np.unique(samples.label)
    max_count = max(_MAX_SAMPLE_COUNT // len(classes), _MIN_SAMPLES_PER_CLASS)
    selected_indices = []
    for label in classes:
        indices = np.flatnonzero(samples.label == label)
        selected_indices.append(indices[np.linspace(0, len(indices) - 1, min(len(indices), max_count)).astype(int)])
    rows = np.concatenate(selected_indices)
    return _LabelledRanges(*(column[rows] for column in samples))


def _compute_descriptors(batch: ClipBatch, shape: ModelShape) -> list[Tensor]:
    """Return posture, change of posture, trajectory and object positions, each with a leading batch axis."""
    joints, _ = BodyFrame(build_topology(shape)).eval()(batch)
    valid = batch.valid[..., None]
    trajectory = compute_masked_mean(joints, valid, 3)
    posture = (joints - trajectory) * valid
    posture_change = (posture - compute_masked_mean(posture, valid, 1)) * valid
    box_centers = (batch.boxes[..., :2] + batch.boxes[..., 2:]) / 2 - 0.5
    object_positions = compute_masked_mean(box_centers, (batch.scores * batch.seen)[..., None], 2)
    return [posture, posture_change, trajectory, object_positions]


def _compute_kernel(descriptors: list[Tensor]) -> Tensor:
    """Sum one Gaussian kernel for each descriptor, with its median squared distance as the bandwidth."""
    kernels = []
    for descriptor in descriptors:
        vectors = descriptor.flatten(1).double()
        squared_distances = torch.cdist(vectors, vectors).square()
        kernels.append((-squared_distances / squared_distances.median().clamp(min=1e-6)).exp())
    return torch.stack(kernels).sum(0)


def _assign_folds(labels: Indices, sample_groups: Indices) -> Indices:
    """Stratify by class, and keep each group in one fold if there are enough groups."""
    _, first_indices, group_indices = np.unique(sample_groups, return_index=True, return_inverse=True)
    if len(first_indices) < _FOLD_COUNT:
        return np.arange(len(labels)) % _FOLD_COUNT
    group_ranks = np.argsort(np.argsort(labels[first_indices], kind="stable"))
    return group_ranks[group_indices] % _FOLD_COUNT


def _cross_validate(kernel: Tensor, labels: Indices, fold_indices: Indices) -> _HeldOutPredictions:
    """`kernel` has shape (2S, 2S): the S original samples, then their mirror images."""
    sample_count = len(labels)
    targets = torch.nn.functional.one_hot(torch.from_numpy(np.tile(labels, 2))).double()

    def predict_classes(train_indices: Indices, test_indices: Indices) -> NDArray[np.int64]:
        gram_matrix = kernel[train_indices][:, train_indices] + _RIDGE_PENALTY * torch.eye(len(train_indices))
        return (
            (kernel[test_indices][:, train_indices] @ torch.linalg.solve(gram_matrix, targets[train_indices]))
            .argmax(1)
            .numpy()
        )

    predictions = _HeldOutPredictions(*np.zeros((3, sample_count), np.int64))
    for fold in np.unique(fold_indices):
        train_indices = np.flatnonzero(fold_indices != fold)
        test_indices = np.flatnonzero(fold_indices == fold)
        predictions.baseline[test_indices] = predict_classes(train_indices, test_indices)
        predictions.flipped[test_indices] = predict_classes(train_indices, test_indices + sample_count)
        predictions.augmented[test_indices] = predict_classes(
            np.concatenate([train_indices, train_indices + sample_count]), test_indices
        )
    return predictions


def _compute_extra_confusion_rates(labels: Indices, predicted: Indices, baseline: Indices) -> NDArray[np.float64]:
    """Return (C, C) fractions of the row's class that `predicted`, beyond `baseline`, assigns to the column's."""
    class_sizes = np.bincount(labels)
    counts = np.zeros((len(class_sizes), len(class_sizes)))
    np.add.at(counts, (labels, predicted), 1)
    np.add.at(counts, (labels, baseline), -1)
    np.fill_diagonal(counts, 0)
    return counts / class_sizes[:, None]


def _has_swapped_classes(labels: Indices, predictions: _HeldOutPredictions) -> bool:
    """Return whether a flip turns two classes into each other. This needs only a few samples of each.

    With enough samples, the augmentation must also confuse the two; otherwise something besides side separates them.
    """
    swap_rates = _compute_extra_confusion_rates(labels, predictions.flipped, predictions.baseline)
    is_swapped = np.minimum(swap_rates, swap_rates.T) >= _MIN_SWAP_RATE
    confusion_rates = _compute_extra_confusion_rates(labels, predictions.augmented, predictions.baseline)
    is_confused = (confusion_rates + confusion_rates.T) / 2 >= _MIN_RECALL_DROP
    is_small = np.bincount(labels) < _MIN_SAMPLES_PER_CLASS
    return bool((is_swapped & (is_confused | is_small | is_small[:, None])).any())


def _has_recall_drop(labels: Indices, predictions: _HeldOutPredictions) -> bool:
    """Return whether the augmentation significantly lowers the recall of a class, by McNemar's test."""
    is_baseline_correct = predictions.baseline == labels
    is_augmented_correct = predictions.augmented == labels
    regression_counts = np.bincount(labels, is_baseline_correct & ~is_augmented_correct)
    improvement_counts = np.bincount(labels, ~is_baseline_correct & is_augmented_correct)
    net_regression_counts = regression_counts - improvement_counts
    discordant_counts = regression_counts + improvement_counts
    is_large = net_regression_counts >= _MIN_RECALL_DROP * np.bincount(labels)
    is_significant = net_regression_counts > _MIN_STANDARD_ERRORS * np.sqrt(discordant_counts)
    return bool((is_large & is_significant).any())
