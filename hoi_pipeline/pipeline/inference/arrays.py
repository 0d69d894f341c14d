"""Validates the images, joints and boxes that `Model.predict` and `Stream.push` receive as arrays."""

import math
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hoi_pipeline.configs.layout import Layout
from hoi_pipeline.data.dataset import Clip
from hoi_pipeline.data.io.video import Image
from hoi_pipeline.data.structures.boxes import Boxes
from hoi_pipeline.errors import InputError, format_truncated_list
from hoi_pipeline.pipeline.inference.recordings import InferenceDataset, Recordings
from hoi_pipeline.training.data.schema import PackSchema

type FrameBoxes = Boxes | Sequence[Mapping[str, Any]]
"""The boxes of one frame. A mapping has `category`, `box`, and optionally `score` and `track`."""

ARRAY_CLIP = Clip(id="arrays")
_REQUIRED_BOX_KEYS = {"category", "box"}
_BOX_KEYS = {*_REQUIRED_BOX_KEYS, "score", "track"}


@dataclass(frozen=True, slots=True, kw_only=True)
class FrameInput:
    """One validated frame of P people with V joints. An input that was not passed is None.

    Attributes:
        time: seconds.
        joints, joint_scores, joint_pixels: (P, V, C), (P, V) and (P, V, 2).
    """

    time: float
    image: Image | None
    joints: NDArray[np.float32] | None
    joint_scores: NDArray[np.float32] | None
    joint_pixels: NDArray[np.float32] | None
    boxes: Boxes | None

    def list_input_names(self) -> list[str]:
        names = ("image", "joints", "joint_scores", "joint_pixels", "boxes")
        return [name for name in names if getattr(self, name) is not None]


def check_frame_rate(fps: float) -> None:
    if not (math.isfinite(fps) and fps > 0):
        raise InputError(f"fps is {fps}. Pass a positive number of frames per second.")


def _convert_to_floats(values: ArrayLike, name: str) -> NDArray[np.float32]:
    try:
        return np.array(values, np.float32)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} is not a rectangular array of numbers ({error}).") from error


def _parse_image(image: ArrayLike) -> Image:
    array = np.asarray(image)
    if array.dtype != np.uint8 or array.ndim != 3 or array.shape[2] != 3 or not array.size:
        raise InputError(
            f"An image has shape {array.shape} and dtype {array.dtype}. Pass (height, width, 3) RGB values as uint8."
        )
    return array


def _parse_joints(joints: ArrayLike, schema: PackSchema) -> NDArray[np.float32]:
    array = _convert_to_floats(joints, "joints")
    body_shape = (len(schema.layout.names), schema.dims)
    if array.size and (array.ndim > 3 or array.shape[-2:] != body_shape):
        raise InputError(
            f"The joints of a frame have shape {array.shape}, but the model expects {body_shape}, or that for each "
            f"person (layout {schema.layout.name}: {format_truncated_list(schema.layout.names)}). "
            "Pass confidences separately, as joint_scores."
        )
    return array.reshape(-1, *body_shape)


def _parse_joint_values(values: ArrayLike, name: str, shape: tuple[int, ...]) -> NDArray[np.float32]:
    """Convert `values` to `shape`, whose first axis may be omitted for one person."""
    array = _convert_to_floats(values, name)
    is_empty = not array.size and not shape[0]
    if not is_empty and shape not in (array.shape, (1, *array.shape)):
        raise InputError(f"{name} has shape {array.shape} in a frame whose joints require {shape}.")
    return array.reshape(shape)


def _convert_box_records(records: Sequence[Mapping[str, Any]]) -> Boxes:
    if not isinstance(records, Sequence) or not all(
        isinstance(record, Mapping) and _REQUIRED_BOX_KEYS <= record.keys() <= _BOX_KEYS for record in records
    ):
        raise InputError(
            "The boxes of a frame must be a `Boxes`, or a list of dicts with the keys `category` and `box`, and "
            "optionally `score` and `track`, such as [{'category': 'cup', 'box': [10, 20, 50, 80]}]."
        )
    names = [str(record["category"]) for record in records]
    vocabulary = tuple(dict.fromkeys(names))
    corners = _convert_to_floats([record["box"] for record in records], "`box`")
    if records and corners.shape[1:] != (4,):
        raise InputError(f"`box` has shape {corners.shape[1:]}. Pass x1, y1, x2, y2.")
    track_ids = [-1 if record.get("track") is None else record["track"] for record in records]
    if not all(isinstance(track_id, int | np.integer) for track_id in track_ids):
        raise InputError(f"`track` has the values {track_ids}. Pass integers, or omit it.")
    return Boxes.of(
        vocabulary,
        box=corners,
        score=_convert_to_floats([record.get("score", 1) for record in records], "`score`"),
        category=[vocabulary.index(name) for name in names],
        track=track_ids,
    )


def _parse_boxes(frame_boxes: FrameBoxes) -> Boxes:
    boxes = frame_boxes if isinstance(frame_boxes, Boxes) else _convert_box_records(frame_boxes)
    is_valid = np.isfinite(boxes.box).all(1) & (boxes.box[:, 2:] >= boxes.box[:, :2]).all(1)
    if not is_valid.all():
        raise InputError(
            f"A box is {boxes.box[~is_valid][0].tolist()}. Pass finite x1, y1, x2, y2 with x1 <= x2 and y1 <= y2."
        )
    if not ((boxes.score >= 0) & (boxes.score <= 1)).all():
        raise InputError(f"The boxes of a frame have the scores {boxes.score.tolist()}. Pass values from 0 to 1.")
    if not ((boxes.category >= 0) & (boxes.category < len(boxes.vocabulary))).all():
        raise InputError(f"`category` is {boxes.category.tolist()}, but `vocabulary` is {boxes.vocabulary}.")
    return boxes[np.arange(len(boxes))]  # A copy, because the caller may reuse its arrays.


def parse_frame_input(
    schema: PackSchema,
    time: float,
    *,
    image: ArrayLike | None = None,
    joints: ArrayLike | None = None,
    joint_scores: ArrayLike | None = None,
    joint_pixels: ArrayLike | None = None,
    boxes: FrameBoxes | None = None,
) -> FrameInput:
    """Validate one frame for a model with `schema`. Every array but `image` is copied."""
    if image is None and joints is None:
        raise InputError("A frame has neither an image nor joints. Pass empty joints for a frame without a person.")
    bodies = None
    scores = None
    pixels = None
    if joints is not None:
        bodies = _parse_joints(joints, schema)
        if joint_scores is not None:
            scores = _parse_joint_values(joint_scores, "joint_scores", bodies.shape[:2])
        if joint_pixels is not None:
            pixels = _parse_joint_values(joint_pixels, "joint_pixels", (*bodies.shape[:2], 2))
    elif joint_scores is not None or joint_pixels is not None:
        raise InputError("joint_scores and joint_pixels require joints.")
    return FrameInput(
        time=time,
        image=None if image is None else _parse_image(image),
        joints=bodies,
        joint_scores=scores,
        joint_pixels=pixels,
        boxes=None if boxes is None else _parse_boxes(boxes),
    )


@dataclass(frozen=True, slots=True, kw_only=True)
class ArrayRecording:
    """The array arguments of `Model.predict`. Each has one entry per frame, or is None."""

    frames: Iterable[ArrayLike] | None
    joints: Iterable[ArrayLike] | None
    joint_scores: Iterable[ArrayLike] | None
    joint_pixels: Iterable[ArrayLike] | None
    boxes: Iterable[FrameBoxes] | None

    def _get_arguments(self) -> dict[str, Any]:
        names = ("frames", "joints", "joint_scores", "joint_pixels", "boxes")
        return {name: value for name in names if (value := getattr(self, name)) is not None}

    def __bool__(self) -> bool:
        return bool(self._get_arguments())

    def to_recordings(self, dataset_name: str, layout: Layout) -> Recordings:
        """Return one clip that has no files."""
        dataset = InferenceDataset(dataset_name, Path(os.devnull), layout)
        return Recordings(dataset=dataset, clips=[ARRAY_CLIP], failures={}, warnings=[], input_paths=[])

    def parse_frames(self, schema: PackSchema, fps: float) -> list[FrameInput]:
        check_frame_rate(fps)
        entries = {}
        for name, value in self._get_arguments().items():
            if isinstance(value, str) or not isinstance(value, Iterable):
                raise InputError(
                    f"{name} is a {type(value).__name__}. Pass an array or a list with an entry for each frame, or "
                    "pass files as video, poses and objects."
                )
            entries[name] = list(value)
        frame_counts = {name: len(values) for name, values in entries.items()}
        if len(set(frame_counts.values())) > 1 or 0 in frame_counts.values():
            raise InputError(f"The arrays have the lengths {frame_counts}. Pass one entry for each frame in each.")
        parameter_names = ["image" if name == "frames" else name for name in entries]
        return [
            parse_frame_input(schema, index / fps, **dict(zip(parameter_names, values, strict=True)))
            for index, values in enumerate(zip(*entries.values(), strict=True))
        ]


def check_path_arguments(arrays: ArrayRecording, **paths: object) -> None:
    """Raise `InputError` if one of the arguments `paths` is no path, or is combined with `arrays`."""
    for name, path in paths.items():
        if path is not None and not isinstance(path, str | os.PathLike):
            raise InputError(
                f"`{name}` takes a path, not a {type(path).__name__}. Pass arrays as frames, joints and boxes."
            )
        if path is not None and arrays:
            raise InputError(f"`{name}` cannot be combined with the arrays frames, joints or boxes. Omit one of them.")
