import functools
import shutil
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import h5py
import pytest

import hoi_pipeline as hoi
from hoi_pipeline.data.dataset import Clip
from hoi_pipeline.data.structures.boxes import Boxes
from hoi_pipeline.detection.detectors.color import ColorDetector
from hoi_pipeline.pipeline.demo import command as demo_command
from hoi_pipeline.pipeline.execution.sharding import partition_clips
from tests import factories
from tests.factories import QUICK_SETTINGS, write_file

DETECTOR_OPTIONS = ("--detector", "demo-colours", "--exact")


def read_modification_times():
    return {path: path.stat().st_mtime_ns for path in Path("hoi-work").rglob("*") if path.is_file()}


def get_clip_counts(result):
    return result["done"], result["skipped"], result["failed"]


def test_documented_commands_run_on_ntu(oracle_weights, monkeypatch, cli):
    factories.write_ntu_dataset(Path("datasets/ntu60"), frames=2)
    monkeypatch.setenv("HOI_CACHE", str(oracle_weights.parent))
    assert "6 done" in cli("detect", "--dataset", "ntu60")
    assert "6 done" in cli("build-cache")
    assert "accuracy" in cli("train")
    with h5py.File("hoi-work/ntu60/cache/S001C001P001R001A002.h5") as file:
        assert (file.attrs["label"], file["objects/boxes"].shape) == ("eat meal/snack", (2, 10, 4))


def test_demo_accuracy_is_higher_with_objects(cli, monkeypatch):
    """The dataset and the model are smaller than the demo's, for speed."""
    monkeypatch.setattr(demo_command, "generate_dataset", functools.partial(demo_command.generate_dataset, takes=1))
    monkeypatch.setattr(demo_command, "_SETTINGS", demo_command._SETTINGS | {"members": 2, "graphs": 0, "width": 32})
    result = cli("demo", "--json")
    assert result["metrics"]["accuracy"] > 90 > 70 > result["without_objects"]["accuracy"]
    assert "generated" in result["about"]


def test_rerun_skips_all_clips_after_moving_workspace_and_deleting_videos(video_dataset, cli):
    first_result = cli("run", "--dataset", video_dataset, *DETECTOR_OPTIONS, *QUICK_SETTINGS, "--json")
    modification_times = read_modification_times()
    second_result = cli("run", *QUICK_SETTINGS, "--json")
    assert [get_clip_counts(stage) for stage in second_result["stages"].values()] == [(0, 24, 0)] * 2
    assert (second_result["metrics"], read_modification_times()) == (first_result["metrics"], modification_times)
    Path("moved").mkdir()
    for name in ("filmed", "hoi-work"):
        shutil.move(name, "moved")
    shutil.rmtree("moved/filmed/videos")
    assert get_clip_counts(cli("build-cache", "--work", "moved/hoi-work", "--json")) == (0, 24, 0)
    assert (
        cli("evaluate", Path(first_result["run"]).name, "--work", "moved/hoi-work", "--json")["metrics"]
        == first_result["metrics"]
    )


def test_truncated_file_fails_only_its_clip(video_dataset, cli):
    original_contents = {
        path: path.read_bytes() for path in (video_dataset / "videos/0003.mp4", video_dataset / "poses/0005.csv")
    }
    for path, content in original_contents.items():
        write_file(path, content[: len(content) * 2 // 3])
    assert "0003.mp4 is truncated" in cli("detect", "--dataset", video_dataset, *DETECTOR_OPTIONS, status=1)
    result = cli("build-cache", "--json", status=1)
    assert (get_clip_counts(result), "0005.csv" in result["failures"]["0005"]) == ((22, 0, 2), True)
    assert "0003.mp4 is truncated" in cli("status")
    assert "--partial" in cli("train", *QUICK_SETTINGS, status=2)
    assert cli("train", *QUICK_SETTINGS, "--partial", "--json")["left_out"] == ["0003", "0005"]
    for path, content in original_contents.items():
        write_file(path, content)
    assert (get_clip_counts(cli("detect", "--json")), get_clip_counts(cli("build-cache", "--json"))) == (
        (1, 23, 0),
        (2, 22, 0),
    )
    assert "truncated" not in cli("status")


def test_prior_change_keeps_detections_and_detector_change_requires_overwrite(video_dataset, cli):
    cli("detect", "--dataset", video_dataset, *DETECTOR_OPTIONS, "--limit", 4)
    cli("build-cache", "--limit", 4)
    write_file(video_dataset / "prior.yaml", "drink: [cup]")
    stages = cli("status", "--json")["datasets"]["filmed"]["stages"]
    assert (stages["detections"]["done"], stages["cache"]["stale"], stages["cache"]["missing"]) == (4, 4, 20)
    assert "--threshold" in cli("build-cache", "--threshold", 0.01, status=2)
    assert "--overwrite" in cli("detect", "--every", 3, status=2)
    assert get_clip_counts(cli("detect", "--every", 3, "--overwrite", "--limit", 4, "--json")) == (4, 0, 0)


def test_shards_and_workers_process_each_clip_once(video_dataset, cli):
    shard_results = [
        cli(
            "detect",
            "--dataset",
            video_dataset,
            *DETECTOR_OPTIONS,
            "--shard",
            f"{shard_index}/3",
            "--jobs",
            job_count,
            "--json",
        )
        for shard_index, job_count in enumerate((2, 1, 1))
    ]
    assert sum(result["done"] for result in shard_results) == 24
    assert get_clip_counts(cli("detect", "--json")) == (0, 24, 0)


def test_shards_are_balanced_by_frame_count():
    clips = [Clip(id=str(index), frames=frame_count) for index, frame_count in enumerate([900, 10, 400, 10, 480])]
    shards = partition_clips(clips, 2, lambda clips: [clip.frames for clip in clips])
    assert [sum(clip.frames for clip in shard) for shard in shards] == [900, 900]


def test_audit_of_unmeasured_detector_is_shared_by_shards(video_dataset, cli):
    assert "Auditing" in cli("detect", "--dataset", video_dataset, "--detector", "demo-colours", "--shard", "0/2")
    assert "Auditing" not in cli("detect", "--shard", "1/2")
    settings = {h5py.File(path).attrs["settings"] for path in Path("hoi-work/filmed/detections").iterdir()}
    assert (len(settings), '"every": "auto"' in settings.pop()) == (1, True)
    audit = cli("detect", "--audit", "--json")
    assert audit["recall"] >= 95 <= audit["recall_near_hands"]


def test_settings_that_fail_the_audit_are_not_used(video_dataset):
    class UnstableDetector(ColorDetector):
        """Changes the categories with each image's content, so that no frame can be skipped."""

        def find(self, prepared):
            return [
                Boxes.of(boxes.vocabulary, box=boxes.box, category=(boxes.category + int(image.sum() % 5)) % 5)
                for boxes, image in zip(super().find(prepared), prepared, strict=True)
            ]

    hoi.register("detector", "flickering", UnstableDetector)
    result = hoi.detect(video_dataset, detector="flickering")
    assert result.counts["examined"] == result.counts["frames"]


def test_corrupt_cache_file_is_reported_and_rebuilt(table_dataset, cli):
    cli("build-cache", "--dataset", table_dataset)
    path = Path("hoi-work/tabled/cache/001.h5")
    write_file(path, path.read_bytes()[:500])
    assert "001" in cli("train", status=2)
    assert get_clip_counts(cli("build-cache", "--json")) == (1, 11, 0)


@pytest.mark.parametrize("error", [OSError(28, "No space left on device"), OSError(30, "Read-only file system")])
def test_write_error_stops_stage_and_keeps_finished_files(table_dataset, cli, monkeypatch, error):
    cli("build-cache", "--dataset", table_dataset, "--limit", 3)
    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", Mock(side_effect=error))
        assert f"cannot be written: {error.strerror}" in cli("build-cache", status=2)
    assert not list(Path("hoi-work").rglob("*.tmp"))
    assert get_clip_counts(cli("build-cache", "--json")) == (9, 3, 0)


def test_commands_without_models_import_neither_torch_nor_mmdet(table_dataset):
    commands = [
        ["--help"],
        ["build-cache", "--dataset", "tabled"],
        ["check"],
        ["status"],
        ["score", *["tabled/segments.csv"] * 2],
    ]
    script = f"""import sys
from hoi_pipeline.pipeline.cli import app
for arguments in {commands}:
    assert not app(arguments, standalone_mode=False)
assert not {{"torch", "mmdet"}} & sys.modules.keys()"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_named_cache_is_independent_and_used_by_its_runs(table_dataset, cli):
    cli("build-cache", "--dataset", table_dataset, "--objects", "none")
    assert "build-cache --cache small" in cli("train", "--cache", "small", *QUICK_SETTINGS, status=2)
    assert "is not valid" in cli("build-cache", "--cache", "../small", status=2)
    assert get_clip_counts(cli("build-cache", "--cache", "small", "--slots", 3, "--json")) == (12, 0, 0)
    assert get_clip_counts(cli("build-cache", "--cache", "small", "--json")) == (0, 12, 0)
    assert get_clip_counts(cli("build-cache", "--json")) == (0, 12, 0)
    assert not hoi.CacheDataset()[0]["seen"].any()
    assert hoi.CacheDataset(cache="small")[0]["seen"].any()

    result = cli("train", "--cache", "small", *QUICK_SETTINGS, "--json")
    shutil.rmtree("hoi-work/tabled/cache")

    model = hoi.load(result["run"])
    assert model.columns.slots == 3
    assert cli("evaluate", result["run"], "--json")["metrics"].items() >= result["metrics"].items()
    assert len(model.predict(table_dataset)["clips"]) == 12
