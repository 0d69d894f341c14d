"""Captions and previews of a run's misclassified test samples."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hoi_pipeline.errors import InputError
from hoi_pipeline.features.storage import read_clip
from hoi_pipeline.pipeline.reporting import charts
from hoi_pipeline.pipeline.reporting.preview import render_preview
from hoi_pipeline.pipeline.reporting.results import ClipPrediction, RunResults
from hoi_pipeline.pipeline.stages.cache import CacheStage
from hoi_pipeline.pipeline.workspace.runs import open_run_workspace
from hoi_pipeline.pipeline.workspace.workspace import PathLike


@dataclass(frozen=True, slots=True)
class Misclassification:
    caption: str
    image_url: str | None = None


def describe_misclassifications(
    results: RunResults, predictions: Sequence[ClipPrediction], work: PathLike | None
) -> list[Misclassification]:
    """Describe the most frequent confusion in each of `predictions`.

    Previews need the cache, and their backgrounds need the videos, so a run outside its workspace has only captions.
    """
    cache_stage = None
    video_paths = {}
    with contextlib.suppress(InputError):
        cache_stage = CacheStage(open_run_workspace(results.run, work=work), results.metadata.cache_name)
        video_paths = {clip.id: clip.video for clip in cache_stage.workspace.catalog.clips}
    misclassifications = []
    for prediction in predictions:
        sample = prediction.sample
        error_mask = prediction.error_mask
        label_pairs = np.column_stack([prediction.true_labels[error_mask], prediction.predicted_labels[error_mask]])
        unique_pairs, pair_counts = np.unique(label_pairs, axis=0, return_counts=True)
        true_label, predicted_label = unique_pairs[pair_counts.argmax()]
        prefix = f"{sample.name}: {results.classes[true_label]}"
        if predicted_label < 0:
            misclassifications.append(Misclassification(f"{prefix} has no prediction, since no person was detected."))
            continue
        if results.metadata.task == "recognition":
            detail = f"with confidence {prediction.confidence:.0%}"
            frame_indices = np.arange(*sample.frame_range) if sample.frame_range else None
        else:
            detail = f"in {pair_counts.max()} frames; {error_mask.sum()} are misclassified in total"
            is_confused = (prediction.true_labels == true_label) & (prediction.predicted_labels == predicted_label)
            start_frame = sample.frame_range[0] if sample.frame_range else 0
            frame_indices = start_frame + np.nonzero(is_confused)[0]
        image_url = None
        if cache_stage:
            with contextlib.suppress(InputError):
                clip = read_clip(cache_stage.get_output_path(sample.clip_id))
                jpeg = render_preview(clip, video_paths.get(sample.clip_id), height=240, candidate_frames=frame_indices)
                image_url = charts.encode_data_url(jpeg, "jpeg")
        caption = f"{prefix} was predicted as {results.classes[predicted_label]}, {detail}."
        misclassifications.append(Misclassification(caption, image_url))
    return misclassifications
