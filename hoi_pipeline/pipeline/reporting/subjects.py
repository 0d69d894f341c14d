"""A run's test metrics for each subject."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from hoi_pipeline.errors import InputError
from hoi_pipeline.pipeline.reporting.results import ClipPrediction, RunResults
from hoi_pipeline.pipeline.stages.cache import CacheStage
from hoi_pipeline.pipeline.workspace.manifest import Manifest
from hoi_pipeline.pipeline.workspace.runs import open_run_workspace
from hoi_pipeline.pipeline.workspace.workspace import PathLike
from hoi_pipeline.training.metrics import format_metric_name
from hoi_pipeline.training.metrics.frames import compute_classification_metrics, compute_confusion_matrix
from hoi_pipeline.training.metrics.segments import compute_segmentation_metrics

_UNKNOWN_SUBJECT = "(unknown)"
_METRIC_NAMES = ("accuracy", "f1_macro", "edit", "f1@10", "f1@25", "f1@50")


def read_clip_subjects(results: RunResults, work: PathLike | None) -> dict[str, str] | None:
    """Return the subject by clip id, from the manifest of the run's cache. Return None if that is unavailable."""
    try:
        workspace = open_run_workspace(results.run, work=work)
        stored_manifest = workspace.load_state(f"{CacheStage(workspace, results.metadata.cache_name).name}.listing")
    except InputError:
        return None
    if not stored_manifest:
        return None
    return {entry.id: entry.subject for entry in Manifest.from_json(stored_manifest).entries if entry.subject}


def build_subject_rows(results: RunResults, clip_subjects: Mapping[str, str]) -> list[list[Any]] | None:
    """Return a header and one row per tested subject, or None if no test clip is in `clip_subjects`."""
    predictions_by_subject = defaultdict(list)
    for prediction in results.clip_predictions:
        if (prediction.true_labels >= 0).any():
            predictions_by_subject[clip_subjects.get(prediction.sample.clip_id, _UNKNOWN_SUBJECT)].append(prediction)
    if predictions_by_subject.keys() <= {_UNKNOWN_SUBJECT}:
        return None
    rows: list[list[Any]] = []
    for subject in sorted(predictions_by_subject, key=_build_natural_sort_key):
        predictions = predictions_by_subject[subject]
        metrics = _compute_metrics(results, predictions)
        clip_count = len({prediction.sample.clip_id for prediction in predictions})
        support = sum(int((prediction.true_labels >= 0).sum()) for prediction in predictions)
        rows.append([subject, clip_count, support, *metrics.values()])
    metric_titles = [format_metric_name(name, results.metadata.metric_variant) for name in metrics]
    return [["subject", "clips", "support", *metric_titles], *rows]


def _build_natural_sort_key(name: str) -> list[str | int]:
    """Return a key that sorts `s2` before `s10`."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", name))]


def _compute_metrics(results: RunResults, predictions: Sequence[ClipPrediction]) -> dict[str, float]:
    classes = results.classes
    label_pairs = [
        pair
        for prediction in predictions
        for pair in zip(prediction.true_labels.T, prediction.predicted_labels.T, strict=True)
    ]
    if variant := results.metadata.metric_variant:
        background = results.metadata.background_class
        background_index = classes.index(background) if background in classes else -1
        metrics = compute_segmentation_metrics(label_pairs, len(classes), variant=variant, background=background_index)
    else:
        true_labels, predicted_labels = np.concatenate(label_pairs, axis=1)
        metrics = compute_classification_metrics(compute_confusion_matrix(true_labels, predicted_labels, len(classes)))
    return {name: metrics[name] for name in _METRIC_NAMES if name in metrics}
