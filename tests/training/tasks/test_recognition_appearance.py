import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from torch import nn

import hoi_pipeline as hoi
from hoi_pipeline import plugins
from hoi_pipeline.data.io import hdf5
from hoi_pipeline.features.storage import read_clip, write_clip
from hoi_pipeline.training.data.pack import Pack
from hoi_pipeline.training.runs.records import FoldPredictions
from hoi_pipeline.training.tasks import recognition_appearance
from hoi_pipeline.training.tasks.timeline import predict_timeline
from tests.factories import write_table_dataset
from tests.support.appearance import add_synthetic_embeddings

SETTINGS = {"epochs": 1, "members": 5, "width": 8, "graphs": 0, "draws": 2}


@pytest.fixture(scope="module")
def module_dataset(tmp_path_factory):
    return write_table_dataset(tmp_path_factory.mktemp("source") / "tabled", subjects=4, takes=8)


@pytest.fixture
def dataset(module_dataset, tmp_path):
    """32 clips whose two classes have the same skeleton motion."""
    return Path(shutil.copytree(module_dataset, tmp_path / "tabled"))


def rewrite_cache(dataset, transform_clip):
    for path in hoi.CacheDataset(dataset).paths:
        fingerprint = hdf5.read_attributes(path, ["fingerprint"])["fingerprint"]
        write_clip(path, transform_clip(read_clip(path)), fingerprint)


def remove_people(dataset, should_remove):
    def transform_clip(clip):
        skeleton = replace(clip.skeleton, valid=np.zeros_like(clip.skeleton.valid))
        return replace(clip, skeleton=skeleton) if should_remove(clip.clip) else clip

    rewrite_cache(dataset, transform_clip)


def train_recognizer(dataset, **settings):
    return hoi.train(dataset, settings=SETTINGS | settings)


def read_fold(result):
    directory = result.run / "fold-1"
    fold_result = json.loads((directory / "result.json").read_text())
    with np.load(directory / "predictions.npz") as arrays:
        return fold_result, FoldPredictions.from_arrays(arrays)


def load_task_and_pack(result, dataset):
    task = hoi.load(result.run).task
    return task, Pack.from_clips([read_clip(path) for path in hoi.CacheDataset(dataset).paths], task.shape.columns)


def assert_onnx_equals_predict(cli, result, dataset, clip_indices):
    task, pack = load_task_and_pack(result, dataset)
    exported = cli("export", result.run, "--json")
    batch = pack.gather_batch(clip_indices, np.arange(90)[None], np.arange(1), objects=True, appearance=True)
    inputs = {name: getattr(batch, name).numpy() for name in exported["inputs"]}
    (probabilities,) = onnxruntime.InferenceSession(exported["path"]).run(None, inputs)
    np.testing.assert_allclose(probabilities, task.predict(pack, clip_indices), atol=1e-4)


def test_informative_embeddings_classify_clips_with_and_without_a_person(dataset, cli):
    add_synthetic_embeddings(dataset)
    remove_people(dataset, lambda clip_id: clip_id[-1] in "01")
    result = train_recognizer(dataset, objects=False)
    fold_result, predictions = read_fold(result)
    assert result.metrics["accuracy"] == 100
    assert result.left_out == []
    assert fold_result["input_weights"]["frame"] > 0
    assert predictions.ablated_labels.keys() == {"skeleton", "appearance"}
    assert np.array_equal(predictions.ablated_labels["skeleton"], predictions.true_labels)
    _, baseline = read_fold(train_recognizer(dataset, objects=False, appearance=False))
    assert np.array_equal(predictions.ablated_labels["appearance"], baseline.predicted_labels)
    assert cli("evaluate", result.run, "--json")["metrics"]["accuracy"] == 100
    assert_onnx_equals_predict(cli, result, dataset, np.arange(4))


@pytest.mark.parametrize("content", ["noise", "shuffled", "subject"])
def test_uninformative_embeddings_leave_probabilities_unchanged(dataset, content):
    add_synthetic_embeddings(dataset, signal=0)
    rng = np.random.default_rng(1)

    def add_signal(clip):
        embeddings = clip.extra_arrays["appearance"].copy()
        embeddings[..., int(clip.clip[1]) if content == "subject" else rng.integers(2)] += 4
        return replace(clip, extra_arrays=clip.extra_arrays | {"appearance": embeddings})

    if content != "noise":
        rewrite_cache(dataset, add_signal)
    fold_result, predictions = read_fold(train_recognizer(dataset))
    _, baseline = read_fold(train_recognizer(dataset, appearance=False))
    assert fold_result["input_weights"] == {"network": 1, "prior": 0, "frame": 0, "person": 0, "hands": 0}
    assert np.array_equal(predictions.probabilities, baseline.probabilities)
    assert predictions.ablated_labels.keys() == {"skeleton", "objects", "appearance"}


def test_dataset_without_people_trains_on_appearance_alone(dataset, cli, monkeypatch):
    monkeypatch.setattr(recognition_appearance, "_MAX_PROBE_SAMPLES", 12)
    add_synthetic_embeddings(dataset)
    remove_people(dataset, lambda clip_id: True)
    result = train_recognizer(dataset)
    fold_result, predictions = read_fold(result)
    assert result.metrics["accuracy"] == 100
    assert fold_result["log"] == []
    assert not predictions.ablated_labels
    assert_onnx_equals_predict(cli, result, dataset, np.arange(2))
    with pytest.raises(hoi.InputError, match="To train on appearance alone"):
        train_recognizer(dataset, appearance=False)


def test_segment_recognizer_without_network_predicts_a_timeline(dataset):
    add_synthetic_embeddings(dataset)
    remove_people(dataset, lambda clip_id: True)
    result = train_recognizer(dataset, unit="segment")
    task, pack = load_task_and_pack(result, dataset)
    labels, _ = predict_timeline(task, pack, 0.5, None)
    true_labels = pack.get_clip_field("labels", 0)[:, 0]
    # The majority class is 67%. Frames at a boundary can be nearest to a sample of the adjacent segment.
    assert result.metrics["accuracy"] > 90
    assert (labels == true_labels).mean() > 0.7


def test_skeleton_false_keeps_only_object_voters(dataset):
    hoi.build_cache(dataset)
    result = train_recognizer(dataset, skeleton=False, epochs=10)
    assert hoi.load(result.run).task.network.votes[0] == 0
    assert result.metrics["accuracy"] == 100


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"settings": {"appearance": True}}, "needs embeddings"),
        ({"settings": {"skeleton": False, "objects": False}}, "leaves no input"),
        ({"settings": {"skeleton": False}, "recipe": "paper"}, "reproduces a paper"),
    ],
)
def test_unavailable_inputs_are_rejected(table_dataset, options, message):
    hoi.build_cache(table_dataset)
    with pytest.raises(hoi.InputError, match=message):
        hoi.train(table_dataset, **options)


def test_paper_recipe_ignores_embeddings(table_dataset):
    add_synthetic_embeddings(table_dataset)
    result = hoi.train(table_dataset, recipe="paper", settings={"epochs": 1, "width": 8})
    assert hoi.load(result.run).task.appearance is None


class FrameEmbeddingClassifier(nn.Module):
    def __init__(self, settings, shape):
        super().__init__()
        self.linear = nn.Linear(shape.columns.embedding_size, len(shape.classes))

    def forward(self, clips):
        assert not clips.valid.any()
        return self.linear(clips.appearance[:, :, 0].mean(1))


def test_plugin_model_receives_appearance(dataset, monkeypatch):
    monkeypatch.setattr(
        plugins, "find_plugin", lambda kind, name: FrameEmbeddingClassifier if name == "frame-linear" else None
    )
    add_synthetic_embeddings(dataset)
    settings = {"model": "frame-linear", "skeleton": False, "objects": False, "epochs": 15, "learning_rate": 0.1}
    assert hoi.train(dataset, settings=settings).metrics["accuracy"] == 100
