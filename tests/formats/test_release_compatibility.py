"""A workspace written by release 0.2.0 stays current, and training results do not change.

These tests use only the public API, the command line and the documented file formats, so a refactoring must pass them
without changes to this file, generate_release_fixture.py or the fixtures.
"""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest

import hoi_pipeline as hoi
from tests.formats import generate_release_fixture as release

STORED_WORKSPACE = release.FIXTURE_DIRECTORY / "workspace"
WORKSPACE = Path("hoi-work")
EXPECTED = json.loads((release.FIXTURE_DIRECTORY / "expected.json").read_text())
CLIP_COUNTS = {"provided": 6, "detected": 4, "estimated": 3}
STAGES = {
    "provided": {"cache"},
    "detected": {"detections", "cache", "cache-small"},
    "estimated": {"detections", "cache"},
}
CACHES = [("provided", None), ("detected", None), ("detected", "small"), ("estimated", None)]
INFERENCE_TOLERANCE = 2e-4
TRAINING_TOLERANCE = 5e-3


def set_video_mtimes(offset_seconds):
    """Sets every video's modification time relative to the detections', since git does not store these times."""
    detections_mtime = 1_700_000_000
    for path in WORKSPACE.glob("*/detections/*.h5"):
        os.utime(path, (detections_mtime, detections_mtime))
    video_mtime = detections_mtime + offset_seconds
    for path in Path().glob("*/videos/*.mp4"):
        os.utime(path, (video_mtime, video_mtime))


@pytest.fixture(autouse=True)
def copied_workspace(tmp_path, monkeypatch):
    release.copy_fixture(tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("HOI_WORK", raising=False)
    set_video_mtimes(-60)
    release.register_detector()


@pytest.fixture
def single_thread():
    import torch

    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(thread_count)


def assert_matches(actual, expected, tolerance, location="result"):
    """Compares JSON values recursively. Floats may differ by `tolerance`, and `actual` may have additional keys."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert key in actual, f"{location} has no key {key!r}"
            assert_matches(actual[key], value, tolerance, f"{location}.{key}")
    elif isinstance(expected, list):
        assert len(actual) == len(expected), location
        for index, value in enumerate(expected):
            assert_matches(actual[index], value, tolerance, f"{location}[{index}]")
    elif isinstance(expected, float):
        assert actual == pytest.approx(expected, abs=tolerance), location
    else:
        assert actual == expected, location


def assert_same_hdf5(actual_path, expected_path, tolerance):
    """Compares the fingerprint, the documented attributes and every array of `expected_path`."""
    attributes = {"fingerprint", "format_version", "clip", "label", "subject", "image_size", "units", "up_axis"}
    attributes |= {"dropped_bodies", "score_floor", "weights_hash"}
    with h5py.File(actual_path) as actual, h5py.File(expected_path) as expected:
        assert expected.attrs["fingerprint"]
        for name in attributes & set(expected.attrs):
            np.testing.assert_array_equal(actual.attrs[name], expected.attrs[name], err_msg=name)
        for name in {"layout", "provenance", "settings"} & set(expected.attrs):
            assert_matches(json.loads(actual.attrs[name]), json.loads(expected.attrs[name]), 0, name)
        names = []
        expected.visit(names.append)
        for name in names:
            if isinstance(expected[name], h5py.Group):
                continue
            actual_array = actual[name][()]
            expected_array = expected[name][()]
            if expected_array.dtype.kind == "f":
                np.testing.assert_allclose(actual_array, expected_array, atol=tolerance, err_msg=name, strict=True)
            else:
                np.testing.assert_array_equal(actual_array, expected_array, err_msg=name, strict=True)


def assert_same_stage_output(relative_directory, tolerance):
    expected_paths = sorted((STORED_WORKSPACE / relative_directory).glob("*.h5"))
    assert expected_paths
    for expected_path in expected_paths:
        assert_same_hdf5(WORKSPACE / relative_directory / expected_path.name, expected_path, tolerance)


def assert_all_current(status):
    assert set(status["datasets"]) == set(STAGES)
    for dataset, stages in STAGES.items():
        counts = {"done": CLIP_COUNTS[dataset], "stale": 0, "failed": 0, "missing": 0}
        assert_matches(status["datasets"][dataset]["stages"], dict.fromkeys(stages, counts), 0, dataset)


def get_run_directory(run_key):
    return WORKSPACE / release.RUN_OPTIONS[run_key]["dataset"] / "runs" / EXPECTED["runs"][run_key]["name"]


def read_files(directory):
    return {path.relative_to(directory): path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def test_status_command_reports_every_stage_and_run():
    environment = os.environ | {"PYTHONPATH": str(Path(hoi.__file__).parents[1])}
    command = [sys.executable, "-m", "hoi_pipeline", "status", "--json"]
    status = json.loads(subprocess.run(command, env=environment, capture_output=True, check=True).stdout)
    assert_all_current(status)
    for run_key, expected in EXPECTED["runs"].items():
        runs = status["datasets"][release.RUN_OPTIONS[run_key]["dataset"]]["runs"]
        assert_matches(runs[expected["name"]], {"finished": [1], "metrics": expected["metrics"]}, 1e-6, run_key)
    assert status["datasets"]["provided"]["runs"][EXPECTED["unfinished"]["name"]]["finished"] == []


@pytest.mark.parametrize("video_mtime_offset", [-60, 60], ids=["older-videos", "newer-videos"])
def test_detect_and_build_cache_skip_every_clip(video_mtime_offset):
    """The pose model of `estimated` is not in the fixture, so any attempt to load it fails."""
    set_video_mtimes(video_mtime_offset)
    for dataset in ("detected", "estimated"):
        result = hoi.detect(dataset, device="cpu", jobs=1)
        assert (result.done, result.skipped, result.failed) == (0, CLIP_COUNTS[dataset], 0)
    for dataset, cache in CACHES:
        result = hoi.build_cache(dataset, cache=cache, jobs=1)
        assert (result.done, result.skipped, result.failed) == (0, CLIP_COUNTS[dataset], 0)
    assert_all_current(hoi.status())


@pytest.mark.parametrize(("dataset", "cache"), CACHES)
def test_rebuilt_cache_has_the_same_fingerprints_and_arrays(dataset, cache):
    cache_directory = Path(dataset, f"cache-{cache}" if cache else "cache")
    shutil.rmtree(WORKSPACE / cache_directory)
    assert hoi.build_cache(dataset, cache=cache, jobs=1).done == CLIP_COUNTS[dataset]
    assert_same_stage_output(cache_directory, 1e-6)


def test_repeated_detection_has_the_same_fingerprints_and_arrays():
    shutil.rmtree(WORKSPACE / "detected/detections")
    assert hoi.detect("detected", every=2, **release.DETECT_OPTIONS).done == CLIP_COUNTS["detected"]
    # Boxes between keyframes follow optical flow, whose rounding depends on the CPU.
    assert_same_stage_output(Path("detected/detections"), 0.05)


@pytest.mark.parametrize("run_key", release.RUN_OPTIONS)
def test_train_finds_and_skips_the_stored_run(run_key):
    run_directory = get_run_directory(run_key)
    stored_files = read_files(run_directory / "fold-1")
    result = hoi.train(**release.apply_upgrade_step(release.RUN_OPTIONS[run_key]))
    assert result.run.name == run_directory.name
    assert read_files(run_directory / "fold-1") == stored_files
    assert_matches(result.metrics, EXPECTED["runs"][run_key]["metrics"], 1e-6)


@pytest.mark.parametrize("run_key", release.RUN_OPTIONS)
def test_stored_run_gives_the_same_predictions_and_metrics(run_key, single_thread):
    expected = EXPECTED["runs"][run_key]
    run_directory = get_run_directory(run_key)
    predictions = release.predict_clips(run_directory, release.RUN_OPTIONS[run_key]["dataset"])
    assert_matches(predictions, expected["predictions"], INFERENCE_TOLERANCE)
    assert_matches(hoi.evaluate(run_directory, device="cpu").metrics, expected["metrics"], 1e-6)


def test_unfinished_run_resumes_from_its_checkpoint(single_thread):
    expected = EXPECTED["unfinished"]
    run_directory = hoi.train(**release.UNFINISHED_RUN_OPTIONS).run
    assert run_directory.name == expected["name"]
    log = json.loads((run_directory / "fold-1/result.json").read_text())["log"]
    # The row includes the epoch's duration, which a restart from epoch 1 would not reproduce.
    assert_matches(log[0], expected["first_epoch"], 0)
    assert_matches(release.read_training_results(run_directory), expected["results"], TRAINING_TOLERANCE)
    assert not (run_directory / "fold-1.checkpoint").exists()


@pytest.mark.parametrize("run_key", release.BASELINE_OPTIONS)
def test_one_training_epoch_matches_the_baseline(run_key, single_thread):
    baseline = json.loads(release.BASELINE_PATH.read_text())
    assert_matches(release.train_one_epoch(run_key), baseline[run_key], TRAINING_TOLERANCE)
