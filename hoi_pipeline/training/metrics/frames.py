"""Classification metrics over clips or frames."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray


def compute_confusion_matrix(truth: NDArray[Any], predicted: NDArray[Any], class_count: int) -> NDArray[np.int64]:
    """Return counts with the true class in rows. A true -1 is ignored; a predicted -1 is in an extra last column."""
    is_labelled = truth >= 0
    column_count = class_count + 1
    cell_indices = truth[is_labelled].astype(np.int64) * column_count + predicted[is_labelled] % column_count
    return np.bincount(cell_indices, minlength=class_count * column_count).reshape(class_count, column_count)


def compute_class_metrics(confusion_matrix: NDArray[Any]) -> dict[str, NDArray[Any]]:
    """Return each metric as an array with one value per class."""
    true_positives = confusion_matrix.diagonal()
    support = confusion_matrix.sum(1)
    predicted_counts = confusion_matrix.sum(0)[:-1]
    return {
        "support": support,
        "predicted": predicted_counts,
        "recall": 100 * true_positives / np.maximum(support, 1),
        "precision": 100 * true_positives / np.maximum(predicted_counts, 1),
        "f1": 200 * true_positives / np.maximum(support + predicted_counts, 1),
    }


def compute_classification_metrics(confusion_matrix: NDArray[Any]) -> dict[str, float]:
    """Return overall metrics. Macro averages cover the classes in the truth or the predictions, as in scikit-learn."""
    class_metrics = compute_class_metrics(confusion_matrix)
    is_present = class_metrics["support"] + class_metrics["predicted"] > 0
    present_class_count = max(is_present.sum(), 1)
    sample_count = max(confusion_matrix.sum(), 1)
    correct_count = confusion_matrix.trace()
    return {
        "accuracy": float(100 * correct_count / sample_count),
        "macro_recall": float(class_metrics["recall"][is_present].sum() / present_class_count),
        "f1_macro": float(class_metrics["f1"][is_present].sum() / present_class_count),
        "f1_micro": float(200 * correct_count / (sample_count + class_metrics["predicted"].sum())),
        "f1_weighted": float(class_metrics["f1"] @ class_metrics["support"] / sample_count),
    }


def compute_cohens_kappa(confusion_matrices: Iterable[NDArray[Any]]) -> float | None:
    """Return Cohen's kappa, from -1 to 1, or None if the chance agreement is 1.

    `confusion_matrices` has one matrix per label track. Chance agreement is computed within each, because pooling
    tracks that have different classes would underestimate it.
    """
    observed_disagreement = 0.0
    expected_disagreement = 0.0
    for matrix in confusion_matrices:
        sample_count = int(matrix.sum())
        predicted_fractions: NDArray[np.float64] = matrix.sum(0)[:-1] / max(sample_count, 1)
        observed_disagreement += sample_count - int(matrix.trace())
        expected_disagreement += sample_count - float(matrix.sum(1) @ predicted_fractions)
    return 1 - observed_disagreement / expected_disagreement if expected_disagreement else None
