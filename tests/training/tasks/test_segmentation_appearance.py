"""Segmentation with appearance, on recordings whose classes the skeleton cannot distinguish."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch

import hoi_pipeline as hoi
from hoi_pipeline.data.io import hdf5
from hoi_pipeline.features.storage import read_clip, write_clip
from hoi_pipeline.pipeline.inference.postprocessing import predict_clip
from hoi_pipeline.training.data.pack import Pack
from hoi_pipeline.training.runs.storage import Run
from hoi_pipeline.training.tasks import segmentation_appearance
from tests.support.appearance import add_synthetic_embeddings
from tests.support.gestures import SMALL_MODEL_SETTINGS, write_gesture_dataset

SETTINGS = SMALL_MODEL_SETTINGS | {"epochs": 5, "width": 8, "test_window": 100}


def write_dataset(*, signal=4.0, clip_count=8, frame_count=180, extra_rows=()):
    """`push` and `pull` have the same motion, and occur in random order."""
    generator = np.random.default_rng(0)
    events_by_clip = [
        [
            (start + offset, start + offset + 45, label)
            for start in range(0, frame_count, 180)
            for offset, label in zip((30, 105), generator.permutation(["push", "pull"]).tolist(), strict=True)
        ]
        for _ in range(clip_count)
    ]
    root = write_gesture_dataset(Path("data"), events_by_clip, frame_count, extra_rows)
    add_synthetic_embeddings(root, signal=signal)
    return root


def rewrite_cache(transform_clip):
    for path in hoi.CacheDataset().paths:
        fingerprint = hdf5.read_attributes(path, ["fingerprint"])["fingerprint"]
        write_clip(path, transform_clip(read_clip(path)), fingerprint)


def remove_person(clip, frames=slice(None)):
    valid = clip.skeleton.valid.copy()
    valid[frames] = False
    return replace(clip, skeleton=replace(clip.skeleton, valid=valid, joints=clip.skeleton.joints * valid[..., None]))


def train_segmenter(**settings):
    return hoi.train(task="segmentation", settings=SETTINGS | settings)


def read_predictions(result):
    return Run.open(result.run).read_fold_predictions(1)


def assert_export_equals_prediction(run, clips):
    task = hoi.load(run).task
    exported = hoi.export(run)
    pack = Pack.from_clips(clips, task.shape.columns)
    indices = np.arange(len(clips))
    frames = np.tile(np.arange(pack.lengths[0]), (len(clips), 1))
    inputs = pack.gather_tensors(indices, frames, np.arange(1), objects=False, appearance=True)
    session = onnxruntime.InferenceSession(exported["path"])
    probabilities, labels = session.run(None, {name: inputs[name].numpy() for name in exported["inputs"]})
    np.testing.assert_allclose(probabilities, [task.predict_probabilities(pack, index) for index in indices], atol=1e-4)
    np.testing.assert_array_equal(labels, task.predict(pack, indices))
    return labels


def test_informative_embeddings_improve_an_unchanged_network_and_are_exported(monkeypatch):
    monkeypatch.setattr(segmentation_appearance, "_FRAMES_PER_CHUNK", 50)
    write_dataset(extra_rows=[(f"c{index}", 0, 180, "sit", "posture") for index in range(8)])
    result = train_segmenter()
    baseline = train_segmenter(appearance=False)

    assert result.metrics["f1@50"] >= 90 > baseline.metrics["f1@50"]
    ablated_labels = read_predictions(result).ablated_labels["appearance"]
    np.testing.assert_array_equal(ablated_labels, read_predictions(baseline).predicted_labels)
    assert hoi.evaluate(result.run).metrics == result.metrics

    clip = read_clip(hoi.CacheDataset().paths[0])
    empty_clip = replace(remove_person(clip), extra_arrays={})
    clips = [clip, remove_person(clip, slice(90, None)), remove_person(clip), empty_clip]
    labels = assert_export_equals_prediction(result.run, clips)
    classes = np.array(hoi.load(result.run).task.shape.classes)
    expected_labels = np.array(clip.classes)[clip.labels[[52, 127]]].tolist()
    assert classes[labels[:3, [52, 127]]].tolist() == [expected_labels] * 3
    assert (labels[3] == -1).all()


@pytest.mark.parametrize("embeddings", ["noise", "shuffled"])
def test_uninformative_embeddings_leave_predictions_unchanged(embeddings):
    write_dataset(signal=0 if embeddings == "noise" else 4)
    generator = np.random.default_rng(0)

    def shuffle_embeddings(clip):
        shuffled = {"appearance": generator.permutation(clip.extra_arrays["appearance"])}
        return remove_person(replace(clip, extra_arrays=clip.extra_arrays | shuffled), slice(140, None))

    rewrite_cache(shuffle_embeddings)
    labels = read_predictions(train_segmenter()).predicted_labels
    np.testing.assert_array_equal(labels, read_predictions(train_segmenter(appearance=False)).predicted_labels)


def test_votes_that_lower_held_out_f1_are_discarded(monkeypatch):
    f1_scores = iter(torch.tensor([[80.0], [79.0]]))
    monkeypatch.setattr(segmentation_appearance._ProbeFitter, "_compute_held_out_f1", lambda fitter: next(f1_scores))
    write_dataset()
    result = train_segmenter()
    predictions = read_predictions(result)
    assert next(f1_scores, None) is None
    assert not hoi.load(result.run).task.appearance.replaces_network.any()
    np.testing.assert_array_equal(predictions.predicted_labels, predictions.ablated_labels["appearance"])


@pytest.mark.parametrize(("improved_count", "expected"), [(0, False), (1, False), (10, True)])
def test_probes_replace_the_network_only_after_a_significant_gain(monkeypatch, improved_count, expected):
    network_errors = torch.full((12, 1), 3.0)
    error_counts = iter([network_errors, network_errors - (torch.arange(12) < improved_count).float()[:, None]])
    monkeypatch.setattr(segmentation_appearance._ProbeFitter, "_count_held_out_errors", lambda _: next(error_counts))
    write_dataset()
    assert hoi.load(train_segmenter().run).task.appearance.replaces_network.tolist() == [expected]


def test_single_recording_is_validated_in_time_blocks(monkeypatch):
    monkeypatch.setattr(segmentation_appearance, "_MAX_FITTED_SECONDS", 40)
    write_dataset(clip_count=1, frame_count=1800)
    assert train_segmenter().metrics["f1@50"] >= 85


def test_model_without_skeleton_trains_and_exports_on_appearance_alone():
    write_dataset()
    without_skeleton = train_segmenter(skeleton=False)
    assert without_skeleton.metrics["f1@50"] >= 90
    assert_export_equals_prediction(without_skeleton.run, [read_clip(hoi.CacheDataset().paths[0])])


def test_dataset_without_a_person_trains_on_appearance_alone():
    write_dataset()
    rewrite_cache(remove_person)
    assert train_segmenter().metrics["f1@50"] >= 90


def test_network_without_skeleton_learns_from_objects_and_ignores_body_features(table_dataset):
    hoi.build_cache(table_dataset)
    task = hoi.load(train_segmenter(skeleton=False).run).task
    pack = Pack.from_clips([read_clip(hoi.CacheDataset().paths[0])], task.shape.columns)
    task.network.body_features = None
    assert np.ptp(task.predict_probabilities(pack, 0), axis=0).max() > 0.01


def test_predict_segments_a_clip_without_a_person():
    write_dataset()
    run = train_segmenter(skeleton=False).run
    task = hoi.load(run).task
    clip = remove_person(read_clip(hoi.CacheDataset().paths[0]))
    pack = Pack.from_clips([clip], task.shape.columns)
    output = predict_clip(task, Run.open(run).read_fold_result(1), pack, clip, top_count=1, timeline=None)
    assert sorted(segment.label for segment in output.segments) == ["pull", "push"]
