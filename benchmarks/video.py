"""Accuracy from real video with the `default` recipes, beside a linear probe on frozen frames in the same run.

python -m benchmarks.video NAME...

`$HOI_BENCH_JOBS` sets the number of workers for `detect` and `embed`. Finished stages and runs are reused.
"""

import os
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import hoi_pipeline as hoi
from benchmarks import frame_probe, video_datasets
from benchmarks.accuracy import SEEDS
from benchmarks.common import DETR, print_figures, run_selected
from hoi_pipeline.features.storage import read_clip
from hoi_pipeline.training.metrics.segments import compute_f1_at_k
from hoi_pipeline.training.runs.storage import Run

JOB_COUNT = int(os.environ.get("HOI_BENCH_JOBS", 0)) or None
_DETECTION = {"detector": DETR, "size": 320, "precision": "fp32"}
_DETECTION_AND_POSES = _DETECTION | {"pose_model": "blazepose"}

# The keyframes are sparse, so that a CPU finishes in about two hours.
DATASETS: dict[str, tuple[Callable[[], dict[str, Any]], dict[str, Any]]] = {
    "jhmdb_videos": (video_datasets.prepare_jhmdb_videos, _DETECTION_AND_POSES | {"every": 20}),
    "jhmdb_annotated": (video_datasets.prepare_jhmdb_annotated, _DETECTION | {"every": 20}),
    "biisc": (video_datasets.prepare_biisc, _DETECTION_AND_POSES | {"every": 32, "size": 290}),
    "handwash": (video_datasets.prepare_handwash, {"detector": "none"}),
    "gmdcsa24": (video_datasets.prepare_gmdcsa24, _DETECTION_AND_POSES | {"every": 45}),
    "bottles": (video_datasets.prepare_bottle_video, _DETECTION_AND_POSES | {"every": "auto"}),
}
"""For each name, a function that returns the dataset's API options, and the options of `detect`."""


def prepare_cache(name: str) -> dict[str, Any]:
    """Run `detect`, `embed` and `build-cache`, and return the API options that select the dataset."""
    prepare_dataset, detection_options = DATASETS[name]
    dataset_options = prepare_dataset()
    hoi.detect(**dataset_options, **detection_options, jobs=JOB_COUNT)
    hoi.embed(**dataset_options, jobs=JOB_COUNT)
    hoi.build_cache(**dataset_options)
    return dataset_options


def _list_cache_paths(dataset_options: dict[str, Any], fold: int) -> tuple[list[Path], list[Path]]:
    train, test = (hoi.CacheDataset(**dataset_options, part=part, fold=fold).paths for part in ("train", "test"))
    return train, test


def measure_recognition(name: str) -> None:
    """Print the accuracy over the test clips of all folds, with each input removed in turn."""
    dataset_options = prepare_cache(name)
    is_correct = defaultdict(list)
    for seed in SEEDS:
        run = Run.open(hoi.train(**dataset_options, fold="all", seed=seed).run)
        for fold in run.finished_folds:
            predictions = run.read_fold_predictions(fold)
            is_correct["accuracy"].extend(predictions.predicted_labels == predictions.true_labels)
            for input_name, labels in predictions.ablated_labels.items():
                is_correct[f"without_{input_name}"].extend(labels == predictions.true_labels)
    splits = [_list_cache_paths(dataset_options, fold) for fold in run.finished_folds]
    probe_accuracies = [frame_probe.measure_probe_accuracy(*split) for split in splits]
    print_figures(
        name,
        **{key: 100 * np.mean(values) for key, values in is_correct.items()},
        probe=np.average(probe_accuracies, weights=[len(test_paths) for _, test_paths in splits]),
        seeds=len(SEEDS),
    )


def measure_segmentation(name: str) -> None:
    """Print F1@50 on each label track, from the segment counts of all folds."""
    dataset_options = prepare_cache(name)
    label_pairs = defaultdict(list)
    for seed in SEEDS:
        run = Run.open(hoi.train(**dataset_options, task="segmentation", fold="all", seed=seed).run)
        background_index = run.metadata.classes.index("background")
        for fold in run.finished_folds:
            predictions = run.read_fold_predictions(fold)
            boundaries = np.cumsum(predictions.frame_counts)[:-1]
            train_paths, test_paths = _list_cache_paths(dataset_options, fold)
            for index, label_track in enumerate(read_clip(test_paths[0]).tracks):
                outputs = {
                    "f1@50": np.split(predictions.predicted_labels[:, index], boundaries),
                    "without_appearance": np.split(predictions.ablated_labels["appearance"][:, index], boundaries),
                }
                if seed == SEEDS[0]:
                    outputs["probe"] = frame_probe.predict_probe_segments(
                        train_paths, test_paths, index, background_index
                    )
                true_labels = np.split(predictions.true_labels[:, index], boundaries)
                for key, labels in outputs.items():
                    label_pairs[f"{label_track}/{key}"].extend(zip(true_labels, labels, strict=True))
    scores = {key: compute_f1_at_k(pairs, "ms-tcn", background_index)["f1@50"] for key, pairs in label_pairs.items()}
    print_figures(name, **scores, seeds=len(SEEDS))


def measure_false_skeletons() -> None:
    """Print the percentage of frames with a skeleton in a video that shows only a hand."""
    valid = hoi.CacheDataset(**prepare_cache("bottles"))[0]["valid"]
    print_figures("bottles", frames_with_a_skeleton=100 * np.asarray(valid).any((1, 2)).mean())


def run_if_available(benchmark: Callable[..., None], *arguments: str) -> None:
    try:
        benchmark(*arguments)
    except video_datasets.MissingDatasetError as error:
        print(f"Skipped. {error}")


BENCHMARKS = {
    **{
        name: partial(run_if_available, measure_recognition, name)
        for name in ("jhmdb_videos", "jhmdb_annotated", "biisc", "handwash")
    },
    "gmdcsa24": partial(run_if_available, measure_segmentation, "gmdcsa24"),
    "bottles": measure_false_skeletons,
}

if __name__ == "__main__":
    run_selected(BENCHMARKS)
