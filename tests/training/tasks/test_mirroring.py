import numpy as np
import pytest

from hoi_pipeline.training.folds import create_task
from tests.support.gestures import load_samples

REST_POSE = {"head": (320, 100), "left_hand": (380, 260), "right_hand": (260, 260), "pelvis": (320, 280)}
FRAME_COUNT = 20


def generate_motion(action, generator):
    """Return (T, V, 2) joints. `action` is the moving joint and its displacement."""
    joint, displacement = action
    joints = np.tile(np.array(list(REST_POSE.values()), float), (FRAME_COUNT, 1, 1))
    amplitude = np.sin(np.linspace(0, np.pi, FRAME_COUNT))[:, None]
    joints[:, list(REST_POSE).index(joint)] += amplitude * displacement * generator.uniform(0.7, 1.3)
    return joints + generator.normal(0, 6, joints.shape) + generator.normal(0, 8, joints.shape[1:])


def write_dataset(root, actions_by_class, clips_per_class):
    generator = np.random.default_rng(0)
    (root / "poses").mkdir(parents=True)
    clip_rows = ["clip,label,width,height,fps"]
    segment_rows = ["clip,start_frame,end_frame,label"]
    for label, actions in actions_by_class.items():
        for clip_index in range(clips_per_class):
            joints = generate_motion(actions[clip_index % len(actions)], generator)
            rows = [
                f"{frame},{name},{x:.1f},{y:.1f}"
                for frame, pose in enumerate(joints)
                for name, (x, y) in zip(REST_POSE, pose, strict=True)
            ]
            (root / "poses" / f"{label}{clip_index}.csv").write_text("\n".join(["frame,joint,x,y", *rows]))
            clip_rows.append(f"{label}{clip_index},{label},640,480,10")
            segment_rows.append(f"{label}{clip_index},0,{FRAME_COUNT},{label}")
    (root / "clips.csv").write_text("\n".join(clip_rows))
    (root / "segments.csv").write_text("\n".join(segment_rows))
    return root


RAISE_LEFT = ("left_hand", (0, -150))
RAISE_RIGHT = ("right_hand", (0, -150))
NOD = ("head", (0, 60))


@pytest.mark.parametrize("task", ["recognition", "segmentation"])
@pytest.mark.parametrize(
    ("actions_by_class", "clips_per_class", "expected"),
    [
        ({"a": [RAISE_LEFT], "b": [RAISE_RIGHT], "c": [NOD]}, 5, False),
        ({"target": [RAISE_RIGHT], "other": [RAISE_LEFT, NOD]}, 25, False),
        ({"raise": [RAISE_LEFT, RAISE_RIGHT], "nod": [NOD]}, 10, True),
        ({"all right": [RAISE_RIGHT], "nod": [NOD]}, 10, True),
    ],
)
def test_mirroring_depends_on_motion_and_ignores_class_names(
    tmp_path, task, actions_by_class, clips_per_class, expected
):
    dataset = write_dataset(tmp_path / "gestures", actions_by_class, clips_per_class)
    job, samples = load_samples(dataset, task, {"members": 1, "width": 8})
    train_indices, _, _ = samples.split_fold(job.folds[0])
    created_task = create_task(task, job.settings, samples.examples, train_indices, tuple(job.metadata.classes), 0)
    assert created_task.settings.mirror is expected
