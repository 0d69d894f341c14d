"""Test metrics on real data, as means over folds and seeds. Finished runs are reused.

python -m benchmarks.accuracy NAME...
"""

import json
import os
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import hoi_pipeline as hoi
from benchmarks.common import DETR, SHARED_DATA, WORK_DIRECTORY, print_figures, run_selected, unpack_dataset

SEEDS = tuple(range(int(os.environ.get("HOI_BENCH_SEEDS", 3))))
_PRINTED_METRICS = ("accuracy", "f1@", "edit", "localization")
_INTERACTIONS = SHARED_DATA / "cad120" / "interactions.csv"


def read_fold_result(run: Path, fold: int) -> dict[str, Any]:
    return json.loads((run / f"fold-{fold}" / "result.json").read_text())


def get_primary_metric(metrics: dict[str, float]) -> float:
    return metrics.get("f1@50", metrics["accuracy"])


def measure_accuracy(
    title: str,
    dataset_options: dict[str, Any],
    *,
    seeds: tuple[int, ...] = SEEDS,
    interactions: Path | None = None,
    fold: int | str = "all",
    **options: Any,
) -> list[Path]:
    """Train with each seed, print the mean metrics and return the runs. `seconds` covers all folds of one seed."""
    results = [hoi.train(**dataset_options, seed=seed, fold=fold, **options) for seed in seeds]
    fold_results = [[read_fold_result(result.run, number) for number in result.folds] for result in results]
    seconds = [sum(stored["seconds"] for stored in folds) for folds in fold_results]
    fold_scores = [[get_primary_metric(stored["metrics"]) for stored in folds] for folds in fold_results]
    if interactions:
        results = [hoi.evaluate(result.run, interactions=interactions) for result in results]
    metric_names = [name for name in results[0].metrics if name.startswith(_PRINTED_METRICS)]
    print_figures(
        title,
        **{name: np.mean([result.metrics[name] for result in results]) for name in metric_names},
        seeds=[get_primary_metric(result.metrics) for result in results],
        folds=list(np.mean(fold_scores, 0)),
        seconds=np.mean(seconds),
    )
    return [result.run for result in results]


def prepare_cache(name: str, keyframe_interval: int | str = "auto") -> dict[str, Any]:
    """Run the stages before training, and return the API options that select the dataset."""
    dataset_options = unpack_dataset(name)
    if keyframe_interval != "auto":
        dataset_options["work"] = WORK_DIRECTORY / f"every-{keyframe_interval}"
    if name == "jhmdb":
        hoi.detect(**dataset_options, detector=DETR, every=keyframe_interval, size=384, precision="half")
    hoi.build_cache(**dataset_options)
    return dataset_options


def measure_nw_ucla(title: str, **options: Any) -> None:
    measure_accuracy(f"NW-UCLA, {title}", prepare_cache("nw-ucla"), **options)


def measure_jhmdb() -> None:
    for objects in (True, False):
        measure_accuracy(f"J-HMDB, objects={objects}", prepare_cache("jhmdb"), settings={"objects": objects})


def measure_jhmdb_dense() -> None:
    measure_accuracy("J-HMDB, every frame detected", prepare_cache("jhmdb", keyframe_interval=1))


def measure_cad120_activities(variants: list[dict[str, Any]], **options: Any) -> None:
    for settings in variants:
        title = f"CAD-120 activities, {options.get('recipe', 'default')} {settings}"
        measure_accuracy(title, prepare_cache("cad120"), settings=settings, interactions=_INTERACTIONS, **options)


def measure_cad120_segments(variants: list[dict[str, Any]], dataset: str = "cad120", **options: Any) -> None:
    for settings in variants:
        title = f"{dataset} segments, {options.get('recipe', 'default')} {settings}"
        measure_accuracy(
            title, prepare_cache(dataset), task="segmentation", settings=settings | {"gaps": "ignore"}, **options
        )


BENCHMARKS = {
    "nw_ucla": partial(measure_nw_ucla, "default"),
    "nw_ucla_quick": partial(measure_nw_ucla, "effort=0.3", settings={"effort": 0.3}),
    "nw_ucla_best": partial(measure_nw_ucla, "best", recipe="best"),
    "nw_ucla_paper": partial(measure_nw_ucla, "paper", recipe="paper", seeds=(0,)),
    "nw_ucla_stgcnpp": partial(measure_nw_ucla, "st-gcn++", recipe="st-gcn++"),
    "nw_ucla_stgcnpp_reduced": partial(
        measure_nw_ucla,
        "st-gcn++, reduced",
        recipe="st-gcn++",
        settings={"width": 32, "frames": 32, "epochs": 14, "batch_size": 16, "learning_rate": 0.0125, "draws": 3},
        seeds=(0,),
    ),
    "jhmdb": measure_jhmdb,
    "jhmdb_dense": measure_jhmdb_dense,
    "cad120": partial(measure_cad120_activities, [{}, {"objects": False}]),
    "cad120_paper": partial(
        measure_cad120_activities, [{}, {"action_cue": False}, {"lambda2": 0}], recipe="paper", seeds=(0,)
    ),
    "segmentation": partial(measure_cad120_segments, [{}, {"objects": False}]),
    "segmentation_detected": partial(measure_cad120_segments, [{}], "cad120-detected"),
    "segmentation_best": partial(measure_cad120_segments, [{}], recipe="best"),
    # Minutes on a GPU, and hours on a CPU.
    "pgcn": partial(measure_cad120_segments, [{}], recipe="paper", fold=1, seeds=(0,)),
}

if __name__ == "__main__":
    run_selected(BENCHMARKS)
