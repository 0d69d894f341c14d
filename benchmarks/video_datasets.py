"""The labelled video datasets, as API options. Those that are not in the shared data are read from `$HOI_DATA`."""

import csv
import dataclasses
import os
import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import hoi_pipeline as hoi
from benchmarks.common import BENCHMARK_DIRECTORY, SHARED_DATA, WORK_DIRECTORY, unpack_dataset
from hoi_pipeline.data.datasets.jhmdb import Jhmdb

_SOURCES = {
    "biisc": "dataset/biisc/videos/*.avi of github.com/edab/OpenVINO_SmartCam",
    "gmdcsa24": "`Subject 2/ADL/07.mp4` as s2_adl_07.mp4, and so on, of "
    "github.com/ekramalam/GMDCSA24-A-Dataset-for-Human-Fall-Detection-in-Videos",
    "handwash": "the videos in Mock_HandWashDataset/ of github.com/huiwen99/HandWash, as <step>/*.mp4,",
}
_BIISC_TEST_SUBJECTS = ("S002", "S003", "S004", "S005", "S006")


class MissingDatasetError(Exception):
    """The message says where to get the dataset."""


class JhmdbVideos(Jhmdb):
    """J-HMDB with its three splits and without its annotated joints."""

    def scan(self) -> hoi.Catalog:
        catalog = super().scan()
        clips = [dataclasses.replace(clip, poses=(), size=None, fps=None) for clip in catalog.clips]
        return dataclasses.replace(catalog, clips=clips, needs_poses=True)

    def get_prior(self) -> str:
        return "jhmdb"


def prepare_jhmdb_videos() -> dict[str, Any]:
    hoi.register("reader", "jhmdb-videos", JhmdbVideos)
    return unpack_dataset("jhmdb") | {"dataset": "jhmdb-videos"}


def prepare_jhmdb_annotated() -> dict[str, Any]:
    """Use a separate workspace, since `benchmarks.accuracy` detects J-HMDB with other settings."""
    return unpack_dataset("jhmdb") | {"work": WORK_DIRECTORY / "video"}


def _link_videos(name: str, source_directory: Path | None = None) -> Path:
    """Return a dataset directory whose `videos` links to `source_directory`, by default in `$HOI_DATA`."""
    source_directory = source_directory or Path(os.environ.get("HOI_DATA") or "datasets", name, "videos").absolute()
    if not source_directory.is_dir():
        raise MissingDatasetError(f"Put {_SOURCES[name]} into {source_directory}.")
    root = BENCHMARK_DIRECTORY / "data" / name
    root.mkdir(parents=True, exist_ok=True)
    if not (root / "videos").exists():
        (root / "videos").symlink_to(source_directory)
    return root


def _write_clip_table(root: Path, header: Sequence[str], rows: Iterable[Sequence[str]]) -> dict[str, Any]:
    if not (root / "clips.csv").exists():
        with (root / "clips.csv").open("w", newline="") as file:
            csv.writer(file).writerows([header, *rows])
    return {"dataset": root, "work": WORK_DIRECTORY}


def prepare_biisc() -> dict[str, Any]:
    """Select the standing clips that are not mirrored copies, with the official test subjects."""
    root = _link_videos("biisc")
    rows = []
    for path in sorted(root.glob("videos/*_STD_???.avi")):
        subject, _, action, *_ = path.stem.split("_")
        rows.append((path.stem, action, subject, "test" if subject in _BIISC_TEST_SUBJECTS else "train"))
    return _write_clip_table(root, ("clip", "label", "subject", "split"), rows)


def prepare_gmdcsa24() -> dict[str, Any]:
    root = _link_videos("gmdcsa24")
    for file_name in ("clips.csv", "segments.csv"):
        if not (root / file_name).exists():
            shutil.copyfile(SHARED_DATA / "gmdcsa24" / file_name, root / file_name)
    return {"dataset": root, "work": WORK_DIRECTORY}


def prepare_handwash() -> dict[str, Any]:
    """Treat each take as a subject, so that each fold leaves one take out."""
    root = _link_videos("handwash")
    rows = [(path.stem, path.parent.name, path.stem.split("_")[1]) for path in sorted(root.glob("videos/*/*.mp4"))]
    return _write_clip_table(root, ("clip", "label", "subject"), rows)


def prepare_bottle_video() -> dict[str, Any]:
    return _write_clip_table(_link_videos("bottles", SHARED_DATA / "videos"), ["clip"], [["bottle-detection"]])
