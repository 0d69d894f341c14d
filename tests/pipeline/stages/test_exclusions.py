"""Clips that a run neither trains nor tests on are reported."""

from pathlib import Path

import pytest

import hoi_pipeline as hoi
from hoi_pipeline.pipeline.stages.exclusions import merge_fold_reasons
from hoi_pipeline.training.runs.storage import Run
from tests.factories import write_file

SMALL_SETTINGS = ("epochs=1", "members=1", "width=8")
RUNS_DIRECTORY = Path("hoi-work/tabled/runs")


@pytest.fixture
def cached_dataset(table_dataset):
    hoi.build_cache(table_dataset)
    return table_dataset


def replace_text(path, old, new):
    assert old in path.read_text()
    write_file(path, path.read_text().replace(old, new))


def test_run_names_each_unused_clip_with_its_reason(table_dataset, cli):
    replace_text(table_dataset / "clips.csv", "001,call", "001,")
    result = cli("run", "--dataset", table_dataset, *SMALL_SETTINGS, "--name", "a", "--json")
    assert result["left_out"] == Run.open(RUNS_DIRECTORY / "a").metadata.excluded_clips == ["001"]
    assert result["left_out_reasons"] == {"001": "has no label"}
    assert "1 clips have no label: 001." in result["notes"]
    assert result["notes"] == hoi.check(table_dataset)["notes"][: len(result["notes"])]
    assert "Test clips missing from these metrics: 1 (001)" in cli("train", *SMALL_SETTINGS, "--name", "a")
    Path("hoi-work/tabled/cache/002.h5").unlink()
    assert "missing, stale or damaged" in cli("evaluate", "a", status=2)


def test_reason_that_holds_in_some_folds_names_them():
    reasons_by_fold = [{"a": "has no label"}, {"a": "has no label", "b": "is in no part of this fold"}]
    assert merge_fold_reasons(reasons_by_fold) == {"a": "has no label", "b": "is in no part of this fold (fold 2)"}


def test_partial_states_uncached_test_clips_with_the_metrics(cached_dataset, cli):
    Path("hoi-work/tabled/cache/000.h5").unlink()
    replace_text(cached_dataset / "poses/010.csv", "320", "321")
    result = cli("train", *SMALL_SETTINGS, "--partial", "--name", "a", "--json")
    assert result["left_out_reasons"] == {"000": "is missing from the cache", "010": "is stale in the cache"}
    assert result["untested"] == ["000"]
    Path("hoi-work/tabled/cache/001.h5").unlink()
    assert "Test clips missing from these metrics: 2 (000, 001)" in cli("evaluate", "a")
