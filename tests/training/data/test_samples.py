"""Frame ranges of samples, free-text tracks and clips without a person."""

from pathlib import Path

import pytest

import hoi_pipeline as hoi
from hoi_pipeline.training.runs.storage import Run
from tests.factories import write_table
from tests.support.gestures import (
    SMALL_MODEL_SETTINGS,
    TWO_EVENTS,
    build_samples,
    write_gesture_dataset,
)


def test_single_labelled_recording_is_split_by_frame_range():
    job, samples = build_samples([[], TWO_EVENTS, []])
    (train_index,), _, (test_index,) = samples.split_fold(job.folds[0])
    assert samples.get_clip_range(train_index) == ("c1", (0, 124))
    assert samples.get_clip_range(test_index) == ("c1", (124, 180))


def test_segment_samples_carry_their_frame_ranges():
    _, samples = build_samples([TWO_EVENTS] * 4, "recognition")
    assert [samples.get_clip_range(index) for index in range(2)] == [("c0", (20, 60)), ("c0", (100, 140))]


@pytest.mark.parametrize("task", ["segmentation", "recognition"])
@pytest.mark.parametrize("tracks", [(), ("action", "comments")])
def test_free_text_track_is_learned_only_if_selected(task, tracks, caplog):
    caplog.set_level("INFO", "hoi_pipeline")
    comment_rows = [("c0", 5, 15, "bad light", "comments")]
    job, _ = build_samples([TWO_EVENTS] * 4, task, {"tracks": tracks}, extra_rows=comment_rows)
    assert job.columns.tracks == (tracks or ("action",))
    assert ("bad light" in job.metadata.classes) == bool(tracks)
    assert ("'comments' holds free text" in caplog.text) == (not tracks)


@pytest.mark.parametrize(
    ("task", "has_clip_labels"), [("segmentation", False), ("recognition", False), ("recognition", True)]
)
def test_clip_without_person_is_excluded_from_training_and_scored_as_error(task, has_clip_labels):
    root = write_gesture_dataset(Path("data"), [TWO_EVENTS, [(20, 60, "push")]] * 3, has_clip_labels=has_clip_labels)
    for clip in ("c0", "c1", "c2"):
        write_table(
            root / "poses" / f"{clip}.csv", "frame,joint,x,y", [(frame, "head", "", "") for frame in range(180)]
        )
    result = hoi.run(root, task=task, settings=SMALL_MODEL_SETTINGS | {"epochs": 1})
    run = Run.open(result.run)
    assert run.read_fold_result(1).sample_counts["train"] == (4 if task == "recognition" and not has_clip_labels else 3)
    assert (run.read_fold_predictions(1).predicted_labels == -1).all()
    assert result.metrics["accuracy"] == hoi.evaluate(result.run).metrics["accuracy"] == 0
