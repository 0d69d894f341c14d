"""Whether labelling the most uncertain CAD-120 clips first beats a random order, for segmentation.

python -m benchmarks.active_learning
"""

import csv
import os
import tempfile
from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

import hoi_pipeline as hoi
from benchmarks.common import print_figures, unpack_dataset

if TYPE_CHECKING:
    from hoi_pipeline.pipeline.commands.run import PipelineResult

TRIAL_COUNT = int(os.environ.get("HOI_BENCH_SEEDS", 4))
INITIAL_CLIP_COUNT = 8
ADDED_CLIP_COUNT = 8
SETTINGS = {"gaps": "ignore", "effort": 0.15}


def read_rows(path: Path) -> list[dict[str, str]]:
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def write_rows(path: Path, rows: list[dict[str, str]]) -> None:
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)


def write_subset(source: Path, root: Path, train_ids: Collection[str], test_ids: Collection[str]) -> Path:
    """Write a dataset directory with only these clips of `source`, and return `root`."""
    splits = dict.fromkeys(train_ids, "train") | dict.fromkeys(test_ids, "test")
    for name in ("poses", "objects"):
        (root / name).mkdir(parents=True)
        for clip_id in splits:
            (root / name / f"{clip_id}.csv").symlink_to(source / name / f"{clip_id}.csv")
    clip_rows = [row for row in read_rows(source / "clips.csv") if row["clip"] in splits]
    write_rows(root / "clips.csv", [row | {"split": splits[row["clip"]]} for row in clip_rows])
    write_rows(root / "segments.csv", [row for row in read_rows(source / "segments.csv") if row["clip"] in splits])
    return root


def compute_uncertainty(clip: dict[str, Any]) -> float:
    """Return 1 minus the mean probability of each frame's predicted class."""
    probabilities = [segment["probability"] for segment in clip["segments"]]
    frame_counts = [segment["end"] - segment["start"] for segment in clip["segments"]]
    return 1 - float(np.average(probabilities, weights=frame_counts))


def run_trial(source: Path, directory: Path, seed: int) -> dict[str, float]:
    """Return F1@50 on one held-out subject, before and after adding clips in each order."""
    subject_by_clip = {row["clip"]: row["subject"] for row in read_rows(source / "clips.csv")}
    subjects = sorted(set(subject_by_clip.values()))
    test_ids = [clip_id for clip_id, subject in subject_by_clip.items() if subject == subjects[seed % len(subjects)]]
    shuffled_ids = np.random.default_rng(seed).permutation(sorted(subject_by_clip.keys() - test_ids)).tolist()
    initial_ids = shuffled_ids[:INITIAL_CLIP_COUNT]
    pool_ids = shuffled_ids[INITIAL_CLIP_COUNT:]

    def train_model(name: str, added_ids: list[str]) -> "PipelineResult":
        root = write_subset(source, directory / name, [*initial_ids, *added_ids[:ADDED_CLIP_COUNT]], test_ids)
        return hoi.run(root, work=directory / "work", task="segmentation", settings=SETTINGS, seed=seed)

    initial_result = train_model("initial", [])
    assert initial_result.run
    pool = write_subset(source, directory / "pool", pool_ids, [])
    model = hoi.load(initial_result.run)
    pool_categories = {row["category"] for path in (pool / "objects").iterdir() for row in read_rows(path)}
    predictions = model.predict(pool, ignore_categories=pool_categories - set(model.columns.categories))
    assert not predictions["failures"]
    ranked_ids = [clip["clip"] for clip in sorted(predictions["clips"], key=compute_uncertainty, reverse=True)]
    return {
        "initial": initial_result.metrics["f1@50"],
        "random": train_model("random", pool_ids).metrics["f1@50"],
        "uncertainty": train_model("uncertainty", ranked_ids).metrics["f1@50"],
    }


def measure_orders() -> None:
    source = unpack_dataset("cad120")["dataset"]
    trials = []
    for seed in range(TRIAL_COUNT):
        with tempfile.TemporaryDirectory() as directory:
            trials.append(run_trial(source, Path(directory), seed))
        print_figures(f"CAD-120 F1@50, seed {seed}", **trials[-1])
    print_figures("CAD-120 F1@50, mean", **{name: np.mean([trial[name] for trial in trials]) for name in trials[0]})


if __name__ == "__main__":
    measure_orders()
