"""Google's BlazePose landmark network: one crop in, 33 joints out, and the search for a good crop."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hoi_pipeline.detection.opencv import cv2
from hoi_pipeline.detection.pose.estimator import MIN_PRESENCE

JOINT_COUNT = 33
_INPUT_SIZE = 256
_LANDMARK_COUNT = 39
_HEATMAP_SIZE = 64
_HEATMAP_RADIUS = 3
_MIN_REFINEMENT_PEAK = 0.5
_HIP_CENTER = 33
_SCALE_POINT = 34
_SHOULDERS = [11, 12]
_MAIN_JOINTS = [0, 11, 12, 13, 14, 15, 16, 23, 24, 25, 26, 27, 28]
_SUFFICIENT_QUALITY = 0.6


@dataclass(frozen=True, slots=True)
class Crop:
    """A rotated square in image pixels. `up` is the vector from its center to the middle of its top edge."""

    center: NDArray[Any]
    up: NDArray[Any]


@dataclass(frozen=True, slots=True)
class Landmarks:
    """The network's output for one crop.

    Attributes:
        positions: (39, 2) image pixels. The rows after the joints are auxiliary points.
        confidence: (39,) the heatmap's peak at each position. It separates correct from wrong joints far better
            than `visibility` does.
        visibility: (39,) the probability that a joint is inside the crop and not occluded.
        presence: the probability that the crop contains a person.
    """

    positions: NDArray[Any]
    confidence: NDArray[Any]
    visibility: NDArray[Any]
    presence: float

    def get_next_crop(self) -> Crop:
        """Return the crop in which this body would be upright, with its hips in the center."""
        center = self.positions[_HIP_CENTER]
        return Crop(center, 1.25 * (self.positions[_SCALE_POINT] - center))

    def matches_box(self, box: NDArray[Any]) -> bool:
        """Return whether the shoulders are those of the person in `box`."""
        offset = self.positions[_SHOULDERS].mean(0) - (box[:2] + box[2:]) / 2
        return bool((np.abs(offset) < 0.6 * (box[2:] - box[:2])).all())

    def is_body_in_box(self, box: NDArray[Any]) -> bool:
        return self.presence >= MIN_PRESENCE and self.matches_box(box)

    def compute_quality(self, box: NDArray[Any]) -> float:
        return self.presence * float(self.confidence[_MAIN_JOINTS].mean()) if self.matches_box(box) else 0.0


class BlazePoseModel:
    """`interpreter` is a LiteRT interpreter that holds the landmark model."""

    def __init__(self, interpreter: Any) -> None:
        interpreter.allocate_tensors()
        output_indices = {tuple(output["shape"]): output["index"] for output in interpreter.get_output_details()}
        self._interpreter = interpreter
        self._input_index = interpreter.get_input_details()[0]["index"]
        self._landmarks_index = output_indices[1, 5 * _LANDMARK_COUNT]
        self._presence_index = output_indices[1, 1]
        self._heatmap_index = output_indices[1, _HEATMAP_SIZE, _HEATMAP_SIZE, _LANDMARK_COUNT]

    def search_landmarks(self, image: NDArray[np.uint8], box: NDArray[Any]) -> Landmarks:
        """Return the best pose from several crops around `box`. Each crop takes two network calls."""
        candidates = []
        for crop in _list_initial_crops(box):
            initial = self.run_network(image, crop)
            refined = self.run_network(image, initial.get_next_crop())
            is_improved = refined.presence >= min(initial.presence, MIN_PRESENCE) and refined.matches_box(box)
            candidates.append(refined if is_improved else initial)
            if candidates[-1].compute_quality(box) > _SUFFICIENT_QUALITY:
                break
        return max(candidates, key=lambda landmarks: landmarks.compute_quality(box))

    def run_network(self, image: NDArray[np.uint8], crop: Crop) -> Landmarks:
        up_x, up_y = crop.up * 2 / _INPUT_SIZE
        axes = np.array([[-up_y, -up_x], [up_x, -up_y]])
        origin = crop.center - axes.sum(1) * _INPUT_SIZE / 2
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        patch = cv2.warpAffine(image, np.column_stack([axes, origin]), (_INPUT_SIZE, _INPUT_SIZE), flags=flags)
        self._interpreter.set_tensor(self._input_index, patch[None] * np.float32(1 / 255))
        self._interpreter.invoke()
        rows = np.nan_to_num(self._interpreter.get_tensor(self._landmarks_index)).reshape(_LANDMARK_COUNT, 5)
        positions, confidence = _refine_positions(rows[:, :2], self._interpreter.get_tensor(self._heatmap_index)[0])
        return Landmarks(
            positions=positions @ axes.T + origin,
            confidence=confidence,
            visibility=_apply_sigmoid(rows[:, 3]),
            presence=float(self._interpreter.get_tensor(self._presence_index)[0, 0]),
        )


def _list_initial_crops(box: NDArray[Any]) -> list[Crop]:
    """Return crops for a whole body, for an upper body and, if `box` is wide, for a body that lies either way."""
    center = (box[:2] + box[2:]) / 2
    width, height = box[2:] - box[:2]
    side = max(width, height)
    crops = [
        Crop(center, np.array([0, -0.7 * side])),
        Crop(center + np.array([0, 0.4 * height]), np.array([0, -1.2 * side])),
    ]
    if width > height:
        crops += [Crop(center, np.array([direction * 0.7 * side, 0])) for direction in (-1, 1)]
    return crops


def _apply_sigmoid(logits: NDArray[Any]) -> NDArray[Any]:
    return (1 + np.tanh(logits / 2)) / 2


def _refine_positions(positions: NDArray[Any], heatmap: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    """Move each regressed position to the centroid of its heatmap nearby. Return the positions and heatmap peaks."""
    stride = _INPUT_SIZE / _HEATMAP_SIZE
    offsets = np.arange(-_HEATMAP_RADIUS, _HEATMAP_RADIUS + 1)
    cells = np.floor(positions / stride).astype(int)
    columns = cells[:, 0, None, None] + offsets
    rows = cells[:, 1, None, None] + offsets[:, None]
    is_inside = (np.minimum(rows, columns) >= 0) & (np.maximum(rows, columns) < _HEATMAP_SIZE)
    logits = heatmap[rows % _HEATMAP_SIZE, columns % _HEATMAP_SIZE, np.arange(_LANDMARK_COUNT)[:, None, None]]
    weights = _apply_sigmoid(logits) * is_inside
    peaks = weights.max((1, 2))
    moments = np.column_stack([weights.sum(1) @ offsets, weights.sum(2) @ offsets])
    centroids = (cells + moments / np.maximum(weights.sum((1, 2)), 1e-6)[:, None]) * stride
    return np.where(peaks[:, None] > _MIN_REFINEMENT_PEAK, centroids, positions), peaks
