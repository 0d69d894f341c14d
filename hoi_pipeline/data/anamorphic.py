"""Converts the user's coordinates from an anamorphic video's stored pixels to its square display pixels."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from hoi_pipeline.data.dataset import Clip
from hoi_pipeline.data.io.video import read_geometry
from hoi_pipeline.data.structures.boxes import Boxes
from hoi_pipeline.data.structures.skeleton import Skeleton


def _read_display_scale(clip: Clip) -> tuple[Clip, NDArray[np.float32] | None]:
    """Return `clip` with its stored size, and the (x, y) scale to display pixels, which is None for square pixels."""
    geometry = read_geometry(clip.video) if clip.video else None
    if geometry is None or geometry.stored_size == geometry.display_size:
        return clip, None
    scale = np.divide(geometry.display_size, geometry.stored_size, dtype=np.float32)
    return replace(clip, size=geometry.stored_size), scale


def read_display_skeleton(clip: Clip, read_stored_skeleton: Callable[[Clip], Skeleton]) -> Skeleton:
    stored_clip, scale = _read_display_scale(clip)
    skeleton = read_stored_skeleton(stored_clip)
    if scale is None or skeleton.pixels is None:
        return skeleton
    joints = skeleton.joints.copy()
    if skeleton.units == "px":
        joints[..., :2] *= scale
    return replace(skeleton, joints=joints, pixels=skeleton.pixels * scale)


def read_display_boxes(clip: Clip, read_stored_boxes: Callable[[Clip], Boxes]) -> Boxes:
    stored_clip, scale = _read_display_scale(clip)
    boxes = read_stored_boxes(stored_clip)
    return boxes if scale is None else replace(boxes, box=boxes.box * np.tile(scale, 2))
