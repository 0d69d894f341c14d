"""Limits on one clip. They lie well above real use, and are checked before memory is taken."""

import numpy as np
from numpy.typing import ArrayLike

from hoi_pipeline.configs.layout import MAX_JOINTS
from hoi_pipeline.errors import InputError

MAX_FRAMES = 3_000_000
MAX_PEOPLE = 100
"""In one frame."""
MAX_POINTS = 200_000_000
"""Frames times people times joints."""
MAX_BOXES = 100_000_000
MAX_CATEGORIES = 10_000
MAX_FRAME_GAP = 100_000
"""Consecutive frames that a file may omit where nothing else gives the clip's length."""
_MAX_GAP_PER_LISTED_FRAME = 10


def check_frame_gaps(source: object, listed_frames: ArrayLike, frame_count: int | None) -> None:
    """Reject an outlying frame number, which would size the clip's arrays, unless `frame_count` covers it."""
    frames = np.unique(listed_frames)
    if not len(frames) or frames[-1] < (frame_count or 0):
        return
    gaps = np.diff(frames, prepend=0)
    if gaps.max() > max(MAX_FRAME_GAP, _MAX_GAP_PER_LISTED_FRAME * len(frames)):
        raise InputError(
            f"{source} has frame {frames[gaps.argmax()]:,} after a gap of {gaps.max():,} frames, and lists only "
            f"{len(frames):,} frames. Correct that frame number, or state the length in a `frames` column of clips.csv."
        )


def check_point_count(source: object, point_count: int) -> None:
    _check_limit(source, "joint positions", point_count, MAX_POINTS)


def check_extent(source: object, *, frames: int = 1, people: int = 1, joints: int = 1, boxes: int = 0) -> None:
    for what, found, limit in (
        ("frames", frames, MAX_FRAMES),
        ("people in one frame", people, MAX_PEOPLE),
        ("joints", joints, MAX_JOINTS),
        ("boxes", boxes, MAX_BOXES),
    ):
        _check_limit(source, what, found, limit)
    check_point_count(source, frames * people * joints)


def _check_limit(source: object, quantity_name: str, count: int, limit: int) -> None:
    if count > limit:
        raise InputError(
            f"{source} has {count:,} {quantity_name}, above the limit of {limit:,}. "
            "Check its numbering, or split the recording."
        )
