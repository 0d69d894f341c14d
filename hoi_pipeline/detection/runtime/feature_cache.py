"""Recomputes a convolutional feature map only where the image has changed.

With a fixed camera, most of a keyframe equals the previous one. The layers after the backbone still see the whole
map; detecting in a crop instead loses the objects that they recognize by context.
"""

from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from hoi_pipeline.detection.opencv import cv2

_BLOCK_SIZE = 16
_MAX_UNCHANGED_DIFFERENCE = 8
"""The mean absolute difference of a block in any channel. A higher limit costs recall on noisy video."""
_UPDATE_MARGIN = 32
"""Features up to this many pixels from a change are replaced."""
_CONTEXT_MARGIN = 64
"""The backbone sees this many more pixels around the replaced features."""
_MAX_RECOMPUTED_FRACTION = 0.8

type Mask = NDArray[np.uint8]
type Region = tuple[slice, slice]
"""Rows and columns of the feature map."""


def _dilate_mask(mask: Mask, radius: int) -> Mask:
    return np.asarray(cv2.dilate(mask, np.ones((2 * radius + 1, 2 * radius + 1), np.uint8)), np.uint8)


def _list_regions(mask: Mask) -> list[Region]:
    """Return the bounding box of each connected component."""
    _, _, statistics, _ = cv2.connectedComponentsWithStats(mask)
    return [(slice(top, top + height), slice(left, left + width)) for left, top, width, height, _ in statistics[1:]]


class FeatureCache:
    """Holds the features of one image sequence. `backbone` maps uint8 (1, 3, H, W) to a map with `stride`."""

    def __init__(self, backbone: Callable[[Tensor], Tensor], stride: int) -> None:
        self._backbone = backbone
        self._stride = stride
        self._reference = torch.empty(0)
        """The pixels that `_features` represent. A slow change accumulates until it differs enough from them."""
        self._features = torch.empty(0)

    def compute_features(self, pixels: Tensor) -> Tensor:
        """Return the features of `pixels`. The next call modifies the result."""
        if pixels.shape != self._reference.shape:
            return self._recompute_image(pixels)
        is_changed = self._find_changed_cells(pixels)
        is_outdated = _dilate_mask(is_changed, _UPDATE_MARGIN // self._stride)
        is_input = _dilate_mask(is_outdated, _CONTEXT_MARGIN // self._stride)
        regions = _list_regions(is_input)
        if sum(is_input[region].size for region in regions) > _MAX_RECOMPUTED_FRACTION * is_input.size:
            return self._recompute_image(pixels)
        # A small region may lie inside the bounding box of a larger one, which then has more context for it.
        for region in sorted(regions, key=lambda region: is_input[region].size):
            self._recompute_region(pixels, region, torch.from_numpy(is_outdated[region]).bool())
        is_pixel_changed = torch.from_numpy(is_changed.repeat(self._stride, 0).repeat(self._stride, 1)).bool()
        self._reference = torch.where(is_pixel_changed[: pixels.shape[2], : pixels.shape[3]], pixels, self._reference)
        return self._features

    def _find_changed_cells(self, pixels: Tensor) -> Mask:
        differences = (pixels.float() - self._reference).abs()
        block_size = min(_BLOCK_SIZE, self._stride)
        block_differences = functional.avg_pool2d(differences, block_size, ceil_mode=True).amax(1)
        cell_differences = functional.max_pool2d(block_differences, self._stride // block_size, ceil_mode=True)
        return (cell_differences[0] > _MAX_UNCHANGED_DIFFERENCE).to(torch.uint8).numpy()

    def _recompute_image(self, pixels: Tensor) -> Tensor:
        self._reference = pixels
        self._features = self._backbone(pixels)
        return self._features

    def _recompute_region(self, pixels: Tensor, region: Region, is_outdated: Tensor) -> None:
        rows, columns = (slice(cells.start * self._stride, cells.stop * self._stride) for cells in region)
        new_features = self._backbone(pixels[..., rows, columns])
        self._features[..., *region] = torch.where(is_outdated, new_features, self._features[..., *region])
