"""The sections of the report. Tables are built at once; charts are rendered only when the template requests them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hoi_pipeline.detection.provenance import DetectionProvenance
from hoi_pipeline.errors import format_truncated_list
from hoi_pipeline.pipeline.reporting import charts
from hoi_pipeline.pipeline.reporting.comparability import find_common_folds
from hoi_pipeline.pipeline.reporting.comparisons import Comparison, format_folds
from hoi_pipeline.pipeline.reporting.misclassifications import Misclassification, describe_misclassifications
from hoi_pipeline.pipeline.reporting.page import Chart, Table
from hoi_pipeline.pipeline.reporting.results import RunResults
from hoi_pipeline.pipeline.reporting.subjects import build_subject_rows, read_clip_subjects
from hoi_pipeline.pipeline.workspace.workspace import PathLike
from hoi_pipeline.training.data.schema import PackSchema
from hoi_pipeline.training.metrics import format_metric_name
from hoi_pipeline.training.metrics.frames import compute_class_metrics
from hoi_pipeline.training.runs.records import INPUT_NAMES

_MAX_MISCLASSIFICATIONS = 5
_MAX_TIMELINES = 8
_SPEED_ORIGINS = {"user": "set by the user", "default": "the defaults for this detector", "audit": "chosen by an audit"}


@dataclass(frozen=True, slots=True)
class MetricsSection:
    caption: str
    table: Table


def build_metrics_section(number: int, group: list[RunResults]) -> MetricsSection:
    """Tabulate the metrics of comparable runs, over the folds that all of them have."""
    folds = find_common_folds(group)
    header = ["metric"]
    columns: list[dict[str, float]] = []
    for results in group:
        variant = results.metadata.metric_variant
        means, deviations = results.summarize_folds(folds)
        for title, values in ((results.name, means), ("s.d.", deviations)):
            if values:
                header.append(title)
                columns.append({format_metric_name(name, variant): value for name, value in values.items()})
    metric_names = dict.fromkeys(name for column in columns for name in column)
    rows: list[list[Any]] = [[name, *(column.get(name) for column in columns)] for name in metric_names]
    metadata = group[0].metadata
    caption = f"{metadata.dataset}, protocol {metadata.protocol}, {format_folds(folds)}."
    if omitted_folds := sorted({fold for results in group for fold in results.folds} - set(folds)):
        caption += f" Omitted, since not finished in every run: {format_folds(omitted_folds)}."
    return MetricsSection(caption, Table("metrics" if number == 1 else f"metrics-{number}", [header, *rows]))


class ComparisonSection:
    def __init__(self, number: int, comparison: Comparison) -> None:
        self.comparison = comparison
        self.question = comparison.question
        self.differences = comparison.compute_differences()
        self.verdict = comparison.format_verdict(self.differences)
        self.before_names = format_truncated_list(results.name for results in comparison.before)
        self.after_names = format_truncated_list(results.name for results in comparison.after)
        self.caption = f"From {self.before_names} to {self.after_names}."
        if comparison.uses_stored_labels:
            self.caption = (
                f"From the predictions that {self.after_names} stored without this input, to those with it. "
                "No model was trained again."
            )
        header = ["action", "support", "before", "after", "gain", "low", "high"]
        rows = [
            [row.name, row.support, row.before, row.after, row.gain, row.lower_bound, row.upper_bound]
            for row in self.differences
        ]
        self.table = Table(f"comparison-{number}", [header, *rows])
        self.chart = Chart(f"comparison-{number}", lambda: charts.plot_gains(self.differences))

    def to_json(self) -> dict[str, Any]:
        return {
            "input": self.comparison.input_name,
            "question": self.question,
            "verdict": self.verdict,
            "folds": self.comparison.folds,
            "actions": [difference.to_json() for difference in self.differences],
        }


class InputsSection:
    """The overall gain from each input, summarizing those of `comparisons` that are ablations."""

    def __init__(self, comparisons: Sequence[ComparisonSection]) -> None:
        self._ablations = [
            section for name in INPUT_NAMES for section in comparisons if section.comparison.input_name == name
        ]
        header = ["input", "without", "with", "gain", "low", "high", "run", "baseline"]
        rows = []
        for section in self._ablations:
            overall = section.differences[0]
            values = [overall.before, overall.after, overall.gain, overall.lower_bound, overall.upper_bound]
            baseline = "its stored predictions" if section.comparison.uses_stored_labels else section.before_names
            rows.append([section.comparison.input_name, *values, section.after_names, baseline])
        self.table = Table("inputs", [header, *rows]) if rows else None

    def to_json(self) -> list[dict[str, Any]]:
        entries = []
        for section in self._ablations:
            comparison = section.comparison
            overall = section.differences[0]
            entry = {
                "source": "stored_predictions" if comparison.uses_stored_labels else "runs",
                "runs": [results.name for results in comparison.after],
                "baselines": [results.name for results in comparison.before],
                "gain": overall.gain,
                "low": overall.lower_bound,
                "high": overall.upper_bound,
            }
            entries.append(entry | section.to_json())
        return entries


class RunSection:
    def __init__(self, number: int, results: RunResults, work: PathLike | None) -> None:
        self.name = results.name
        self.summary_lines = _summarize_run(results)
        self._results = results
        self._work = work
        first_fold = next(iter(results.folds.values()))
        self._schema = PackSchema.parse(first_fold.pack_schema)
        self._predictions_by_error = sorted(
            results.clip_predictions, key=lambda prediction: (-prediction.error_rate, -prediction.confidence)
        )
        setting_rows = [[key, str(value)] for key, value in first_fold.settings.items()]
        self.settings = Table(f"settings-{number}", [["setting", "value"], *setting_rows])
        self.classes = Table(f"classes-{number}", _build_class_rows(results))
        object_rows = _build_object_rows(results, self._schema.categories)
        self.active_objects = Table(f"objects-{number}", object_rows) if object_rows else None
        weight_rows = _build_weight_rows(results)
        self.input_weights = Table(f"weights-{number}", weight_rows, decimal_count=2) if weight_rows else None
        clip_subjects = read_clip_subjects(results, work)
        self.is_cache_missing = clip_subjects is None
        subject_rows = build_subject_rows(results, clip_subjects or {})
        self.subjects = Table(f"subjects-{number}", subject_rows) if subject_rows else None
        self.confusion_matrix = Chart(f"confusion-{number}", lambda: charts.plot_confusion_matrix(results))
        self.learning_curves: Chart | None = None
        if any(result.epoch_log for result in results.folds.values()):
            self.learning_curves = Chart(f"learning-curves-{number}", lambda: charts.plot_learning_curves(results))
        is_segmentation = results.metadata.task == "segmentation"
        self.timelines = Chart(f"timelines-{number}", self._plot_timelines) if is_segmentation else None

    @property
    def tables(self) -> list[Table]:
        tables = (self.classes, self.subjects, self.settings, self.active_objects, self.input_weights)
        return [table for table in tables if table]

    def list_charts(self) -> list[Chart]:
        return [chart for chart in (self.learning_curves, self.confusion_matrix, self.timelines) if chart]

    def _plot_timelines(self) -> charts.EncodedFigure:
        ranks = np.unique(np.linspace(0, len(self._predictions_by_error) - 1, _MAX_TIMELINES).round().astype(int))
        predictions = [self._predictions_by_error[rank] for rank in ranks]
        return charts.plot_timelines(predictions, self._results.classes, self._schema.tracks)

    def render_misclassifications(self) -> list[Misclassification]:
        candidates = self._predictions_by_error[:_MAX_MISCLASSIFICATIONS]
        predictions = [prediction for prediction in candidates if prediction.error_rate]
        return describe_misclassifications(self._results, predictions, self._work)


def _build_class_rows(results: RunResults) -> list[list[Any]]:
    scores = compute_class_metrics(results.confusion_matrix)
    keys = ("support", "recall", "precision", "f1")
    rows = [[name, *(scores[key][index].item() for key in keys)] for index, name in enumerate(results.classes)]
    return [["class", *keys], *rows]


def _build_object_rows(results: RunResults, categories: Sequence[str]) -> list[list[Any]] | None:
    fractions_by_class = results.compute_active_object_fractions()
    if fractions_by_class is None:
        return None
    rows = [["action", "active objects"]]
    for class_name, fractions in zip(results.classes, fractions_by_class, strict=True):
        # Category 0 is the background.
        top_indices = [index for index in np.argsort(-fractions)[:5] if index != 0 and fractions[index] >= 0.02]
        descriptions = [f"{categories[index]} {fractions[index]:.0%}" for index in top_indices]
        rows.append([class_name, ", ".join(descriptions) or "none"])
    return rows


def _build_weight_rows(results: RunResults) -> list[list[Any]] | None:
    weights_by_fold = {fold: result.input_weights for fold, result in results.folds.items() if result.input_weights}
    if not weights_by_fold:
        return None
    names = dict.fromkeys(name for weights in weights_by_fold.values() for name in weights)
    rows = [[fold, *(weights.get(name) for name in names)] for fold, weights in weights_by_fold.items()]
    return [["fold", *names], *rows]


def _summarize_run(results: RunResults) -> list[str]:
    metadata = results.metadata
    fold_results = list(results.folds.values())
    training_seconds = sum(result.seconds for result in fold_results)
    lines = [
        f"{metadata.task.capitalize()} on {metadata.dataset}, recipe {metadata.recipe}, "
        f"protocol {metadata.protocol}, seed {metadata.seed}.",
        f"This section covers {format_folds(list(results.folds))} of {metadata.fold_count}: "
        f"{training_seconds:,.0f} s of training, {fold_results[0].parameter_count:,} parameters.",
        f"Inputs: {', '.join(results.input_names)}.",
        f"Objects: {metadata.object_source if 'objects' in results.input_names else 'not used'}.",
    ]
    if metadata.appearance:
        lines.append(f"Appearance: embeddings from the frozen backbone {metadata.appearance['backbone']}.")
    if metadata.detector:
        lines.append(_describe_detector(DetectionProvenance.from_json(metadata.detector)))
    if excluded_clips := metadata.excluded_clips:
        lines.append(f"{len(excluded_clips)} clips were excluded: {format_truncated_list(excluded_clips)}.")
    unpredicted_names = [
        prediction.sample.name for prediction in results.clip_predictions if (prediction.predicted_labels < 0).all()
    ]
    if unpredicted_names:
        lines.append(
            f"{len(unpredicted_names)} test clips contain no person, and count as errors: "
            f"{format_truncated_list(unpredicted_names)}."
        )
    return lines


def _describe_detector(provenance: DetectionProvenance) -> str:
    settings = provenance.settings
    selection = provenance.speed_selection
    description = (
        f"Detections: {settings.detector}, every={settings.every}, size={settings.size or 'native'}, "
        f"precision={settings.precision}"
    )
    if selection:
        origin = _SPEED_ORIGINS[selection.source]
        if selection.audited_recall is not None:
            origin += f", with a recall of {selection.audited_recall:.1f}% against exact detection"
        description += f" ({origin})"
    if settings.pose_model:
        description += f". Poses: {settings.pose_model}"
    return f"{description}."
