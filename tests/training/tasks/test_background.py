"""Predictions of models that are trained with background and with several label tracks."""

from pathlib import Path

import numpy as np
import pytest

import hoi_pipeline as hoi
from hoi_pipeline.training.folds import create_task
from hoi_pipeline.training.runs.storage import Run
from tests.support.gestures import (
    SMALL_MODEL_SETTINGS,
    TWO_EVENTS,
    build_samples,
    count_frames_by_class,
    write_gesture_dataset,
)


@pytest.mark.parametrize(
    ("task", "settings", "has_clip_labels"),
    [("segmentation", {"epochs": 60}, False), ("recognition", {"epochs": 60}, False), ("recognition", {}, True)],
)
def test_predict_reports_only_the_action_segment_of_a_new_recording(task, settings, has_clip_labels):
    if has_clip_labels:
        root = write_gesture_dataset(Path("data"), [[(0, 40, "lift")], [(0, 40, "push")]] * 6, 40, has_clip_labels=True)
    else:
        root = write_gesture_dataset(Path("data"), [TWO_EVENTS, [(30, 70, "push"), (120, 160, "lift")]] * 4)
    result = hoi.run(root, task=task, settings=SMALL_MODEL_SETTINGS | settings)
    assert result.metrics["f1@50" if task == "segmentation" else "accuracy"] == 100
    assert hoi.evaluate(result.run).metrics == result.metrics
    (clip,) = hoi.load(result.run).predict(write_gesture_dataset(Path("new"), [[(130, 170, "lift")]], 300))["clips"]
    (segment,) = clip["segments"]
    assert segment["label"] == "lift"
    assert (segment["start"], segment["end"]) == pytest.approx((130, 170), abs=20)
    if task == "recognition":
        assert [entry["label"] for entry in clip["top"]] == ["lift", "push"]
        assert len(Run.open(result.run).read_fold_predictions(1).samples) == (2 if has_clip_labels else 4)


@pytest.mark.parametrize("model_settings", [SMALL_MODEL_SETTINGS, {"model": "pgcn", "width": 8}])
def test_each_label_track_predicts_only_its_training_classes(model_settings):
    posture_rows = [(f"c{index}", 0, 180, "sit", "posture") for index in range(4)]
    job, samples = build_samples([[], *[TWO_EVENTS] * 3], settings=model_settings, extra_rows=posture_rows)
    assert count_frames_by_class(job, samples, 0) == {"background": 180}
    classes = tuple(job.metadata.classes)
    task = create_task("segmentation", job.settings, samples.examples, np.arange(4), classes, 0)
    task.network.eval()
    is_possible = task.predict_probabilities(samples.examples.pack, 0).any(0)
    assert [np.array(classes)[row].tolist() for row in is_possible] == [["lift", "push", "background"], ["sit"]]
