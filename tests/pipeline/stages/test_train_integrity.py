"""--overwrite, and recovery from damaged files."""

import json
import signal
from pathlib import Path

import pytest

import hoi_pipeline as hoi
from hoi_pipeline.pipeline.stages.sweep_items import find_unfinished_shards
from hoi_pipeline.pipeline.workspace.workspace import open_workspace
from hoi_pipeline.training.runs.storage import Run, list_runs
from hoi_pipeline.training.trainer import Trainer
from tests.factories import write_file

SMALL_SETTINGS = ("epochs=1", "members=1", "width=8")
RUNS_DIRECTORY = Path("hoi-work/tabled/runs")


@pytest.fixture
def cached_dataset(table_dataset):
    hoi.build_cache(table_dataset)
    return table_dataset


def truncate_file(path):
    write_file(path, path.read_bytes()[:20])


def read_epochs(name):
    return Run.open(RUNS_DIRECTORY / name).metadata.settings["epochs"]


def test_overwrite_keeps_the_previous_run_until_the_replacement_is_finished(cached_dataset, cli, monkeypatch):
    cli("train", *SMALL_SETTINGS, "--name", "a")
    arguments = ("train", *SMALL_SETTINGS, "epochs=2", "--name", "a", "--fold", "all")
    assert "--overwrite" in cli(*arguments, status=2)
    original_step = Trainer._train_step

    def interrupt_step(self, batch, epoch):
        signal.raise_signal(signal.SIGUSR1)
        return original_step(self, batch, epoch)

    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "_train_step", interrupt_step)
        cli(*arguments, "--overwrite", status=128 + signal.SIGUSR1)
    assert read_epochs("a") == 1
    shard_directory = Path(cli(*arguments, "--overwrite", "--shard", "0/2", "--json")["run"])
    result_text = (shard_directory / "fold-1/result.json").read_text()
    assert read_epochs("a") == 1
    settings = {"epochs": 2, "members": 1, "width": 8}
    options = {"settings": settings, "name": "a", "fold": "all", "overwrite": True, "partial": False}
    assert find_unfinished_shards(open_workspace(), options, 3, include_finished=False) == (3, [1])
    cli(*arguments, "--overwrite", "--shard", "1/2")
    assert cli(*arguments, "--overwrite", "--json")["seconds"] == 0
    assert read_epochs("a") == 2
    assert (RUNS_DIRECTORY / "a/fold-1/result.json").read_text() == result_text
    assert [path.name for path in RUNS_DIRECTORY.iterdir()] == ["a"]
    cli("run", *SMALL_SETTINGS, "--name", "a", "--overwrite")
    assert read_epochs("a") == 1


def test_named_run_is_not_reused_for_another_gaps_setting(cached_dataset, cli):
    arguments = ("train", *SMALL_SETTINGS, "--task", "segmentation", "--name", "a")
    cli(*arguments, "gaps=ignore")
    assert "gaps ignore to background" in cli(*arguments, "gaps=background", status=2)


@pytest.mark.parametrize("file_name", ["weights.safetensors", "predictions.npz", "result.json"])
def test_damaged_fold_is_not_finished_and_is_trained_again(cached_dataset, cli, file_name):
    cli("train", *SMALL_SETTINGS, "--name", "a")
    expected_weights = Run.open(RUNS_DIRECTORY / "a").read_weights(1)
    for damage_file in (truncate_file, Path.unlink):
        damage_file(RUNS_DIRECTORY / "a/fold-1" / file_name)
        status = hoi.status()["datasets"]["tabled"]["runs"]["a"]
        assert status["finished"] == []
        assert file_name in status["damaged"][0]
        assert "trained again" in cli("train", *SMALL_SETTINGS, "--name", "a")
        assert Run.open(RUNS_DIRECTORY / "a").list_intact_folds() == [1]
        assert Run.open(RUNS_DIRECTORY / "a").read_weights(1) == expected_weights


def test_damaged_run_does_not_block_other_runs(cached_dataset, cli):
    cli("train", *SMALL_SETTINGS, "--name", "a")
    for content in ('{"format_ver', "", "[]", json.dumps({"format_version": 1})):
        write_file(RUNS_DIRECTORY / "b/run.json", content)
        output = cli("status")
        assert "run a: 1 of 3 folds" in output
        assert "run b: damaged" in output
        assert [run.directory.name for run in list_runs(RUNS_DIRECTORY)] == ["a"]
    assert "run.json is missing or damaged" in cli("train", *SMALL_SETTINGS, "--name", "b", status=2)
    cli("train", *SMALL_SETTINGS, "--name", "b", "--overwrite")
    assert read_epochs("b") == 1


@pytest.mark.parametrize("name", ["dataset", "cache"])
def test_status_names_a_damaged_settings_file_and_its_remedy_works(cached_dataset, cli, name):
    path = Path(f"hoi-work/tabled/settings/{name}.json")
    truncate_file(path)
    assert f"{name}.json is damaged" in cli("status")
    path.unlink()
    assert hoi.build_cache(cached_dataset).skipped == 12
