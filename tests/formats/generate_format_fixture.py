"""Adds the missing fixtures of the current format version: python -m tests.formats.generate_format_fixture"""

import shutil
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

import hoi_pipeline as hoi
from hoi_pipeline.data.io.hdf5 import FORMAT_VERSION
from hoi_pipeline.data.io.video import Timeline
from hoi_pipeline.detection.pose.estimator import EstimatedPoses
from hoi_pipeline.detection.storage import Detections, write_detections
from hoi_pipeline.features.build import CacheSpec, build_clip
from hoi_pipeline.features.storage import write_clip
from tests import factories

TIMES = np.array([0, 0.03, 0.2, 0.21])
RUN_OPTIONS = {
    "compact": {"settings": {"members": 1}},
    "joint": {"recipe": "paper"},
    "compact-segmenter": {"task": "segmentation", "settings": {"members": 1}},
    "compact-graphs": {"settings": {"members": 1, "graphs": 1}},
    "compact-glances": {"task": "segmentation", "settings": {"members": 1, "glances": [3, 8]}},
    "pgcn": {"task": "segmentation", "recipe": "paper", "settings": {"window": 16, "hop": 64}},
}


def build_edge_case_clip():
    """Return two people, two label tracks, 20 objects, 3D boxes and uneven times, as detections and a cached clip."""
    rng = np.random.RandomState(0)
    layout = hoi.Layout(names=["tête", "left_hand", "right_hand"], parents=[-1, 0, 0])
    frame_indices, object_track_ids = np.divmod(np.arange(80), 20)
    corner = rng.uniform(0, 50, (80, 2))
    boxes = hoi.Boxes.of(
        ("cup", "théière"),
        box=np.hstack([corner, corner + 9]),
        frame=frame_indices,
        track=object_track_ids,
        category=object_track_ids % 2,
        score=rng.uniform(0.2, 1, 80),
    )
    joints = rng.normal(size=(4, 2, 3, 3))
    joints[1, 1] = np.nan
    skeleton = hoi.Skeleton.measured(
        joints, layout, units="m", pixels=rng.uniform(0, 60, (4, 2, 3, 2)), scores=rng.uniform(size=(4, 2, 3))
    )
    segments = (hoi.Segment(0, 2, "NA", "left"), hoi.Segment(0.2, 0.22, "null", "right", timed=True))
    clip = hoi.Clip(id="007/é", label="NA", subject="01", view="top", fps=30, segments=segments)
    cache_spec = CacheSpec(
        categories=("background", *boxes.vocabulary), classes=("NA", "null"), tracks=("left", "right")
    )
    timeline = Timeline(TIMES, (80, 60))
    poses = EstimatedPoses(np.int32([0, 3]), np.int32([4, 4]), np.float32(rng.uniform(size=(2, 3, 3))), layout)
    cached_clip = build_clip(
        clip, skeleton, replace(boxes, box3d=np.float32(rng.normal(size=(80, 6)))), timeline, cache_spec
    )
    return Detections(boxes, timeline, np.array([True, False, False, True]), poses), cached_clip


def write_clip_files(directory):
    detections, cached_clip = build_edge_case_clip()
    write_detections(directory / "detections.h5", detections, settings={}, fingerprint="")
    write_clip(directory / "cache.h5", cached_clip, "")


if __name__ == "__main__":
    directory = Path(__file__).with_name(f"version-{FORMAT_VERSION}")
    if not directory.exists():
        write_clip_files(directory)
    with tempfile.TemporaryDirectory() as work:
        dataset_root = factories.write_table_dataset(Path(work, "data", "tabled"))
        for name, options in RUN_OPTIONS.items():
            if (directory / name).exists():
                continue
            settings = options.get("settings", {}) | {"width": 8, "epochs": 8}
            run = hoi.run(dataset_root, work=work, **options | {"settings": settings}).run
            shutil.copytree(run, directory / name, ignore=shutil.ignore_patterns("tensorboard"))
