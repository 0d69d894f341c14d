"""The `train` stage, from a cache to test metrics."""

import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
import torch

import hoi_pipeline as hoi
from hoi_pipeline import signals
from hoi_pipeline.training.runs.storage import Run
from hoi_pipeline.training.trainer import Trainer
from tests import factories
from tests.factories import QUICK_SETTINGS, write_file, write_table
from tests.support.appearance import add_synthetic_embeddings

SEGMENTATION = ("--task", "segmentation")
SMALL_PAPER_RECIPE = ("--recipe", "paper", "epochs=1", "width=8")


@pytest.fixture
def cached_dataset(table_dataset):
    hoi.build_cache(table_dataset)
    return table_dataset


def read_weights(run):
    return Path(run, "fold-1/weights.safetensors").read_bytes()


def test_objects_distinguish_classes_with_equal_motion_and_are_localized(cached_dataset, cli):
    run = cli("train", "epochs=60", "width=16", "--json")["run"]
    metrics = cli("evaluate", run, "--json")["metrics"]
    assert (metrics["accuracy"], metrics["localization"], metrics["localization/random"]) == (100, 100, 50)
    assert list(Path(run).glob("tensorboard/fold-1/events*"))


def test_uninformative_objects_do_not_change_predictions(cached_dataset):
    for path in (cached_dataset / "objects").iterdir():
        write_table(path, "frame,category,x1,y1,x2,y2", [(frame, "cup", 1, 1, 9, 9) for frame in range(90)])
    hoi.build_cache()
    runs = [hoi.train(settings={"epochs": 5, "width": 16, "objects": objects}).run for objects in (True, False)]
    assert np.array_equal(*(Run.open(run).read_fold_predictions(1).probabilities for run in runs))


@pytest.mark.parametrize("joint_suffix", ["hand", "paw"])
def test_segmentation_learns_with_or_without_named_hands(table_dataset, cli, joint_suffix):
    for path in (table_dataset / "poses").iterdir():
        write_file(path, path.read_text().replace("hand", joint_suffix))
    output = cli("run", "--dataset", table_dataset, *SEGMENTATION, "epochs=80", "members=1", "width=16", "--name", "a")
    assert "f1@50 (ms-tcn)" in output
    assert cli("evaluate", "a", "--json")["metrics"]["f1@50"] > 90


@pytest.mark.parametrize("options", [QUICK_SETTINGS, SMALL_PAPER_RECIPE, (*SEGMENTATION, *QUICK_SETTINGS)])
def test_interrupted_run_resumes_to_the_same_weights(table_dataset, cli, monkeypatch, options):
    add_synthetic_embeddings(table_dataset)
    options = (*options, "epochs=3", "batch_size=4")
    uninterrupted_run = cli("train", *options, "--json")["run"]
    original_step = Trainer._train_step

    def interrupt_step(self, batch, epoch):
        if self.state.step == 2:
            signal.raise_signal(signal.SIGUSR1)
        return original_step(self, batch, epoch)

    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "_train_step", interrupt_step)
        cli("train", *options, "--name", "b", status=128 + signal.SIGUSR1)
    checkpoint = Path("hoi-work/tabled/runs/b/fold-1.checkpoint")
    checkpoint_bytes = checkpoint.read_bytes()
    write_file(checkpoint, checkpoint_bytes[:-200])
    assert "fold-1.checkpoint is damaged" in cli("train", *options, "--name", "b", status=2)
    write_file(checkpoint, checkpoint_bytes)
    assert read_weights(cli("train", *options, "--name", "b", "--json")["run"]) == read_weights(uninterrupted_run)
    assert read_weights(cli("train", *options, "--seed", 1, "--json")["run"]) != read_weights(uninterrupted_run)
    assert not signals.is_stop_requested()


def test_train_rejects_invalid_settings(cached_dataset, cli):
    assert "Did you mean 'epochs'" in cli("train", "epoch=3", status=2)
    assert "--recipe paper" in cli("train", "backbone=agcn", status=2)
    assert "from 1 to 3" in cli("train", "--fold", 0, status=2)
    assert "The loss became" in cli(
        "train", *SMALL_PAPER_RECIPE, "epochs=9", "optimizer=sgd", "learning_rate=1e30", status=2
    )
    cli("train", *QUICK_SETTINGS, "--name", "a")
    assert "epochs 2 to 3" in cli("train", *QUICK_SETTINGS, "epochs=3", "--name", "a", status=2)


def test_subject_validation_holds_out_one_subject(cached_dataset, cli):
    result = cli("train", *QUICK_SETTINGS, "validation=subject", "keep=best", "--fold", "all", "--json")
    assert (result["folds"], result["spread"].keys()) == ([1, 2, 3], result["metrics"].keys())
    assert Run.open(Path(result["run"])).read_fold_result(1).sample_counts == {"train": 4, "validation": 4, "test": 4}


def test_segment_recognition_splits_by_recording_and_stores_frame_ranges(table_dataset, cli):
    write_table(table_dataset / "clips.csv", "clip", [[path.stem] for path in (table_dataset / "poses").iterdir()])
    run = Run.open(Path(cli("run", "--dataset", table_dataset, *QUICK_SETTINGS, "--json")["run"]))
    samples = run.read_fold_predictions(1).samples
    assert run.read_fold_result(1).sample_counts["train"] == 27
    assert len(samples) == 9
    assert len({sample.clip_id for sample in samples}) == 3
    for sample in samples:
        start, end = sample.frame_range
        assert sample.name == f"{sample.clip_id}[{start}:{end}]"


@pytest.mark.parametrize("recipe", ["paper", "paper-code", "default"])
@pytest.mark.parametrize(
    ("name", "create_dataset"),
    [("bimanual", factories.write_bimanual_dataset), ("ikea-asm", factories.write_ikea_dataset)],
)
def test_segmentation_benchmarks_train_end_to_end(cli, name, create_dataset, recipe):
    options = ("--recipe", recipe, "epochs=1", "width=8", "window=16", "hop=16")
    metrics = cli("run", "--dataset", name, "--root", create_dataset(Path("data")), *SEGMENTATION, *options, "--json")[
        "metrics"
    ]
    assert ({"f1@10/assign", "f1@10/pgcn", "accuracy_by_clip"} < metrics.keys()) == (recipe != "default")


def test_windowed_inference_matches_full_length_inference(cached_dataset):
    factories.write_table_dataset(Path("long"), subjects=1, takes=1, frames=6000)
    model = hoi.load(
        hoi.train(task="segmentation", settings={"epochs": 30, "members": 1, "width": 16, "stride": 1}).run
    )

    def predict_segment_starts():
        return [(segment["start"], segment["label"]) for segment in model.predict("long")["clips"][0]["segments"]]

    expected = predict_segment_starts()
    model.task.settings = model.task.settings.with_values(test_window=1024)
    assert predict_segment_starts() == expected


def test_training_needs_only_the_cache(cached_dataset, cli):
    shutil.rmtree(cached_dataset)
    assert "accuracy" in cli("train", *QUICK_SETTINGS)


def test_plugin_model_and_reader_train_and_load():
    class ConstantPoseDataset(hoi.Dataset):
        def scan(self):
            clips = [hoi.Clip(id=str(index), label="ab"[index % 2]) for index in range(8)]
            return hoi.Catalog(clips=clips, protocols={"half": [hoi.Fold(list("012345"), list("67"))]})

        def read_skeleton(self, clip):
            joints = np.full((9, 1, 1, 2), 1 + int(clip.id) % 2)
            return hoi.Skeleton.measured(joints, hoi.Layout(names=["head"]), units="m")

    class MeanPoseClassifier(torch.nn.Linear):
        def forward(self, clips):
            return super().forward(clips.joints.mean((1, 2, 3)) - 1.5)

    hoi.register("reader", "constant-poses", ConstantPoseDataset)
    hoi.register("model", "mean", lambda settings, shape: MeanPoseClassifier(2, len(shape.classes)))
    assert (
        hoi.run("constant-poses", root=".", settings={"model": "mean", "learning_rate": 0.2}).metrics["accuracy"] == 100
    )
    (batch,) = torch.utils.data.DataLoader(hoi.CacheDataset(part="test"), 2, num_workers=1)
    assert (batch["clip"], batch["label"].tolist(), batch["boxes"].shape) == (
        ["6", "7"],
        [0, 1],
        (2, 9, 10, 4),
    )


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
@pytest.mark.parametrize(
    "options",
    [QUICK_SETTINGS, SMALL_PAPER_RECIPE, (*SEGMENTATION, *QUICK_SETTINGS), (*SEGMENTATION, *SMALL_PAPER_RECIPE)],
)
def test_gpu_trained_run_has_the_same_accuracy_on_cpu(cached_dataset, cli, options):
    result = cli("train", *options, "--device", "cuda", "--json")
    assert cli("evaluate", result["run"], "--device", "cpu", "--json")["metrics"]["accuracy"] == pytest.approx(
        result["metrics"]["accuracy"], abs=1
    )
