"""Embeddings from `embed` through `build-cache` to `predict`, with and without the other inputs."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import hoi_pipeline as hoi
from hoi_pipeline.features.embeddings.storage import read_embeddings
from hoi_pipeline.features.storage import read_clip
from hoi_pipeline.training.runs.storage import Run
from tests import factories
from tests.support.backbones import write_tiny_backbone
from tests.support.person_detector import PersonDetector

WORKSPACE = Path("hoi-work/colors")
FRAME_COUNT = 20
QUICK_SETTINGS = {"epochs": 2, "members": 2, "width": 16}


@pytest.fixture(scope="module")
def backbone(tmp_path_factory):
    return write_tiny_backbone(tmp_path_factory.mktemp("backbone"))


def write_dataset(*, with_poses):
    """Write 12 videos whose color is their label. With poses, clips 00 and 01 have no person."""
    root = Path("colors")
    clip_rows = []
    for subject, take in np.ndindex(3, 4):
        clip_id = f"{subject}{take}"
        images = factories.generate_noise_images(FRAME_COUNT, seed=4 * subject + take) // 4
        images[..., take % 2] += 150
        factories.write_video(root / "videos" / f"{clip_id}.mp4", images)
        clip_rows.append((clip_id, ("red", "green")[take % 2], subject))
        if with_poses:
            joints = [("head", 30, 8), ("left_hand", 40, 30), ("right_hand", 20, 35)]
            visible_joints = [] if clip_id in ("00", "01") else joints
            pose_rows = [(frame, *joint) for frame in range(FRAME_COUNT) for joint in visible_joints]
            factories.write_table(root / "poses" / f"{clip_id}.csv", "frame,joint,x,y", pose_rows)
    factories.write_table(root / "clips.csv", "clip,label,subject", clip_rows)
    segment_rows = [(clip_id, 0, FRAME_COUNT, label) for clip_id, label, _ in clip_rows]
    factories.write_table(root / "segments.csv", "clip,start,end,label", segment_rows)
    return root


def assert_predict_reproduces_test_probabilities(run_directory, dataset):
    stored = Run.open(run_directory).read_fold_predictions(1)
    result = hoi.load(run_directory).predict(dataset)
    probabilities = {clip["clip"]: clip["top"][0]["probability"] for clip in result["clips"]}
    assert not result["failures"]
    assert [probabilities[name] for name in stored.sample_names] == pytest.approx(stored.probabilities.max(1), abs=1e-3)


def test_cache_is_stale_exactly_when_its_embeddings_change(backbone):
    dataset = write_dataset(with_poses=True)
    hoi.build_cache(dataset, objects="none")
    assert "appearance" not in read_clip(WORKSPACE / "cache/02.h5").provenance

    hoi.embed(dataset, backbone=backbone, limit=10)
    result = hoi.build_cache(dataset)
    assert result.done == 10
    assert ["Run `embed`" in message for message in result.failures.values()] == [True, True]

    hoi.embed(dataset)
    assert hoi.build_cache(dataset).done == 2
    clip = read_clip(WORKSPACE / "cache/02.h5")
    embeddings = read_embeddings(WORKSPACE / "embeddings/02.h5")
    np.testing.assert_array_equal(clip.extra_arrays["appearance"], embeddings.embeddings)
    assert clip.extra_arrays["appearance_index"][embeddings.frames].tolist() == list(range(len(embeddings.frames)))

    hoi.embed(dataset, backbone=write_tiny_backbone(Path("other"), seed=1), overwrite=True)
    with pytest.raises(hoi.InputError, match="12 of 12 clips"):
        hoi.CacheDataset(dataset)
    assert hoi.build_cache(dataset).done == 12


def test_predict_needs_the_video_and_backbone_only_if_the_run_uses_appearance(backbone):
    dataset = write_dataset(with_poses=True)
    hoi.embed(dataset, backbone=backbone)
    hoi.build_cache(dataset)
    run_directory = hoi.train(dataset, settings=QUICK_SETTINGS).run
    skeleton_run_directory = hoi.train(dataset, settings=QUICK_SETTINGS | {"appearance": False}).run
    files = {"video": dataset / "videos/01.mp4", "poses": dataset / "poses/01.csv"}

    assert_predict_reproduces_test_probabilities(run_directory, dataset)
    assert hoi.load(skeleton_run_directory).predict(poses=dataset / "poses/02.csv")["clips"]
    with pytest.raises(hoi.InputError, match="needs the video of 02"):
        hoi.load(run_directory).predict(poses=dataset / "poses/02.csv")

    moved_directory = shutil.copytree(run_directory, "elsewhere/runs/run")
    assert hoi.load(moved_directory, backbone=backbone).predict(**files)["clips"][0]["label"] == "green"
    with pytest.raises(hoi.InputError, match="Pass its path as --backbone"):
        hoi.load(moved_directory).predict(dataset)
    with pytest.raises(hoi.InputError, match="not those of the run's backbone"):
        hoi.load(moved_directory, backbone=write_tiny_backbone(Path("other"), seed=1)).predict(dataset)


@pytest.mark.parametrize("detector", ["none", "person-detector"])
def test_dataset_without_poses_trains_and_predicts_on_appearance(backbone, detector):
    hoi.register("detector", "person-detector", PersonDetector)
    dataset = write_dataset(with_poses=False)
    hoi.detect(dataset, detector=detector, pose_model="none", every=1)
    with pytest.raises(hoi.InputError, match="neither poses nor embeddings"):
        hoi.build_cache(dataset)

    hoi.embed(dataset, backbone=backbone)
    assert hoi.build_cache(dataset, objects="none").done == 12
    assert hoi.CacheDataset(dataset)[0]["valid"].tolist() == [[[False]]] * FRAME_COUNT
    check_result = hoi.check(dataset)
    assert (check_result["problems"], check_result["nobody"], check_result["frames"]) == ([], [], 12 * FRAME_COUNT)

    result = hoi.train(dataset, settings=QUICK_SETTINGS)
    assert result.metrics["accuracy"] == 100
    assert_predict_reproduces_test_probabilities(result.run, dataset)

    model = hoi.load(hoi.train(dataset, task="segmentation", settings=QUICK_SETTINGS).run)
    (clip,) = model.predict(dataset / "videos/01.mp4", render="out.mp4")["clips"]
    assert [segment["label"] for segment in clip["segments"]] == ["green"]
