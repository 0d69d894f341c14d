"""The paired bootstrap interval of the difference in accuracy between two sets of runs."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hoi_pipeline.pipeline.reporting.results import ClipPrediction

_RESAMPLE_COUNT = 2000
_BEFORE, _AFTER, _SUPPORT = range(3)
"""The columns of a count table: correct predictions of each side, and labelled samples or frames."""


class AccuracyDifference(NamedTuple):
    """The accuracy in percent before and after a change, and the bounds of the 95% interval of the gain."""

    name: str
    support: int
    before: float
    after: float
    lower_bound: float
    upper_bound: float

    @property
    def gain(self) -> float:
        return self.after - self.before

    def to_json(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "items": self.support,
            "before": self.before,
            "after": self.after,
            "low": self.lower_bound,
            "high": self.upper_bound,
        }


def compute_paired_differences(
    before: Sequence[Sequence[ClipPrediction]], after: Sequence[Sequence[ClipPrediction]], classes: Sequence[str]
) -> list[AccuracyDifference]:
    """Return the difference in overall accuracy, followed by that in recall for each class that has test samples.

    `before` and `after` hold each run's predictions of the same test samples; each side is averaged over its runs.
    The resampling unit is the recording, which is drawn together with its results from both sides.
    """
    class_counts = _count_by_recording(before, after, len(classes))
    counts_by_name: list[tuple[str, NDArray[Any]]] = [("all actions", class_counts.sum(2))]
    counts_by_name += [(name, class_counts[:, :, index]) for index, name in enumerate(classes)]
    generator = np.random.default_rng(0)
    differences = []
    for name, all_counts in counts_by_name:
        has_support: NDArray[np.bool_] = all_counts[:, _SUPPORT] > 0
        counts: NDArray[Any] = all_counts[has_support]
        if not len(counts):
            continue
        correct_before, correct_after, support = counts.sum(0).tolist()
        gain = 100 * (correct_after - correct_before) / support
        lower_bound, upper_bound = _bootstrap_interval(counts, generator)
        difference = AccuracyDifference(
            name=name,
            support=round(support),
            before=100 * correct_before / support,
            after=100 * correct_after / support,
            lower_bound=min(lower_bound, gain),
            upper_bound=max(upper_bound, gain),
        )
        differences.append(difference)
    return differences


def _count_by_recording(
    before: Sequence[Sequence[ClipPrediction]], after: Sequence[Sequence[ClipPrediction]], class_count: int
) -> NDArray[Any]:
    """Return the (recordings, 3, classes) count table."""
    counts_by_clip: dict[str, NDArray[Any]] = defaultdict(lambda: np.zeros((3, class_count)))
    run_count = len(before) + len(after)
    for column, runs in ((_BEFORE, before), (_AFTER, after)):
        for predictions in runs:
            for prediction in predictions:
                is_labelled: NDArray[Any] = prediction.true_labels >= 0
                true_labels: NDArray[Any] = prediction.true_labels[is_labelled]
                predicted_labels: NDArray[Any] = prediction.predicted_labels[is_labelled]
                is_correct: NDArray[np.bool_] = true_labels == predicted_labels
                correct_labels: NDArray[Any] = true_labels[is_correct]
                correct_counts: NDArray[Any] = np.bincount(correct_labels, minlength=class_count)
                label_counts: NDArray[Any] = np.bincount(true_labels, minlength=class_count)
                counts = counts_by_clip[prediction.sample.clip_id]
                counts[column] += correct_counts / len(runs)
                counts[_SUPPORT] += label_counts / run_count
    return np.array(list(counts_by_clip.values()))


def _bootstrap_interval(counts: NDArray[Any], generator: np.random.Generator) -> tuple[float, float]:
    """Return the 95% percentile interval of the gain, in points, by resampling the rows of `counts` (recordings, 3)."""
    # Two pseudo-observations, one gain and one loss, keep the interval from collapsing when a few recordings agree.
    pseudo_count = float(np.median(counts[:, _SUPPORT])) / 2
    pseudo_rows: NDArray[Any] = np.array([[0, pseudo_count, pseudo_count], [pseudo_count, 0, pseudo_count]])
    rows: NDArray[Any] = np.concatenate([counts, pseudo_rows])
    unique_rows: NDArray[Any]
    row_frequencies: NDArray[Any]
    unique_rows, row_frequencies = np.unique(rows, axis=0, return_counts=True)
    resample_weights: NDArray[Any] = generator.multinomial(len(rows), row_frequencies / len(rows), _RESAMPLE_COUNT)
    totals: NDArray[Any] = resample_weights @ unique_rows
    correct_differences: NDArray[Any] = totals[:, _AFTER] - totals[:, _BEFORE]
    gains: NDArray[Any] = 100 * correct_differences / totals[:, _SUPPORT]
    lower_bound, upper_bound = np.percentile(gains, [2.5, 97.5]).tolist()
    return lower_bound, upper_bound
