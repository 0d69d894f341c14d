"""ST-GCN++ and its recipe, compared with pyskl's source."""

import signal
from pathlib import Path

import numpy as np
import pytest
import torch

import hoi_pipeline as hoi
from hoi_pipeline.training.models.layers import geometry
from hoi_pipeline.training.onnx_export import export_onnx, generate_random_batch
from hoi_pipeline.training.recipes import load_recipe
from hoi_pipeline.training.runs.storage import Run
from hoi_pipeline.training.trainer import Trainer
from tests.support.networks import build_model_shape, build_recognition_task, count_parameters

SMALL_SETTINGS = {"width": 8, "frames": 8, "draws": 2, "epochs": 1, "batch_size": 8, "micro_batch_size": 4}


@pytest.mark.parametrize(("layout", "dims", "expected"), [("kinect-v2", 3, 1.40), ("coco-17", 2, 1.39)])
def test_parameter_count_matches_mmaction2_model_zoo(layout, dims, expected):
    task = build_recognition_task(
        "st-gcn++", build_model_shape(layout, dims, class_count=60), objects=False, streams="joint"
    )
    assert round(count_parameters(task.network) / 1e6, 2) == expected


def test_3d_normalization_is_invariant_to_the_camera_pose():
    task = build_recognition_task("st-gcn++", build_model_shape(), **SMALL_SETTINGS)
    clips = generate_random_batch(task, 2, 9)
    rotations = geometry.sample_rotations(2, 3, [3, 3, 3], torch.device("cpu"))
    transformed_clips = clips._replace(joints=geometry.transform_points(clips.joints, rotations) + 2)
    assert torch.allclose(task.network.normalization(transformed_clips), task.network.normalization(clips), atol=1e-4)


@pytest.mark.parametrize(
    ("clip_count", "overrides", "expected"),
    [
        (4999, {}, "compact"),
        (5000, {}, "multi-stream"),
        (5000, {"streams": "bone"}, "multi-stream"),
        (5000, {"members": 3}, "compact"),
        (5000, {"model": "compact"}, "compact"),
    ],
)
def test_best_uses_st_gcn_plus_plus_on_large_datasets(clip_count, overrides, expected):
    assert load_recipe("recognition", "best", "", "", overrides, clip_count).model == expected


def test_zero_object_votes_give_predictions_of_model_without_objects(table_dataset, monkeypatch):
    # The dataset has too few held-out clips to fit the votes.
    monkeypatch.setattr(
        "hoi_pipeline.training.tasks.recognition.fit_votes", lambda logits, target: torch.eye(logits.shape[1])[0]
    )
    hoi.build_cache(table_dataset)
    probabilities = []
    for objects in (True, False):
        run_directory = hoi.train(recipe="st-gcn++", settings=SMALL_SETTINGS | {"objects": objects}).run
        probabilities.append(Run.open(run_directory).read_fold_predictions(1).probabilities)
    assert np.array_equal(*probabilities)


def test_interrupted_run_resumes_to_the_same_weights_and_predicts(table_dataset, cli, monkeypatch):
    hoi.build_cache(table_dataset)
    options = ("--recipe", "st-gcn++", *(f"{key}={value}" for key, value in SMALL_SETTINGS.items()), "epochs=2")
    expected = Run.open(Path(cli("train", *options, "--json")["run"]))
    original_step = Trainer._train_step

    def interrupt_step(self, batch, epoch):
        signal.raise_signal(signal.SIGUSR1)
        return original_step(self, batch, epoch)

    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "_train_step", interrupt_step)
        cli("train", *options, "--name", "resumed", status=128 + signal.SIGUSR1)
    resumed = Run.open(Path(cli("train", *options, "--name", "resumed", "--json")["run"]))
    assert resumed.read_weights(1) == expected.read_weights(1)
    assert resumed.read_fold_result(1).selected_epoch == 2
    assert (
        cli("evaluate", "resumed", "--json")["metrics"]["accuracy"] == resumed.read_fold_result(1).metrics["accuracy"]
    )
    assert cli(
        "predict", "resumed", table_dataset / "poses/000.csv", "--objects", table_dataset / "objects/000.csv", "--json"
    )


def test_onnx_export_matches_torch():
    task = build_recognition_task(
        "st-gcn++", build_model_shape().with_values(people=2), **SMALL_SETTINGS | {"frames": 12, "streams": "bone"}
    )
    task.network.votes.fill_(1)
    # Export time grows with the block count. These four have the same layer types as all ten.
    encoder = task.network.streams["bone"].encoder
    encoder.blocks = torch.nn.ModuleList(encoder.blocks[index] for index in (0, 4, 7, 9))
    assert export_onnx(task)[1] < 1e-4
