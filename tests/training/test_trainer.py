import math
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn

from hoi_pipeline.training.recipes import load_recipe
from hoi_pipeline.training.trainer import Trainer, compute_learning_rate


def build_settings(**overrides):
    defaults = {"learning_rate": 0.1, "batch_size": 4, "precision": "fp32", "validation": "subject"}
    return load_recipe("recognition", "paper", "", "", defaults | overrides)


class LinearRegressor(nn.Linear):
    def loss(self, inputs):
        return {"loss": (self(inputs) - 2 * inputs).square().mean()}


class RegressionTask:
    """Fits y = 2x, and returns `validation_scores` in order."""

    primary_metric = "accuracy"
    device = torch.device("cpu")

    def __init__(self, settings, validation_scores):
        torch.manual_seed(0)
        self.settings = settings
        self.network = LinearRegressor(1, 1)
        self.validation_scores = iter(validation_scores)

    def list_auxiliary_parameters(self):
        return []

    def prepare_training(self, examples, train_indices):
        pass

    def upload_examples(self, examples, *, fixed_shapes):
        return examples

    def list_training_items(self, examples, train_indices):
        return train_indices

    def build_batch(self, examples, items):
        return (torch.from_numpy(items).float()[:, None] / 8,)

    def validate_ensemble(self, examples, train_indices):
        return {"accuracy": next(self.validation_scores)}


def build_trainer(validation_scores, checkpoint=None, **overrides):
    task = RegressionTask(build_settings(**overrides), validation_scores)
    return Trainer(task, SimpleNamespace(), np.arange(8), np.arange(0), seed=0, checkpoint=checkpoint)


def test_one_cycle_schedule_warms_up_linearly_then_decays_to_zero():
    settings = build_settings(schedule="one-cycle")
    rates = np.array([compute_learning_rate(settings, step, 100, 0) for step in range(100)])
    assert rates[:10] == pytest.approx(np.linspace(0.005, 0.095, 10))
    assert rates[10] == pytest.approx(0.1, abs=1e-4)
    assert rates[54:56].mean() == pytest.approx(0.05)
    assert (np.diff(rates[10:]) < 0).all()
    assert 0 < rates[-1] < 1e-4


def test_cosine_schedule_has_no_warmup():
    settings = build_settings(schedule="cosine")
    rates = [compute_learning_rate(settings, step, 3, 0) for step in range(3)]
    assert rates == pytest.approx([0.05 + 0.025 * math.sqrt(3), 0.05, 0.05 - 0.025 * math.sqrt(3)])


def test_step_schedule_divides_optimizer_rate_by_ten_after_each_milestone():
    trainer = build_trainer([0] * 4, epochs=4, schedule="steps", milestones="1,3")
    rates = []
    trainer.optimizers["optimizer"].apply_gradients = rates.append
    trainer.run()
    assert rates == pytest.approx(np.repeat([0.1, 0.01, 0.01, 0.001], trainer.steps_per_epoch))


@pytest.mark.parametrize(("keep", "expected_epoch"), [("best", 2), ("last", 4)])
def test_network_has_weights_of_selected_epoch(keep, expected_epoch):
    trainer = build_trainer([10, 30, 30, 20], epochs=4, keep=keep)
    network = trainer.task.network
    weights_by_epoch = {}
    trainer.run(lambda row: weights_by_epoch.update({row["epoch"]: network.weight.item()}))
    assert len(set(weights_by_epoch.values())) == 4
    assert trainer.selected_epoch == expected_epoch
    assert network.weight.item() == weights_by_epoch[expected_epoch]


def test_best_epoch_is_restored_from_checkpoint(tmp_path, monkeypatch):
    monkeypatch.setattr("hoi_pipeline.training.trainer.CHECKPOINT_INTERVAL_SECONDS", -1)
    checkpoint_path = tmp_path / "fold-1.checkpoint"
    original = build_trainer([10, 30, 20], checkpoint_path, epochs=3, keep="best")
    original.run()
    resumed = build_trainer([], checkpoint_path, epochs=3, keep="best")
    resumed.run()
    assert resumed.selected_epoch == 2
    assert torch.equal(resumed.task.network.weight, original.task.network.weight)
    stored = torch.load(checkpoint_path, weights_only=True)["history"]
    assert stored.keys() == {"step", "seconds", "log", "sums", "best"}
    assert stored["best"].keys() == {"score", "epoch", "weights"}


def test_training_converges_to_target_function():
    trainer = build_trainer([0] * 8, epochs=60, schedule="cosine", learning_rate=0.3, weight_decay=0)
    trainer.run()
    assert trainer.task.network.weight.item() == pytest.approx(2, abs=0.05)
