"""`train --final`."""

import signal
from pathlib import Path

import pytest

import hoi_pipeline as hoi
from hoi_pipeline import signals
from hoi_pipeline.errors import InputError
from hoi_pipeline.training.runs.storage import Run
from hoi_pipeline.training.trainer import Trainer

SMALL_SETTINGS = {"epochs": 2, "members": 1, "width": 8}


@pytest.fixture
def cached_dataset(table_dataset):
    hoi.build_cache(table_dataset)
    return table_dataset


def get_run_status(name):
    return hoi.status()["datasets"]["tabled"]["runs"][name]


@pytest.mark.parametrize("task", ["recognition", "segmentation"])
def test_final_model_uses_the_named_runs_settings_and_every_clip(cached_dataset, cli, task):
    settings = SMALL_SETTINGS | {"validation": "subject", "keep": "best"}
    fold_result = hoi.train(task=task, settings=settings, name="a", seed=3)
    result = hoi.train(name="a", final=True)
    assert (result.run, result.final, result.folds, result.metrics) == (fold_result.run, True, [], {})
    run = Run.open(result.run)
    stored_fold = run.read_fold_result(1)
    stored_final = run.read_fold_result("final")
    assert stored_final.sample_counts == {"train": sum(stored_fold.sample_counts.values()), "validation": 0, "test": 0}
    assert stored_final.selected_epoch == stored_fold.selected_epoch
    assert (run.select_fold(), run.select_fold(1)) == ("final", 1)
    assert cli("train", "--name", "a", "--final", "--json")["seconds"] == 0
    assert "has no test metrics" in cli("run", "--name", "a", "--final")
    assert (hoi.load("a").fold, hoi.load("a", fold=1).fold) == ("final", 1)
    assert hoi.evaluate("a").folds == [1]
    status = get_run_status("a")
    assert (status["finished"], status["final"], status["metrics"]) == ([1], True, fold_result.metrics)


def test_interrupted_or_damaged_final_model_gives_the_same_weights(cached_dataset, monkeypatch):
    original_step = Trainer._train_step

    def interrupt_step(self, batch, epoch):
        signal.raise_signal(signal.SIGUSR1)
        return original_step(self, batch, epoch)

    with monkeypatch.context() as patch, signals.handle_stop_signals():
        patch.setattr(Trainer, "_train_step", interrupt_step)
        with pytest.raises(signals.StopRequested):
            hoi.train(settings=SMALL_SETTINGS, name="a", final=True)
    directory = Path("hoi-work/tabled/runs/a")
    assert (directory / "final.checkpoint").exists()
    hoi.train(settings=SMALL_SETTINGS, name="a", final=True)
    assert not (directory / "final.checkpoint").exists()
    weights_path = directory / "final/weights.safetensors"
    resumed_weights = weights_path.read_bytes()
    weights_path.write_bytes(b"")
    assert not get_run_status("a")["final"]
    assert "weights.safetensors" in get_run_status("a")["damaged"][0]
    hoi.train(name="a", final=True)
    assert weights_path.read_bytes() == resumed_weights
    for command in (hoi.evaluate, hoi.report):
        with pytest.raises(InputError, match="final model has no test split"):
            command("a")


def test_submit_plans_the_final_model_after_the_unfinished_folds(cached_dataset):
    def list_job_sizes(**options):
        result = hoi.submit("train", {"settings": SMALL_SETTINGS, "final": True, **options}, dry_run=True)
        return [(job["stage"], job["tasks"]) for job in result["jobs"]]

    assert list_job_sizes() == [("final", 1)]
    assert list_job_sizes(fold="all") == [("train", 3), ("final", 1)]
    result = hoi.train(settings=SMALL_SETTINGS, fold=2, final=True)
    assert (result.folds, result.final) == ([2], True)
    assert list_job_sizes() == []
    assert list_job_sizes(fold=2) == []


def test_final_is_refused_with_a_sweep_or_shards(cached_dataset):
    with pytest.raises(InputError, match="takes no --shard"):
        hoi.train(fold="all", final=True, shard="0/2")
    with pytest.raises(InputError, match="A sweep compares settings"):
        hoi.sweep("recognition-1", cached_dataset, final=True)
