"""Several sets of detections in one workspace."""

import shutil
from pathlib import Path

import pytest

import hoi_pipeline as hoi
from hoi_pipeline.configs.training import parse_overrides
from hoi_pipeline.errors import InputError
from hoi_pipeline.pipeline.stages import detect_worker
from hoi_pipeline.pipeline.stages.embed import EmbedStage
from hoi_pipeline.pipeline.workspace.workspace import open_workspace
from tests.factories import QUICK_SETTINGS, write_file
from tests.support.zero_shot import write_zero_shot_model

WORKSPACE = Path("hoi-work/filmed")
OPTIONS = {"detector": "demo-colours", "exact": True, "limit": 1}


def test_cache_remembers_its_detections(video_dataset, cli):
    hoi.detect(video_dataset, **OPTIONS)
    hoi.build_cache(limit=1)
    cli("detect", "--detections", "sparse", "--detector", "demo-colours", "--exact", "--every", 5, "--limit", 2)
    assert cli("build-cache", "--detections", "sparse", "--limit", 2, "--json")["done"] == 2
    assert hoi.build_cache(cache="sparse", limit=2).skipped == 2
    stages = hoi.status()["datasets"]["filmed"]["stages"]
    done_counts = {name: counts["done"] for name, counts in stages.items()}
    assert done_counts == {"detections": 1, "detections-sparse": 2, "cache": 1, "cache-sparse": 2}
    result = hoi.build_cache(cache="sparse", detections="default", limit=2)
    assert (result.done, result.failed) == (1, 1)


@pytest.mark.parametrize(("name", "message"), [("absent", "no detections named 'absent'"), ("../up", "not valid")])
def test_invalid_name_is_rejected(video_dataset, name, message):
    with pytest.raises(InputError, match=message):
        hoi.build_cache(video_dataset, detections=name)


def test_embeddings_are_shared_only_if_the_dataset_has_poses(video_dataset):
    assert EmbedStage(open_workspace(video_dataset).select_detections("other")).name == "embeddings"
    shutil.rmtree(video_dataset / "poses")
    assert EmbedStage(open_workspace(video_dataset).select_detections("other")).name == "embeddings-other"


def test_submit_passes_the_names_to_each_stage(video_dataset):
    options = {"dataset": video_dataset, "detector": "demo-colours", "detections": "other"}
    scripts = {job["stage"]: job["script"] for job in hoi.submit("run", options, dry_run=True)["jobs"]}
    assert all("--detections=other" in scripts[stage] for stage in ("settle", "detect", "build-cache"))
    assert all("--cache=other" in scripts[stage] for stage in ("build-cache", "train"))


def test_runs_on_two_detectors_are_compared_and_predict(video_dataset, cli, monkeypatch):
    write_file(video_dataset / "prior.yaml", "drink: [cup]\n")
    owl_directory = write_zero_shot_model(Path("owl-model"), "owlv2")
    options = {"exact": True, "every": 1000, "settings": parse_overrides([*QUICK_SETTINGS, "appearance=false"])}
    hoi.run(video_dataset, detector="demo-colours", name="colours", **options)
    hoi.run(video_dataset, detector=owl_directory, detections="owl", name="owl", **options)
    assert "Is owl better than colours?" in cli("report", "colours", "owl")

    loaded_prompts = []
    get_detector = detect_worker.get_detector

    def record_prompts(settings, *arguments):
        loaded_prompts.append(settings.prompts)
        return get_detector(settings, *arguments)

    monkeypatch.setattr(detect_worker, "get_detector", record_prompts)
    video = min((video_dataset / "videos").iterdir())
    arguments = ["predict", "owl", video, "--poses", next((video_dataset / "poses").glob(f"{video.stem}.*")), "--json"]
    stored_result = cli(*arguments)
    assert not loaded_prompts
    shutil.rmtree(WORKSPACE / "detections-owl")
    (video_dataset / "prior.yaml").unlink()
    assert cli(*arguments)["clips"] == stored_result["clips"]
    assert set(loaded_prompts) == {("cup", "person")}
