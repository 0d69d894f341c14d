"""A run's stored test predictions, and the statistics computed from them."""

import dataclasses
import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from hoi_pipeline.training.metrics.frames import compute_confusion_matrix
from hoi_pipeline.training.runs.records import (
    INPUT_NAMES,
    EvaluationSample,
    FoldPredictions,
    FoldResult,
    Metrics,
    RunMetadata,
    list_input_names,
    summarize_metrics,
)
from hoi_pipeline.training.runs.storage import Run


class ClipPrediction(NamedTuple):
    """One test sample of one fold. The labels are (T, H) class indices; in recognition, T and H are 1.

    `true_labels` is -1 in unlabelled frames, and `predicted_labels` is -1 for a clip without a person.
    """

    fold: int
    sample: EvaluationSample
    true_labels: NDArray[Any]
    predicted_labels: NDArray[Any]
    confidence: float = 0

    @property
    def error_mask(self) -> NDArray[np.bool_]:
        return (self.true_labels >= 0) & (self.true_labels != self.predicted_labels)

    @property
    def error_rate(self) -> float:
        return float(self.error_mask.mean())


@dataclass(frozen=True, eq=False)
class RunResults:
    """The results and predictions of a run's finished folds, by fold number."""

    run: Run
    folds: dict[int, FoldResult]
    fold_predictions: dict[int, FoldPredictions]

    @classmethod
    def load(cls, run: Run) -> Self:
        folds = {fold: run.read_fold_result(fold) for fold in run.require_finished_folds()}
        return cls(run, folds, {fold: run.read_fold_predictions(fold) for fold in folds})

    @property
    def name(self) -> str:
        return self.run.directory.resolve().name

    @property
    def metadata(self) -> RunMetadata:
        return self.run.metadata

    @property
    def classes(self) -> list[str]:
        return self.metadata.classes

    @property
    def input_names(self) -> list[str]:
        """The inputs that at least one finished fold uses."""
        used_names = {name for result in self.folds.values() for name in list_input_names(result.settings)}
        return [name for name in INPUT_NAMES if name in used_names]

    def has_ablated_labels(self, input_name: str) -> bool:
        return all(input_name in predictions.ablated_labels for predictions in self.fold_predictions.values())

    def select_ablated_labels(self, input_name: str) -> Self:
        """Return a copy whose predicted labels are those stored without `input_name`. `folds` is not rescored."""
        fold_predictions = {
            fold: FoldPredictions(
                samples=predictions.samples,
                true_labels=predictions.true_labels,
                predicted_labels=predictions.ablated_labels[input_name],
                frame_counts=predictions.frame_counts,
            )
            for fold, predictions in self.fold_predictions.items()
        }
        return dataclasses.replace(self, fold_predictions=fold_predictions)

    def summarize_folds(self, folds: Sequence[int]) -> tuple[Metrics, Metrics]:
        """Return each metric's mean and standard deviation over `folds`."""
        return summarize_metrics([self.folds[fold].metrics for fold in folds])

    @functools.cached_property
    def clip_predictions(self) -> list[ClipPrediction]:
        return [
            prediction
            for fold, predictions in self.fold_predictions.items()
            for prediction in _split_predictions(fold, predictions)
        ]

    @functools.cached_property
    def confusion_matrix(self) -> NDArray[np.int64]:
        """(C, C + 1) counts. The last column counts the samples that have no prediction."""
        folds = self.fold_predictions.values()
        true_labels = np.concatenate([predictions.true_labels.ravel() for predictions in folds])
        predicted_labels = np.concatenate([predictions.predicted_labels.ravel() for predictions in folds])
        return compute_confusion_matrix(true_labels, predicted_labels, len(self.classes))

    def compute_active_object_fractions(self) -> NDArray[np.float64] | None:
        """Return (classes, categories): the fraction of each true class's frames in which a category is active."""
        folds = self.fold_predictions.values()
        fractions = [fold.active_object_fractions for fold in folds if fold.active_object_fractions is not None]
        if len(fractions) < len(folds):
            return None
        true_labels: NDArray[Any] = np.concatenate([fold.true_labels for fold in folds])
        has_prediction: NDArray[Any] = np.concatenate([fold.predicted_labels for fold in folds]) >= 0
        class_membership: NDArray[Any] = np.eye(len(self.classes))[true_labels]
        class_membership[~has_prediction] = 0
        sample_counts: NDArray[Any] = np.maximum(class_membership.sum(0), 1)
        return class_membership.T @ np.concatenate(fractions) / sample_counts[:, None]


def _split_predictions(fold: int, predictions: FoldPredictions) -> list[ClipPrediction]:
    sample_count = len(predictions.samples)
    frame_counts = np.ones(sample_count, int) if predictions.frame_counts is None else predictions.frame_counts
    end_frames: NDArray[Any] = np.cumsum(frame_counts)
    true_labels = np.split(predictions.true_labels.reshape(end_frames[-1], -1), end_frames[:-1])
    predicted_labels = np.split(predictions.predicted_labels.reshape(end_frames[-1], -1), end_frames[:-1])
    confidences = np.zeros(sample_count) if predictions.probabilities is None else predictions.probabilities.max(1)
    return [
        ClipPrediction(fold, sample, true_labels[index], predicted_labels[index], float(confidences[index]))
        for index, sample in enumerate(predictions.samples)
    ]
