"""Viterbi decoding of frame probabilities, with transition scores estimated from the training labels."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hoi_pipeline.training.metrics.segments import find_label_runs

MIN_PROBABILITY = 1e-9
"""Lower bound on a probability before its logarithm is taken."""
_PSEUDO_COUNT = 0.5


def estimate_transition_scores(label_sequences: Iterable[NDArray[Any]], class_count: int) -> NDArray[np.float32]:
    """Return the (from, to) score of each label change, which is negative. The diagonal is 0.

    Adjacent frames are strongly correlated, so the scores scale with the lower quartile of the segment lengths.
    """
    counts = np.full((class_count, class_count), _PSEUDO_COUNT)
    segment_lengths: list[int] = []
    for labels in label_sequences:
        runs = find_label_runs(labels)
        np.add.at(counts, (runs.label[:-1], runs.label[1:]), 1)
        segment_lengths.extend(runs.end - runs.start)
    np.fill_diagonal(counts, 0)
    probabilities = counts / np.maximum(counts.sum(1, keepdims=True), 1e-9)
    log_probabilities = np.log(np.maximum(probabilities, MIN_PROBABILITY))
    scores = np.quantile(segment_lengths or [0], 0.25) * (0.07 * log_probabilities - 0.14)
    np.fill_diagonal(scores, 0)
    return scores.astype(np.float32)


def decode_viterbi(probabilities: NDArray[Any], transitions: NDArray[Any]) -> NDArray[np.int16]:
    """Return the highest-scoring labels (T,) for `probabilities` (T, classes)."""
    scores = np.log(np.maximum(probabilities, MIN_PROBABILITY), dtype=np.float64)
    incoming_scores = transitions.T.astype(np.float64)
    for frame in range(1, len(scores)):
        scores[frame] += (incoming_scores + scores[frame - 1]).max(1)
    labels = np.empty(len(scores), np.int16)
    labels[-1] = scores[-1].argmax()
    for frame in range(len(scores) - 1, 0, -1):
        labels[frame - 1] = (incoming_scores[labels[frame]] + scores[frame - 1]).argmax()
    return labels
