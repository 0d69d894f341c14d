"""Optical flow and change detection on thumbnails of frames."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from hoi_pipeline.data.io.video import Frame
from hoi_pipeline.detection.opencv import cv2

type Thumbnail = NDArray[np.uint8]
_THUMBNAIL_AREA = 256 * 144
_CELL_SIZE = 4
_NOISE_LEVEL = 16
_SAMPLE_GRID = (np.arange(6) + 0.5) / 6


def _compute_changed_fraction(first: Thumbnail, second: Thumbnail, threshold: float) -> float:
    """Return the fraction of cells whose mean absolute difference exceeds `threshold` in any channel."""
    differences = cv2.absdiff(first, second)
    cell_means = cv2.resize(differences, None, fx=1 / _CELL_SIZE, fy=1 / _CELL_SIZE, interpolation=cv2.INTER_AREA)
    return float((cell_means > threshold).any(2).mean())


class OpticalFlow:
    """For one video whose frames have `frame_size` (width, height). Flow is in thumbnail pixels."""

    def __init__(self, frame_size: tuple[int, int]) -> None:
        resize_factor = (_THUMBNAIL_AREA / (frame_size[0] * frame_size[1])) ** 0.5
        width, height = (max(round(side * resize_factor / _CELL_SIZE), 10) * _CELL_SIZE for side in frame_size)
        self.thumbnail_size = (width, height)
        self.scale = np.tile(np.divide(self.thumbnail_size, frame_size), 2)
        """The factors that convert x1, y1, x2, y2 from frame pixels to thumbnail pixels."""
        self._solver = cv2.DISOpticalFlow_create(cv2.DISOPTICAL_FLOW_PRESET_ULTRAFAST)
        self._solver.setFinestScale(1)
        self._pixel_grid = np.mgrid[:height, :width][::-1].transpose(1, 2, 0).astype(np.float32)

    def make_thumbnail(self, frame: Frame) -> Thumbnail:
        return frame.to_thumbnail(*self.thumbnail_size)

    def compute_flow(self, source: Thumbnail, target: Thumbnail) -> NDArray[np.float32] | None:
        """Return the displacement of each pixel of `source`, or None if the image is static."""
        if not _compute_changed_fraction(source, target, _NOISE_LEVEL / 2):
            return None
        gray_source = cv2.cvtColor(source, cv2.COLOR_RGB2GRAY)
        gray_target = cv2.cvtColor(target, cv2.COLOR_RGB2GRAY)
        return self._solver.calc(gray_source, gray_target, None)

    def compute_warp_residual(self, source: Thumbnail, target: Thumbnail) -> float:
        """Return the fraction of `target` that differs from `source` warped by the flow."""
        backward_flow = self.compute_flow(target, source)
        if backward_flow is None:
            return 0
        source_coordinates = self._pixel_grid + backward_flow
        warped = cv2.remap(source, source_coordinates, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
        return _compute_changed_fraction(warped, target, _NOISE_LEVEL)

    def sample_boxes(self, values: NDArray[Any], boxes: NDArray[Any]) -> NDArray[np.float32]:
        """Sample a thumbnail or a flow on a grid in each of `boxes`, which are in frame pixels. Return (R, 36, ...)."""
        width, height = self.thumbnail_size
        left, top, right, bottom = (boxes * self.scale).T[..., None]
        columns = (left + (right - left) * _SAMPLE_GRID).astype(int).clip(0, width - 1)
        rows = (top + (bottom - top) * _SAMPLE_GRID).astype(int).clip(0, height - 1)
        samples = values[rows[:, :, None], columns[:, None]]
        return samples.reshape(len(boxes), len(_SAMPLE_GRID) ** 2, *values.shape[2:]).astype(np.float32)

    def compute_box_shifts(self, flow: NDArray[np.float32] | None, boxes: NDArray[Any]) -> NDArray[Any]:
        """Return (R, 4) the median displacement of each box's central region, in frame pixels."""
        if flow is None or not len(boxes):
            return np.zeros(boxes.shape)
        central_regions = boxes + (np.roll(boxes, 2, 1) - boxes) / 5
        return np.tile(np.median(self.sample_boxes(flow, central_regions), axis=1), 2) / self.scale
