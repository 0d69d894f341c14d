"""The report's charts. Each is encoded as PNG for the page, and as SVG for a file."""

import base64
import io
import re
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from hoi_pipeline.pipeline.reporting.bootstrap import AccuracyDifference
from hoi_pipeline.pipeline.reporting.results import ClipPrediction, RunResults
from hoi_pipeline.training.metrics.segments import find_label_runs

# Math parsing is off, so that a dollar sign in a class name is rendered as text.
_STYLE: Any = {
    "text.parse_math": False,
    "text.usetex": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "svg.fonttype": "none",  # Writes <text> elements instead of glyph outlines.
    "svg.hashsalt": "hoi-pipeline",  # Makes element ids reproducible.
}
_INVALID_XML_PATTERN = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
_CELL_CORNERS = np.array([[-0.5, -0.5], [0.5, -0.5], [0.5, 0.5], [-0.5, 0.5]])
_CURVE_NAMES = ("loss", "validation_accuracy", "validation_f1@50", "attention")
_MAX_LABEL_LENGTH = 32
_MAX_ANNOTATED_CLASSES = 35


class EncodedFigure(NamedTuple):
    png_url: str
    svg: bytes


def encode_data_url(content: bytes, image_format: str) -> str:
    return f"data:image/{image_format};base64,{base64.b64encode(content).decode()}"


def _encode_figure(figure: Figure) -> EncodedFigure:
    png_buffer = io.BytesIO()
    svg_buffer = io.StringIO()
    # matplotlib warns of glyphs that its font lacks. The tables show those names in full.
    with warnings.catch_warnings(action="ignore"):
        figure.savefig(png_buffer, format="png", dpi=110, bbox_inches="tight")
        figure.savefig(svg_buffer, format="svg", bbox_inches="tight", metadata={"Date": None})
    # matplotlib escapes markup, but not the control characters that XML forbids.
    svg = _INVALID_XML_PATTERN.sub("\N{REPLACEMENT CHARACTER}", svg_buffer.getvalue())
    return EncodedFigure(encode_data_url(png_buffer.getvalue(), "png"), svg.encode())


def _truncate_labels(labels: Sequence[str]) -> list[str]:
    return [label if len(label) <= _MAX_LABEL_LENGTH else f"{label[: _MAX_LABEL_LENGTH - 1]}…" for label in labels]


@matplotlib.rc_context(_STYLE)
def plot_learning_curves(results: RunResults) -> EncodedFigure:
    epoch_logs = {fold: result.epoch_log for fold, result in results.folds.items()}
    logged_names = {name for epoch_log in epoch_logs.values() for entry in epoch_log for name in entry}
    curve_names = [name for name in _CURVE_NAMES if name in logged_names]
    figure = Figure((3.6 * len(curve_names), 2.5), layout="constrained")
    for axes, name in zip(figure.subplots(1, len(curve_names), squeeze=False)[0], curve_names, strict=True):
        for fold, epoch_log in epoch_logs.items():
            epochs = [entry["epoch"] for entry in epoch_log if name in entry]
            values = [entry[name] for entry in epoch_log if name in entry]
            axes.plot(epochs, values, label=f"fold {fold}", marker=".", markersize=3)
        axes.set(xlabel="epoch", title=name.replace("_", " "))
    if 1 < len(epoch_logs) <= 10:
        figure.axes[0].legend(frameon=False)
    return _encode_figure(figure)


@matplotlib.rc_context(_STYLE)
def plot_confusion_matrix(results: RunResults) -> EncodedFigure:
    row_labels = _truncate_labels(results.classes)
    has_missing_predictions = results.confusion_matrix[:, -1].any()
    column_labels = [*row_labels, "(no prediction)"] if has_missing_predictions else row_labels
    counts = results.confusion_matrix[:, : len(column_labels)]
    fractions = counts / np.maximum(counts.sum(1, keepdims=True), 1)
    figure_inches = min(2.2 + 0.27 * len(row_labels), 18)
    figure = Figure((figure_inches, figure_inches))
    axes = figure.subplots()
    # `imshow` would embed a raster image in the SVG.
    rows, columns = np.nonzero(fractions)
    cell_polygons = np.column_stack([columns, rows])[:, None] + _CELL_CORNERS
    colormap = matplotlib.colormaps["Blues"]
    axes.add_collection(PolyCollection(list(cell_polygons), facecolors=colormap(fractions[rows, columns])))
    axes.set(xlim=(-0.5, len(column_labels) - 0.5), ylim=(len(row_labels) - 0.5, -0.5))
    axes.set(aspect="equal", facecolor=colormap(0.0))
    font_size = 9 if len(row_labels) <= 60 else 5
    axes.set_xticks(
        range(len(column_labels)), column_labels, rotation=60, ha="right", rotation_mode="anchor", fontsize=font_size
    )
    axes.set_yticks(range(len(row_labels)), row_labels, fontsize=font_size)
    axes.set(xlabel="predicted", ylabel="true")
    if len(row_labels) <= _MAX_ANNOTATED_CLASSES:
        for row, column in np.argwhere(fractions >= 0.005).tolist():
            fraction = fractions[row, column]
            color = "white" if fraction > 0.55 else "black"
            axes.text(column, row, f"{100 * fraction:.0f}", ha="center", va="center", size=8, color=color)
    return _encode_figure(figure)


@matplotlib.rc_context(_STYLE)
def plot_timelines(
    predictions: Sequence[ClipPrediction], classes: Sequence[str], label_tracks: Sequence[str]
) -> EncodedFigure:
    palette = [*matplotlib.colormaps["tab20"](np.r_[0:20:2, 1:20:2]), *matplotlib.colormaps["tab20b"](range(20))]
    figure = Figure((10, 0.6 + 0.85 * len(predictions) * len(label_tracks)), layout="constrained")
    plotted_classes = set()
    for axes, prediction in zip(figure.subplots(len(predictions), squeeze=False)[:, 0], predictions, strict=True):
        rows = []
        for track_index, label_track in enumerate(label_tracks):
            prefix = label_track if len(label_tracks) > 1 else ""
            rows.append((f"{prefix} true", prediction.true_labels[:, track_index]))
            rows.append((f"{prefix} predicted", prediction.predicted_labels[:, track_index]))
        for row_index, (_, frame_labels) in enumerate(rows):
            starts, ends, class_indices = find_label_runs(frame_labels)
            plotted_classes.update(class_indices.tolist())
            axes.broken_barh(
                list(zip(starts, ends - starts, strict=True)),
                (-row_index - 0.42, 0.84),
                facecolors=[palette[index % len(palette)] for index in class_indices],
            )
        axes.set_yticks(-np.arange(len(rows)), [row_label for row_label, _ in rows])
        axes.set_title(prediction.sample.name, loc="left", size=9)
        axes.set_xlim(0, len(prediction.true_labels))
    legend_classes = sorted(plotted_classes)
    handles = [Patch(color=palette[index % len(palette)]) for index in legend_classes]
    # The leading space keeps matplotlib from omitting a label that starts with an underscore.
    legend_labels = _truncate_labels([f" {classes[index]}" for index in legend_classes])
    figure.legend(handles, legend_labels, loc="outside lower center", ncols=6, frameon=False)
    return _encode_figure(figure)


def _select_color(difference: AccuracyDifference) -> str:
    """Return green for a significant gain, red for a significant loss, and gray otherwise."""
    if difference.lower_bound > 0:
        return "#1a7f37"
    if difference.upper_bound < 0:
        return "#cf222e"
    return "#8c959f"


@matplotlib.rc_context(_STYLE)
def plot_gains(differences: Sequence[AccuracyDifference]) -> EncodedFigure:
    figure = Figure((6, 0.8 + 0.24 * len(differences)))
    axes = figure.subplots()
    for row, difference in enumerate(differences):
        color = _select_color(difference)
        axes.plot([difference.lower_bound, difference.upper_bound], [-row, -row], color=color)
        axes.plot(difference.gain, -row, "o", color=color, markersize=4)
    axes.axvline(0, color="black", linewidth=0.6)
    axes.set_yticks(-np.arange(len(differences)), _truncate_labels([difference.name for difference in differences]))
    axes.set(xlabel="gain in percentage points, with its 95% interval", ylim=(0.4 - len(differences), 0.6))
    return _encode_figure(figure)
