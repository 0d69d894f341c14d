"""Generates release-0.3.0/, a workspace with embeddings and with runs that use them, through the public API only.

Run `python -m tests.formats.generate_appearance_fixture` with release 0.3.0 (commit ff16c96) installed. That directory
is never regenerated.
"""

import contextlib
import shutil
import tempfile
from pathlib import Path

import hoi_pipeline as hoi
from tests.formats import generate_release_fixture as release
from tests.support.backbones import write_tiny_backbone

FIXTURE_DIRECTORY = Path(__file__).resolve().with_name("release-0.3.0")
DATASET = "filmed"
CLIP_COUNT = 6
RUN_OPTIONS = {
    "recognition": release.make_train_options(DATASET, "recognition", "default", members=2, graphs=0),
    "appearance-only": release.make_train_options(DATASET, "recognition", "default", skeleton=False, objects=False),
    "segmentation": release.make_train_options(DATASET, "segmentation", "default", members=1),
}


def predict_clips(run_directory):
    """Passing `backbone` and a copy of the dataset makes the model embed the videos again."""
    shutil.copytree(DATASET, "copy", dirs_exist_ok=True)
    clips = hoi.load(run_directory, device="cpu", backbone="backbone").predict("copy")["clips"]
    return [{key: clip[key] for key in ("label", "top", "segments") if key in clip} for clip in clips]


def write_workspace():
    release.register_detector()
    release.write_dataset(DATASET, CLIP_COUNT, 32, {"videos", "poses", "segments"})
    hoi.detect(DATASET, every="auto", **release.DETECT_OPTIONS)
    hoi.embed(DATASET, backbone=write_tiny_backbone(Path("backbone")), device="cpu", jobs=1)
    hoi.build_cache(DATASET, jobs=1)
    runs = {}
    for run_key, options in RUN_OPTIONS.items():
        result = hoi.train(**options)
        runs[run_key] = {"name": result.run.name, "metrics": result.metrics, "predictions": predict_clips(result.run)}
    release.write_json(Path("expected.json"), runs)
    shutil.rmtree("copy")
    release.store_workspace(FIXTURE_DIRECTORY)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory, contextlib.chdir(temporary_directory):
        write_workspace()
