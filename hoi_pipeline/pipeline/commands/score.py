"""`score`: segmentation metrics for any tool's output."""

import math
import time
from pathlib import Path
from typing import TypedDict

import numpy as np
from numpy.typing import NDArray

from hoi_pipeline.data.dataset import Segment
from hoi_pipeline.data.formats.labels.matching import select_misspelled_names
from hoi_pipeline.errors import InputError, build_unknown_name_error, format_truncated_list
from hoi_pipeline.pipeline.commands.score_sources import read_score_tables
from hoi_pipeline.pipeline.commands.segment_alignment import LabelTracks, align_tables
from hoi_pipeline.pipeline.execution.progress import log
from hoi_pipeline.pipeline.workspace.workspace import PathLike
from hoi_pipeline.training.metrics.frames import compute_cohens_kappa, compute_confusion_matrix
from hoi_pipeline.training.metrics.segments import VARIANTS, Labels, compute_segmentation_metrics

_GAP_MODES = ("background", "ignore")
_BACKGROUND = "background"


class ScoreResult(TypedDict):
    """`metrics` are in percent. Cohen's kappa is from -1 to 1, and None where it is undefined."""

    metrics: dict[str, float]
    kappa: float | None
    kappa_by_track: dict[str, float | None]
    variant: str
    background: str | None
    gaps: str
    clips: int
    clips_without_predictions: list[str]
    seconds: float


def _find_last_end(segments: list[Segment]) -> int:
    return int(max((segment.end for segment in segments), default=0))


def _has_gaps(tracks: LabelTracks) -> bool:
    """Return whether any track has an unlabelled frame before the end of its last segment."""
    return any(
        sum(segment.end - segment.start for segment in segments) < _find_last_end(segments)
        for segments in tracks.values()
    )


def _has_mismatched_names(true_tracks: LabelTracks, predicted_tracks: LabelTracks) -> bool:
    """Return whether predictions are absent because the tables spell a clip or a track differently."""
    missing_names = {name for key in true_tracks.keys() - predicted_tracks.keys() for name in key}
    unknown_names = {name for key in predicted_tracks for name in key} - {name for key in true_tracks for name in key}
    is_disjoint = bool(unknown_names) and true_tracks.keys().isdisjoint(predicted_tracks)
    return is_disjoint or bool(select_misspelled_names(unknown_names, missing_names))


def _rasterize_segments(segments: list[Segment], frame_count: int, class_indices: dict[str, int]) -> Labels:
    labels = np.full(frame_count, -1, np.int32)
    for segment in segments:
        labels[int(segment.start) : int(segment.end)] = class_indices[segment.label]
    return labels


def _compute_track_confusion_matrices(
    label_tracks: list[str], label_pairs: list[tuple[Labels, Labels]], class_count: int
) -> dict[str, NDArray[np.int64]]:
    """Sum the confusion matrices of `label_pairs` by label track. `label_tracks` has the track of each pair."""
    matrices: dict[str, NDArray[np.int64]] = {}
    for label_track, (true_labels, predicted_labels) in zip(label_tracks, label_pairs, strict=True):
        matrix = compute_confusion_matrix(true_labels, predicted_labels, class_count)
        matrices[label_track] = matrices.get(label_track, 0) + matrix
    return matrices


def score(
    truth: PathLike,
    predicted: PathLike,
    *,
    variant: str = "ms-tcn",
    background: str | None = None,
    gaps: str = "background",
    fps: float | None = None,
) -> ScoreResult:
    """Compute segmentation metrics from two label files or directories, each in any format that a dataset reads.

    With `gaps="background"`, frames outside every segment have the class `background`, which counts in frame metrics
    but not in F1@k or the edit score. With `gaps="ignore"`, frames that `truth` leaves unlabelled do not count.
    `fps` converts labels in seconds to frames.
    """
    start_time = time.perf_counter()
    if (variant := variant.lower()) not in VARIANTS:
        raise build_unknown_name_error("variant", variant, VARIANTS)
    if (gaps := gaps.lower()) not in _GAP_MODES:
        raise build_unknown_name_error("value of gaps", gaps, _GAP_MODES)
    if fps is not None and not 0 < fps < math.inf:
        raise InputError(f"fps is {fps}. Pass a positive frame rate.")
    true_table, predicted_table = read_score_tables(Path(truth), Path(predicted), fps)
    true_tracks, predicted_tracks = align_tables(true_table, predicted_table)
    # `predict` writes no rows for background.
    lists_only_events = predicted_table.predicted_seconds is not None or (
        gaps == "background"
        and not predicted_table.is_frame_wise
        and (_has_gaps(true_tracks) or _has_gaps(predicted_tracks))
    )
    missing_keys = true_tracks.keys() - predicted_tracks.keys()
    if missing_keys and (not lists_only_events or _has_mismatched_names(true_tracks, predicted_tracks)):
        raise InputError(
            f"{predicted} has nothing for {format_truncated_list(' / '.join(key) for key in sorted(missing_keys))}. "
            f"Predict every clip of {truth}, under the same clip and track names."
        )
    unpredicted_ids = sorted({clip_id for clip_id, _ in true_tracks} - {clip_id for clip_id, _ in predicted_tracks})
    if unpredicted_ids:
        log.warning(
            "%s has no row for %s, whose events count as missed.", predicted, format_truncated_list(unpredicted_ids)
        )
    class_names = {
        segment.label for tracks in (true_tracks, predicted_tracks) for rows in tracks.values() for segment in rows
    }
    if len({name.casefold() for name in class_names}) < len(class_names):
        raise InputError(f"{truth} and {predicted} have labels that differ only in letter case. Spell them one way.")
    default_background = next((name for name in class_names if name.casefold() == _BACKGROUND), _BACKGROUND)
    if background not in (None, default_background, *class_names):
        raise build_unknown_name_error("background class", str(background), sorted(class_names))
    # As in MS-TCN's eval.py.
    if (
        background is None
        and default_background in class_names
        and (true_table.is_frame_wise or predicted_table.is_frame_wise)
    ):
        background = default_background
    class_indices = {name: index for index, name in enumerate(sorted({*class_names, default_background}))}

    label_pairs = []
    for (clip_id, label_track), true_segments in true_tracks.items():
        true_end = _find_last_end(true_segments)
        predicted_segments = predicted_tracks.get((clip_id, label_track), [])
        predicted_end = _find_last_end(predicted_segments)
        if predicted_end < true_end and not (true_segments[0].timed or lists_only_events):
            raise InputError(
                f"{clip_id} has {true_end} frames in {truth}, but {predicted_end} in {predicted}. Predict every frame."
            )
        frame_count = max(true_end, predicted_end)
        true_labels = _rasterize_segments(true_segments, frame_count, class_indices)
        label_pairs.append((true_labels, _rasterize_segments(predicted_segments, frame_count, class_indices)))
    has_true_gaps = any((true_labels < 0).any() for true_labels, _ in label_pairs)
    has_predicted_gaps = any((predicted_labels < 0).any() for _, predicted_labels in label_pairs)
    is_background_named = (background or default_background) in class_names
    if gaps == "background" and (has_true_gaps or (has_predicted_gaps and is_background_named)):
        background = background or default_background
        for pair in label_pairs:
            for labels in pair:
                labels[labels < 0] = class_indices[background]
    background_index = -1 if background is None else class_indices[background]
    label_tracks = [label_track for _, label_track in true_tracks]
    track_matrices = _compute_track_confusion_matrices(label_tracks, label_pairs, len(class_indices))
    return {
        "metrics": compute_segmentation_metrics(
            label_pairs, len(class_indices), variant=variant, background=background_index
        ),
        "kappa": compute_cohens_kappa(track_matrices.values()),
        "kappa_by_track": {name: compute_cohens_kappa([matrix]) for name, matrix in track_matrices.items()},
        "variant": variant,
        "background": background,
        "gaps": gaps,
        "clips": len({clip_id for clip_id, _ in true_tracks}),
        "clips_without_predictions": unpredicted_ids,
        "seconds": time.perf_counter() - start_time,
    }
