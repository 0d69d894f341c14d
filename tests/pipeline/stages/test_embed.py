import shutil
from pathlib import Path

import numpy as np
import pytest

import hoi_pipeline as hoi
from hoi_pipeline.features.embeddings.storage import read_embeddings
from hoi_pipeline.pipeline.stages.embed import EmbedStage, embed_video
from hoi_pipeline.pipeline.stages.plan import select_stages
from hoi_pipeline.pipeline.workspace.outputs import check_output_paths
from hoi_pipeline.pipeline.workspace.workspace import open_workspace
from tests.factories import QUICK_SETTINGS
from tests.support.backbones import write_tiny_backbone

EMBEDDINGS_DIRECTORY = Path("hoi-work/filmed/embeddings")


@pytest.fixture(scope="module")
def backbone(tmp_path_factory):
    return write_tiny_backbone(tmp_path_factory.mktemp("backbone"))


def get_state_counts():
    return hoi.status()["datasets"]["filmed"]["stages"]["embeddings"]


def test_stage_resumes_and_matches_embed_video(video_dataset, backbone):
    assert hoi.embed(video_dataset, backbone=backbone, limit=1).done == 1
    result = hoi.embed(limit=2)
    assert (result.done, result.skipped) == (1, 1)
    stage = EmbedStage(open_workspace())
    clip = stage.workspace.catalog.clips[0]
    stored = read_embeddings(stage.get_output_path(clip.id))
    assert stored.embeddings.shape[1:] == (4, 16)
    assert stored.valid.all()
    skeleton = stage.workspace.dataset.read_skeleton(clip)
    computed = embed_video(stage.get_provenance(), clip, skeleton, None, "auto", backbone)
    np.testing.assert_array_equal(computed.embeddings, stored.embeddings)
    with pytest.raises(hoi.InputError, match="reserved"):
        check_output_paths([stage.get_output_path(clip.id)], overwrite=True)


def test_deleted_video_is_current_and_changed_poses_are_stale(video_dataset, backbone):
    hoi.embed(video_dataset, backbone=backbone, limit=2)
    first_clip, second_clip = open_workspace().catalog.clips[:2]
    first_clip.video.unlink()
    assert get_state_counts()["done"] == 2
    shutil.copy(second_clip.poses[0], first_clip.poses[0])
    assert get_state_counts()["stale"] == 1
    assert hoi.embed(limit=2).failure_codes == {first_clip.id: "missing_video"}


def test_another_backbone_requires_overwrite(video_dataset, backbone):
    hoi.embed(video_dataset, backbone=backbone, limit=1)
    other_backbone = write_tiny_backbone(Path("other"), seed=1)
    with pytest.raises(hoi.InputError, match="--overwrite"):
        hoi.embed(backbone=other_backbone, limit=1)
    assert hoi.embed(backbone=other_backbone, limit=1, overwrite=True).done == 1


@pytest.mark.parametrize(
    "options", [{"settings": {"appearance": False}}, {"recipe": "paper"}, {"detector": "demo-colours"}]
)
def test_run_omits_embed_if_appearance_is_unused(video_dataset, options):
    assert "embed" not in [spec.command for spec in select_stages("run", open_workspace(video_dataset), options)]


def test_run_without_detector_or_poses_trains_on_whole_frames(video_dataset, backbone, cli):
    shutil.rmtree(video_dataset / "poses")
    options = ["--dataset", video_dataset, "--detector", "none", "--pose-model", "none", "--backbone", backbone]
    plan = cli("submit", "--dry-run", "--json", "--", "run", *options)
    assert [job["stage"] for job in plan["jobs"]] == ["settle", "embed", "build-cache", "train"]
    result = cli("run", *options, *QUICK_SETTINGS, "--json")
    assert list(result["stages"]) == ["embed", "build-cache"]
    assert result["run"]
    embeddings = read_embeddings(next(EMBEDDINGS_DIRECTORY.iterdir()))
    assert embeddings.valid.any(0).tolist() == [True, False, False, False]


def test_timeline_of_detections_saves_a_decoding_pass(video_dataset, backbone, monkeypatch):
    hoi.embed(video_dataset, backbone=backbone, limit=1)
    (path,) = EMBEDDINGS_DIRECTORY.iterdir()
    expected = path.read_bytes()
    path.unlink()
    hoi.detect(detector="demo-colours", exact=True, limit=1)
    monkeypatch.setattr("hoi_pipeline.pipeline.stages.embed_worker.measure_timeline", pytest.fail)
    assert hoi.embed(limit=1).done == 1
    assert path.read_bytes() == expected
