"""Generate the demo's synthetic dataset, in the dataset directory layout."""

import itertools
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hoi_pipeline.configs.layout import load_packaged_layout
from hoi_pipeline.data.io.files import write_atomically
from hoi_pipeline.detection.detectors.color import COLORS
from hoi_pipeline.detection.opencv import cv2
from hoi_pipeline.pipeline.reporting.video_writer import write_video

WIDTH = 320
HEIGHT = 240
FPS = 15
ACTIONS = {
    "drink": ("to head", "cup"),
    "make a call": ("to head", "cell phone"),
    "read": ("to chest", "book"),
    "check messages": ("to chest", "cell phone"),
    "throw": ("overhead", "sports ball"),
    "wave": ("overhead", None),
}
"""Each action's movement and object. Two actions share each movement."""

# The jhmdb layout at rest, in body heights from the belly; y points down.
_REST_POSE = np.array(
    [(0, -0.24), (0, 0), (0, -0.36), (-0.1, -0.22), (0.1, -0.22), (-0.06, 0.08), (0.06, 0.08),
     (-0.14, -0.07), (0.14, -0.07), (-0.07, 0.3), (0.07, 0.3), (-0.15, 0.07), (0.15, 0.07), (-0.08, 0.52), (0.08, 0.52)]
)  # fmt: skip
_HAND_TARGETS = {"to head": (0.09, -0.33), "to chest": (0.04, -0.1), "overhead": (0.24, -0.48)}
_OBJECT_HALF_SIZES = {
    "cup": (6, 8),
    "cell phone": (4, 8),
    "book": (11, 8),
    "sports ball": (7, 7),
    "potted plant": (9, 14),
}
_FACE_JOINT = 2
_HAND_JOINTS = [11, 12]
_ELBOW_OFFSET = -4
_SHOULDER_OFFSET = -8
"""The indices of an arm's elbow and shoulder, relative to that of its hand."""
_BODY_COLOR = (70, 70, 80)
_FLOOR_ROW = 205
_DISTRACTOR_COLUMNS = (30, 290)

type _SceneObject = tuple[str, NDArray[Any]]
"""An object's class, and its centre in pixels."""


def _generate_poses(movement: str, frame_count: int, hand_joint: int, rng: np.random.Generator) -> NDArray[Any]:
    """Return (frames, joints, 2) pixel coordinates of a figure that moves one hand to a target and back."""
    side = np.sign(_REST_POSE[hand_joint, 0])
    hand_target = (np.array(_HAND_TARGETS[movement]) + rng.normal(0, 0.015, 2)) * (side, 1)
    progress = np.sin(np.linspace(0, np.pi, frame_count))[:, None] ** rng.uniform(0.6, 1.4)
    poses = np.tile(_REST_POSE, (frame_count, 1, 1))
    poses[:, hand_joint] += progress * (hand_target - _REST_POSE[hand_joint])
    arm_midpoints = (poses[:, hand_joint] + poses[:, hand_joint + _SHOULDER_OFFSET]) / 2
    poses[:, hand_joint + _ELBOW_OFFSET] = arm_midpoints + (0.06 * side, 0.02) * (0.5 + progress)
    position = (rng.uniform(120, 200), rng.uniform(125, 135))
    body_height = rng.uniform(150, 185)
    return poses * body_height + position + rng.normal(0, 0.5, poses.shape)


def _sample_distractors(rng: np.random.Generator) -> list[_SceneObject]:
    """Sample objects that nobody holds, so that an object's presence alone does not determine the class."""
    categories = rng.choice(list(COLORS), len(_DISTRACTOR_COLUMNS))
    return [
        (str(category), np.array([column + rng.uniform(-12, 12), rng.uniform(150, 200)]))
        for category, column in zip(categories, _DISTRACTOR_COLUMNS, strict=True)
    ]


def _render_frame(pose: NDArray[Any], objects: list[_SceneObject], background_gray: int) -> NDArray[np.uint8]:
    image = np.full((HEIGHT, WIDTH, 3), background_gray, np.uint8)
    image[_FLOOR_ROW:] = background_gray - 35
    points = pose.round().astype(int).tolist()
    for joint, parent in enumerate(load_packaged_layout("jhmdb").parents):
        if parent >= 0:
            cv2.line(image, points[joint], points[parent], _BODY_COLOR, 8, cv2.LINE_AA)
    cv2.circle(image, points[_FACE_JOINT], 13, _BODY_COLOR, -1, cv2.LINE_AA)
    for category, center in objects:
        half_size = _OBJECT_HALF_SIZES[category]
        if category == "sports ball":
            cv2.circle(image, center.astype(int).tolist(), half_size[0], COLORS[category], -1)
        else:
            corners = [(center + sign * np.array(half_size)).astype(int).tolist() for sign in (-1, 1)]
            cv2.rectangle(image, *corners, COLORS[category], -1)
    return image


def _write_lines(path: Path, lines: list[str]) -> None:
    write_atomically(path, "".join(f"{line}\n" for line in lines).encode())


def _write_pose_table(path: Path, poses: NDArray[Any]) -> None:
    joint_names = load_packaged_layout("jhmdb").names
    rows = ["frame,person,joint,x,y"]
    for frame_index, pose in enumerate(poses):
        rows += [f"{frame_index},0,{name},{x:.1f},{y:.1f}" for name, (x, y) in zip(joint_names, pose, strict=True)]
    _write_lines(path, rows)


def _generate_clip(directory: Path, clip_id: str, label: str, rng: np.random.Generator) -> None:
    movement, active_category = ACTIONS[label]
    hand_joint = int(rng.choice(_HAND_JOINTS))
    background_gray = int(rng.integers(190, 235))
    frame_count = int(rng.integers(20, 31))
    poses = _generate_poses(movement, frame_count, hand_joint, rng)
    distractors = _sample_distractors(rng)
    frames = []
    for frame_index, pose in enumerate(poses):
        active_objects = [(active_category, pose[hand_joint])] if active_category else []
        frames.append((frame_index / FPS, _render_frame(pose, distractors + active_objects, background_gray)))
    write_video(directory / "videos" / f"{clip_id}.mp4", iter(frames))
    _write_pose_table(directory / "poses" / f"{clip_id}.csv", poses)


def generate_dataset(directory: Path, *, subjects: int = 8, takes: int = 3, seed: int = 0) -> None:
    """Write a dataset whose test split is the last quarter of the subjects. `clips.csv` is written last."""
    rng = np.random.default_rng(seed)
    clip_rows = ["clip,label,subject,split"]
    for subject, _, label in itertools.product(range(subjects), range(takes), ACTIONS):
        clip_id = f"{len(clip_rows):04}"
        _generate_clip(directory, clip_id, label, rng)
        split = "train" if subject < subjects * 3 // 4 else "test"
        clip_rows.append(f"{clip_id},{label},{subject + 1},{split}")
    prior_lines = [f"{label}: [{category or ''}]" for label, (_, category) in ACTIONS.items()]
    _write_lines(directory / "prior.yaml", prior_lines)
    _write_lines(directory / "clips.csv", clip_rows)
