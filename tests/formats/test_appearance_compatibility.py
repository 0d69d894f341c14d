"""Embeddings and appearance runs written by release 0.3.0 stay current, and give the same predictions."""

import json
from pathlib import Path

import pytest

import hoi_pipeline as hoi
from tests.formats import generate_appearance_fixture as fixture
from tests.formats import generate_release_fixture as release
from tests.formats.test_release_compatibility import INFERENCE_TOLERANCE, assert_matches, assert_same_hdf5, read_files

EXPECTED = json.loads((fixture.FIXTURE_DIRECTORY / "expected.json").read_text())
WORKSPACE = Path("hoi-work", fixture.DATASET)
_FLOAT16_TOLERANCE = 4e-3


@pytest.fixture(autouse=True)
def copied_workspace(tmp_path):
    release.copy_fixture(tmp_path, fixture.FIXTURE_DIRECTORY)
    release.register_detector()


def test_every_stage_skips_every_clip():
    for run_stage in (hoi.detect, hoi.embed, hoi.build_cache):
        result = run_stage(fixture.DATASET, jobs=1)
        assert (result.done, result.skipped, result.failed) == (0, fixture.CLIP_COUNT, 0)


def test_repeated_embedding_has_the_same_fingerprints_and_arrays():
    stored_directory = (WORKSPACE / "embeddings").rename("stored")
    assert hoi.embed(fixture.DATASET, backbone="backbone", device="cpu", jobs=1).done == fixture.CLIP_COUNT
    for path in (WORKSPACE / "embeddings").glob("*.h5"):
        assert_same_hdf5(path, stored_directory / path.name, _FLOAT16_TOLERANCE)


@pytest.mark.parametrize("run_key", fixture.RUN_OPTIONS)
def test_stored_run_is_skipped_and_gives_the_same_predictions(run_key):
    expected = EXPECTED[run_key]
    run_directory = WORKSPACE / "runs" / expected["name"]
    stored_files = read_files(run_directory / "fold-1")
    assert hoi.train(**fixture.RUN_OPTIONS[run_key]).run.name == expected["name"]
    assert read_files(run_directory / "fold-1") == stored_files
    assert_matches(hoi.evaluate(run_directory, device="cpu").metrics, expected["metrics"], 1e-6)
    assert_matches(fixture.predict_clips(run_directory), expected["predictions"], 10 * INFERENCE_TOLERANCE)
