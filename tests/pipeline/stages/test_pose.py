"""Datasets with videos and no poses, with a small random ViTPose."""

import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest

import hoi_pipeline as hoi
from hoi_pipeline.data.io.video import read_frames
from hoi_pipeline.features.storage import read_clip
from tests import factories
from tests.support.person_detector import PersonDetector

GUIDE_PATH = Path(__file__).parents[3] / "docs" / "own-data.md"
DETECTOR_NAME = "person-detector"
QUICK_SETTINGS = (*factories.QUICK_SETTINGS, "appearance=false")


@pytest.fixture(scope="module")
def pose_model(tmp_path_factory):
    hoi.register("detector", DETECTOR_NAME, PersonDetector)
    return factories.write_tiny_pose_model(tmp_path_factory.mktemp("vitpose"))


def test_commands_in_own_data_guide_succeed(video_dataset, pose_model, cli):
    """The only changes are small models instead of downloaded ones, and fewer epochs."""
    for row in (video_dataset / "clips.csv").read_text().splitlines()[1:13]:
        clip_id, label = row.split(",")[:2]
        video_content = (video_dataset / "videos" / f"{clip_id}.mp4").read_bytes()
        factories.write_file(Path("kitchen/videos", label, f"{clip_id}.mp4"), video_content)
        factories.write_elan_file(
            Path("kitchen/labels", f"{clip_id}.eaf"), {"hands": [(0, 300, "rest"), (300, 1200, label)]}
        )
    shutil.copy(video_dataset / "videos/0020.mp4", "new.mp4")
    shutil.copytree(video_dataset, "lab")
    shutil.copy(video_dataset / "poses/0020.csv", "new.csv")
    commands = re.findall(r"(?m)^hoi-pipeline (.*)", GUIDE_PATH.read_text())
    assert len(commands) >= 8
    for command in commands:
        arguments = shlex.split(command.replace("facebook/detr-resnet-50", DETECTOR_NAME), comments=True)
        if DETECTOR_NAME in arguments and "lab" not in arguments:
            arguments += ["--pose-model", pose_model]
        if arguments[0] in ("run", "train"):
            arguments += QUICK_SETTINGS
        cli(*arguments)
    skeleton = read_clip(Path("hoi-work/kitchen/cache/0001.h5")).skeleton
    assert skeleton.layout.name == "coco-17"
    assert skeleton.valid.any((1, 2)).all()


def test_video_without_people_is_cached_with_estimator_layout(pose_model):
    factories.write_video(Path("own/videos/empty.mp4"), [np.full((48, 64, 3), 200, np.uint8)] * 5)
    hoi.detect("own", detector=DETECTOR_NAME, pose_model=pose_model, exact=True)
    assert hoi.build_cache("own").counts["empty_clips"] == 1
    skeleton = read_clip(Path("hoi-work/own/cache/empty.h5")).skeleton
    assert (skeleton.joints.shape, skeleton.units, skeleton.valid.any()) == ((5, 1, 17, 2), "px", False)


def test_single_recording_with_intermittent_person_trains_segmenter(video_dataset, pose_model, cli):
    images = []
    for clip_id in ("0001", "0003", "0002", "0004"):
        images += [frame.to_image() for frame in read_frames(video_dataset / f"videos/{clip_id}.mp4")][:20]
        images += [np.full_like(images[0], 210)] * 10
    factories.write_video(Path("own/videos/day.mp4"), images, fps=10)
    segments = [(3000 * index, 3000 * index + 2000, "ab"[index % 2]) for index in range(4)]
    factories.write_elan_file(Path("own/day.eaf"), {"action": segments})
    model_options = ["--detector", DETECTOR_NAME, "--pose-model", pose_model]
    output = cli("run", "--dataset", "own", *model_options, "--task", "segmentation", *QUICK_SETTINGS)
    assert "last fifth" in output
    has_person = read_clip(Path("hoi-work/own/cache/day.h5")).skeleton.valid.any(2)
    assert has_person.tolist() == [[index % 30 < 20] for index in range(120)]
    assert "never on both sides" in cli("train", status=2)
