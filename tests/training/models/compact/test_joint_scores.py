"""Joint scores as an input of the compact models."""

from pathlib import Path

import numpy as np
import onnxruntime
import pytest

import hoi_pipeline as hoi

JOINT_COUNT = 3
FRAME_COUNT = 12
CLASSES = ("first", "second")


def write_dataset(*, scores_vary):
    """All clips have the same joints. If `scores_vary`, the joint with the class's index has a low score."""
    Path("data/poses").mkdir(parents=True)
    clip_rows = ["clip,label,split,width,height,fps"]
    for index in range(16):
        pose_rows = ["frame,joint,x,y,score"]
        for frame, joint in np.ndindex(FRAME_COUNT, JOINT_COUNT):
            score = 0.2 if scores_vary and joint == index % 2 else 0.9
            # The offset only keeps the files distinct, and the models are invariant to it.
            pose_rows.append(f"{frame},{joint},{100 + index + 40 * joint},{100 + frame + 30 * joint**2},{score}")
        Path(f"data/poses/{index}.csv").write_text("\n".join(pose_rows))
        clip_rows.append(f"{index},{CLASSES[index % 2]},{'train' if index < 12 else 'test'},640,480,30")
    Path("data/clips.csv").write_text("\n".join(clip_rows))


def test_recognizer_and_its_export_read_joint_scores():
    write_dataset(scores_vary=True)
    result = hoi.run("data", settings={"epochs": 60, "members": 2, "width": 16, "mirror": False})
    assert result.metrics["accuracy"] == 100

    hoi.export(result.run)
    session = onnxruntime.InferenceSession(Path(result.run, "model.onnx"))
    for item in hoi.CacheDataset("data", part="test"):
        inputs = {name: item[name].numpy()[None] for name in ("joints", "valid", "joint_scores")}
        (probabilities,) = session.run(None, inputs | {"size": np.array([[640, 480]], np.float32)})
        assert probabilities.argmax() == item["label"]


@pytest.mark.parametrize(("scores_vary", "recipe"), [(False, "default"), (True, "paper")])
def test_constant_scores_and_paper_models_add_no_input(scores_vary, recipe):
    write_dataset(scores_vary=scores_vary)
    result = hoi.run("data", recipe=recipe, settings={"epochs": 1, "width": 8})
    assert not hoi.load(result.run).task.shape.uses_joint_scores
