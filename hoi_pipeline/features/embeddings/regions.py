"""Chooses the frames to embed, and cuts the image regions out of them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hoi_pipeline.detection.opencv import cv2

SAMPLES_PER_SECOND = 2.0
_MIN_SAMPLE_COUNT = 4
_FRAME_AREA = 224 * 168
_PERSON_SIZE = 168
_HAND_SIZE = 112
_PERSON_MARGIN = 1.2
_HAND_MARGIN = 1.2
"""The side of a hand's crop, in torso lengths. It leaves room for what the hand holds."""
_HAND_EXTENSION = 0.3
"""The distance from the wrist to the center of the hand's crop, in forearm lengths."""
_MIN_CROP_SIDE = 8.0
_FILL_COLOR = (124, 116, 104)
"""ImageNet's mean, which is zero after normalization."""

type Image = NDArray[np.uint8]


@dataclass(frozen=True, slots=True)
class ActorLocation:
    """Where the main actor is in one frame, in pixels.

    Attributes:
        box: (4,) x1, y1, x2, y2.
        hands: (2, 2) the centers of the left and the right hand; NaN where unknown.
        torso_length: the scale of the hands' crops.
        scene_columns: the range of image columns that the `frame` region shows. None is the whole image.
    """

    box: NDArray[Any]
    hands: NDArray[Any]
    torso_length: float
    scene_columns: tuple[int, int] | None = None


def select_sample_frames(times: NDArray[np.float64]) -> NDArray[np.int64]:
    """Return the index of the frame at the center of each of the clip's equal intervals."""
    duration = float(times[-1] - times[0])
    sample_count = max(_MIN_SAMPLE_COUNT, round(duration * SAMPLES_PER_SECOND))
    fractions: NDArray[np.float64] = (np.arange(sample_count) + 0.5) / sample_count
    sample_times: NDArray[np.float64] = float(times[0]) + fractions * duration
    midpoints: NDArray[np.float64] = (times[1:] + times[:-1]) / 2
    return np.unique(np.searchsorted(midpoints, sample_times))


def compute_hand_centers(wrists: NDArray[Any], elbows: NDArray[Any]) -> NDArray[Any]:
    """Extend each forearm past the wrist. An elbow that is NaN leaves the wrist as it is."""
    return wrists + _HAND_EXTENSION * np.nan_to_num(wrists - elbows)


def compute_torso_length(shoulders: NDArray[Any], hips: NDArray[Any]) -> float:
    """Both have shape (2, 2). The shoulder width stands in where the torso is foreshortened or the hips are NaN."""
    length = np.linalg.norm(shoulders.mean(0) - hips.mean(0))
    return float(np.fmax(length, 1.2 * np.linalg.norm(shoulders[0] - shoulders[1])))


def crop_regions(image: Image, actor: ActorLocation | None, size_multiple: int) -> list[Image | None]:
    """Return an image for each of `storage.REGION_NAMES`, or None for a region that is not in view."""
    height, width = image.shape[:2]

    def round_size(size: float) -> int:
        return max(round(size / size_multiple), 1) * size_multiple

    scene = image[:, slice(*actor.scene_columns)] if actor and actor.scene_columns else image
    scene_width = scene.shape[1]
    scale = (_FRAME_AREA / (height * scene_width)) ** 0.5
    frame_size = (round_size(scene_width * scale), round_size(height * scale))
    frame = cv2.resize(scene, frame_size, interpolation=cv2.INTER_AREA)
    if actor is None:
        return [frame, None, None, None]
    person_center = (actor.box[:2] + actor.box[2:]) / 2
    person_side = _PERSON_MARGIN * (actor.box[2:] - actor.box[:2]).max()
    regions: list[Image | None] = [frame, _crop_square(image, person_center, person_side, round_size(_PERSON_SIZE))]
    for center in actor.hands:
        is_in_view = 0 <= center[0] < width and 0 <= center[1] < height
        side = _HAND_MARGIN * actor.torso_length
        regions.append(_crop_square(image, center, side, round_size(_HAND_SIZE)) if is_in_view else None)
    return regions


def _crop_square(image: Image, center: NDArray[Any], side: float, output_size: int) -> Image:
    side_pixels = round(float(np.clip(side, _MIN_CROP_SIDE, 2 * max(image.shape))))
    left, top = np.round(center - side_pixels / 2)
    translation = np.array([[1, 0, -left], [0, 1, -top]], np.float64)
    square = cv2.warpAffine(image, translation, (side_pixels,) * 2, flags=cv2.INTER_NEAREST, borderValue=_FILL_COLOR)
    interpolation = cv2.INTER_AREA if side_pixels > output_size else cv2.INTER_CUBIC
    return cv2.resize(square, (output_size, output_size), interpolation=interpolation)
