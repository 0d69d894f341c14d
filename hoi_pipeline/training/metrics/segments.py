"""Segmentation metrics: frame metrics, the edit score, and F1@k in its three variants."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hoi_pipeline.training.metrics.frames import compute_classification_metrics, compute_confusion_matrix

VARIANTS = ("ms-tcn", "assign", "pgcn")
IOU_THRESHOLDS = (10, 25, 50)
type Labels = NDArray[Any]
"""A class for each frame; -1 is unlabelled."""


class LabelRuns(NamedTuple):
    """Maximal runs of one label, with exclusive ends."""

    start: NDArray[np.int64]
    end: NDArray[np.int64]
    label: NDArray[Any]


def find_label_runs(labels: Labels, background: int = -1) -> LabelRuns:
    """Return the runs of `labels`, excluding unlabelled and `background` runs."""
    starts = np.flatnonzero(np.diff(labels, prepend=-2))
    ends = np.append(starts[1:], len(labels))[: len(starts)]
    run_labels = labels[starts]
    is_foreground = (run_labels != -1) & (run_labels != background)
    return LabelRuns(starts[is_foreground], ends[is_foreground], run_labels[is_foreground])


def compute_edit_score(truth: Labels, predicted: Labels) -> float:
    """Return 100 minus the normalised Levenshtein distance, in percent, between two sequences of segment labels."""
    column_indices = np.arange(len(predicted) + 1)
    costs = column_indices
    for row_index, label in enumerate(truth, 1):
        deletion_costs = costs[1:] + 1
        substitution_costs = np.where(predicted == label, costs[:-1], costs[:-1] + 1)
        costs = np.concatenate([[row_index], np.minimum(deletion_costs, substitution_costs)])
        costs = np.minimum.accumulate(costs - column_indices) + column_indices  # insertions
    return float(100 * (1 - costs[-1] / max(len(truth), len(predicted), 1)))


def _find_overlapping_runs(truth: LabelRuns, predicted: LabelRuns) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
    """Return the true index, predicted index and IoU of each overlapping pair of one class, in temporal order."""
    first_overlaps = np.searchsorted(predicted.end, truth.start, side="right")
    overlap_counts = np.searchsorted(predicted.start, truth.end) - first_overlaps
    pair_offsets = np.cumsum(overlap_counts) - overlap_counts
    true_indices = np.repeat(np.arange(len(first_overlaps)), overlap_counts)
    predicted_indices = first_overlaps[true_indices] + np.arange(len(true_indices)) - pair_offsets[true_indices]
    is_same_class = truth.label[true_indices] == predicted.label[predicted_indices]
    true_indices = true_indices[is_same_class]
    predicted_indices = predicted_indices[is_same_class]
    starts = np.array([truth.start[true_indices], predicted.start[predicted_indices]])
    ends = np.array([truth.end[true_indices], predicted.end[predicted_indices]])
    ious = (ends.min(0) - starts.max(0)) / (ends.max(0) - starts.min(0))
    return true_indices, predicted_indices, ious


def count_segment_matches(truth: Labels, predicted: Labels, variant: str, background: int = -1) -> NDArray[np.int64]:
    """Return true positives, false positives and false negatives, in one row for each of `IOU_THRESHOLDS`."""
    is_labelled = truth >= 0
    if variant == "ms-tcn":
        predicted = np.where(is_labelled, predicted, -1)
    else:
        truth = truth[is_labelled]
        predicted = predicted[is_labelled]
    if variant == "pgcn" and len(truth) > 1:
        truth = np.append(truth[:-1], truth[-2])
        predicted = np.append(predicted[:-1], predicted[-2])
    true_runs = find_label_runs(truth, background)
    predicted_runs = find_label_runs(predicted, background)
    true_indices, predicted_indices, ious = _find_overlapping_runs(true_runs, predicted_runs)
    if variant == "pgcn":
        # PGCN counts overlapping pairs, so a prediction without an overlap is not a false positive.
        prediction_count = len(true_indices)
    else:
        # Each prediction matches only the true run with the highest IoU, or the earliest on a tie.
        prediction_count = len(predicted_runs.start)
        order = np.lexsort((true_indices, -ious, predicted_indices))
        best_pairs = order[np.diff(predicted_indices[order], prepend=-1) > 0]
        true_indices = true_indices[best_pairs]
        ious = ious[best_pairs]
    match_counts = [len(np.unique(true_indices[ious >= threshold / 100])) for threshold in IOU_THRESHOLDS]
    return np.array([(count, prediction_count - count, len(true_runs.start) - count) for count in match_counts])


def compute_f1_at_k(pairs: Sequence[tuple[Labels, Labels]], variant: str, background: int = -1) -> dict[str, float]:
    """Return F1 at each IoU threshold. `assign` averages over the non-empty `pairs`; the others pool the counts."""
    counts = np.array([count_segment_matches(truth, predicted, variant, background) for truth, predicted in pairs])
    is_averaged = variant == "assign" and counts.any()
    counts = counts[counts.any((1, 2))] if is_averaged else counts.sum(0, keepdims=True)
    true_positives, false_positives, false_negatives = np.moveaxis(counts, -1, 0)
    scores = (200 * true_positives / np.maximum(2 * true_positives + false_positives + false_negatives, 1)).mean(0)
    return {f"f1@{threshold}": float(score) for threshold, score in zip(IOU_THRESHOLDS, scores, strict=True)}


def _compute_mean_edit_score(pairs: Sequence[tuple[Labels, Labels]], background: int) -> float:
    scores = []
    for truth, predicted in pairs:
        true_sequence = find_label_runs(truth, background).label
        predicted_sequence = find_label_runs(np.where(truth < 0, -1, predicted), background).label
        # A label track that is all background, and predicted as such, has no sequence to score.
        if len(true_sequence) or len(predicted_sequence):
            scores.append(compute_edit_score(true_sequence, predicted_sequence))
    return float(np.mean(scores or [100]))


def compute_segmentation_metrics(
    pairs: Sequence[tuple[Labels, Labels]],
    class_count: int,
    *,
    variant: str = "ms-tcn",
    background: int = -1,
    everything: bool = False,
) -> dict[str, float]:
    """Score the (truth, prediction) `pairs`, one for each clip and label track.

    If `everything` is true, add the other F1@k variants and the means over clips.
    """
    pairs = [(truth, predicted) for truth, predicted in pairs if (truth >= 0).any()]
    confusion_matrices = [compute_confusion_matrix(truth, predicted, class_count) for truth, predicted in pairs]
    metrics = compute_classification_metrics(np.sum(confusion_matrices, 0))
    metrics["edit"] = _compute_mean_edit_score(pairs, background)
    metrics |= compute_f1_at_k(pairs, variant, background)
    if not everything:
        return metrics
    for other_variant in VARIANTS:
        if other_variant != variant:
            scores = compute_f1_at_k(pairs, other_variant, background)
            metrics |= {f"{name}/{other_variant}": score for name, score in scores.items()}
    metrics_by_clip = [compute_classification_metrics(matrix) for matrix in confusion_matrices]
    for name in ("accuracy", "macro_recall"):
        metrics[f"{name}_by_clip"] = float(np.mean([clip_metrics[name] for clip_metrics in metrics_by_clip]))
    return metrics
