"""`predict` reuses the workspace's detections, poses and embeddings exactly when they would be the same."""

import shutil
from collections import Counter
from pathlib import Path

import pytest

import hoi_pipeline as hoi
from hoi_pipeline.pipeline.stages import detect_worker, embed
from tests import factories
from tests.support.backbones import write_tiny_backbone
from tests.support.person_detector import PersonDetector

DETECTOR_NAME = "person-detector"
ALL_MODELS = {"detector": 1, "pose_model": 1, "backbone": 1}
FRAME_COUNT = 4


def write_person_video(path, seed):
    images = factories.generate_noise_images(FRAME_COUNT, seed=seed) // 4 + 150
    images[:, 8:40, 20 + seed : 36 + seed] = 0
    return factories.write_video(path, images)


def write_dataset(root):
    for index in range(4):
        write_person_video(root / "videos" / f"{index}.mp4", index)
    rows = [(index, "ab"[index % 2], "test" if index > 1 else "train", 30) for index in range(4)]
    factories.write_table(root / "clips.csv", "clip,label,split,fps", rows)
    return root


def train_run(directory, dataset, **options):
    hoi.register("detector", DETECTOR_NAME, PersonDetector)
    settings = {"epochs": 1, "members": 1, "width": 16}
    backbone = write_tiny_backbone(directory / "backbone")
    return hoi.run(dataset, work=directory / "work", backbone=backbone, settings=settings, **options).run


@pytest.fixture(scope="module")
def source_run(tmp_path_factory):
    directory = tmp_path_factory.mktemp("source")
    pose_model = factories.write_tiny_pose_model(directory / "vitpose")
    dataset = write_dataset(directory / "data")
    return train_run(directory, dataset, detector=DETECTOR_NAME, pose_model=pose_model, exact=True)


@pytest.fixture
def run(source_run):
    shutil.copytree(source_run.parents[3], ".", dirs_exist_ok=True)
    return Path("work/data/runs", source_run.name)


@pytest.fixture
def count_loads(monkeypatch):
    """Return a function that predicts one video, and returns its probabilities and the loads of each model."""
    load_counts = Counter()

    def patch_loader(module, function_name, model_name):
        load_model = getattr(module, function_name)

        def load_and_count(*arguments, **options):
            load_counts[model_name] += 1
            return load_model(*arguments, **options)

        load_and_count.cache_clear = getattr(load_model, "cache_clear", None)
        monkeypatch.setattr(module, function_name, load_and_count)

    patch_loader(detect_worker, "get_detector", "detector")
    patch_loader(detect_worker, "get_cached_estimator", "pose_model")
    patch_loader(embed, "get_cached_backbone", "backbone")

    def predict_video(run, video, poses=None, **options):
        load_counts.clear()
        (clip,) = hoi.load(run, **options).predict(video, poses=poses)["clips"]
        return {entry["label"]: entry["probability"] for entry in clip["top"]}, dict(load_counts)

    return predict_video


def test_renamed_video_loads_no_model_and_gives_the_same_result(run, count_loads):
    shutil.copy("data/videos/2.mp4", "renamed.mp4")
    probabilities, load_counts = count_loads(run, "renamed.mp4")
    assert load_counts == {}
    for stage_name in ("detections", "embeddings"):
        shutil.rmtree(Path("work/data", stage_name))
    assert count_loads(run, "renamed.mp4") == (pytest.approx(probabilities, abs=1e-4), ALL_MODELS)


def test_single_person_has_the_appearance_of_the_clip(run):
    model = hoi.load(run)
    (clip,) = model.predict("data/videos/2.mp4")["clips"]
    (person,) = model.predict("data/videos/2.mp4", per_person=True)["clips"][0]["people"]
    assert person["top"] == [pytest.approx(entry, abs=1e-4) for entry in clip["top"]]


def test_new_content_under_a_stored_name_is_detected(run, count_loads):
    assert count_loads(run, write_person_video(Path("data/videos/2.mp4"), 9))[1] == ALL_MODELS


def test_detections_with_other_settings_are_not_reused(run, count_loads):
    hoi.detect("data", work="work", every=2, overwrite=True)
    hoi.embed("data", work="work")
    assert count_loads(run, "data/videos/2.mp4")[1] == ALL_MODELS


def test_corrupt_embeddings_are_computed_again(run, count_loads):
    factories.write_file(Path("work/data/embeddings/2.h5"), "truncated")
    assert count_loads(run, "data/videos/2.mp4")[1] == {"backbone": 1}


def test_passed_models_are_compared_by_content(run, count_loads):
    assert count_loads(run, "data/videos/2.mp4", pose_model="vitpose", backbone="backbone")[1] == {}
    assert count_loads(run, "data/videos/2.mp4", detector="demo-colours")[1] == ALL_MODELS
    with pytest.raises(hoi.InputError, match="not those of the run's backbone"):
        count_loads(run, "data/videos/2.mp4", backbone=write_tiny_backbone(Path("other"), seed=1))


def test_embeddings_are_reused_only_with_the_same_pose_file(count_loads):
    dataset = write_dataset(Path("data"))
    for index in range(4):
        joints = [("head", 30 + index, 8), ("left_hand", 40, 30), ("right_hand", 20, 35)]
        rows = [(frame, *joint) for frame in range(FRAME_COUNT) for joint in joints]
        factories.write_table(dataset / "poses" / f"{index}.csv", "frame,joint,x,y", rows)
    run = train_run(Path().absolute(), dataset, detector=DETECTOR_NAME, exact=True)
    assert count_loads(run, "data/videos/2.mp4", poses="data/poses/2.csv")[1] == {}
    assert count_loads(run, "data/videos/2.mp4", poses="data/poses/3.csv")[1] == {"backbone": 1}
