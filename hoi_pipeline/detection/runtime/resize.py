"""Pillow's bilinear resize, bit for bit, for batches on any device.

torch's antialiased resize rounds its weights differently: about 1% of the pixels then differ by one level, which is
enough to move boxes.
"""

import functools

import torch
from torch import Tensor

_PRECISION_BITS = 22
"""The fractional bits of the weights in Pillow's Resample.c."""


@functools.lru_cache(maxsize=16)
def _compute_taps(length: int, new_length: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """Return the source indices and the fixed-point weights, both (taps, `new_length`), of a triangle filter."""
    scale = length / new_length
    support = max(scale, 1.0)
    centers = (torch.arange(new_length, dtype=torch.float64) + 0.5) * scale
    starts = (centers - support + 0.5).long().clamp(min=0)
    stops = (centers + support + 0.5).long().clamp(max=length)
    indices = starts + torch.arange(int((stops - starts).max()))[:, None]
    distances = ((indices - centers + 0.5) * (1 / support)).abs()
    weights = (1 - distances).clamp(min=0) * (indices < stops)
    fixed_point_weights = (weights / weights.sum(0) * (1 << _PRECISION_BITS) + 0.5).int()
    return indices.clamp(max=length - 1).to(device), fixed_point_weights.to(device)


def _resize_rows(images: Tensor, new_height: int) -> Tensor:
    """Resize axis 1 of the uint8 `images` (N, H, W, C)."""
    if images.shape[1] == new_height:
        return images
    images = images.contiguous()
    sums = images.new_full((len(images), new_height, *images.shape[2:]), 1 << (_PRECISION_BITS - 1), dtype=torch.int32)
    for indices, weights in zip(*_compute_taps(images.shape[1], new_height, images.device), strict=True):
        sums.addcmul_(images.index_select(1, indices).int(), weights[:, None, None])
    return sums.bitwise_right_shift_(_PRECISION_BITS).clamp_(max=255).to(torch.uint8)


def resize_bilinear(images: Tensor, height: int, width: int) -> Tensor:
    """Resize the uint8 `images` (N, C, H, W).

    The width is resized and rounded first. Pillow 13 does so too, unless the height shrinks much more than the width.
    """
    transposed = _resize_rows(images.permute(0, 3, 2, 1), width)
    return _resize_rows(transposed.transpose(1, 2), height).permute(0, 3, 1, 2)
