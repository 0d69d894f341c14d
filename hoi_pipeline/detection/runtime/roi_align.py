"""Average RoIAlign as weighted sums of feature rows, which a CPU does several times faster than torchvision's."""

import torch
from torch import Tensor


def _compute_axis_weights(
    start: Tensor, end: Tensor, bin_count: int, sample_count: int, axis_length: int
) -> tuple[Tensor, Tensor]:
    """Return each bin's pixel indices (R, bins, samples + 1) along one axis, and their mean bilinear weights."""
    steps = torch.arange(bin_count)[:, None] + (torch.arange(sample_count) + 0.5) / sample_count
    positions = start[:, None, None] + steps * ((end - start) / bin_count)[:, None, None]
    is_inside = (positions >= -1) & (positions <= axis_length)
    positions = positions.clamp(0, axis_length - 1)
    pixels = positions[..., :1].floor() + torch.arange(sample_count + 1)
    weights = ((1 - (positions[..., None] - pixels[..., None, :]).abs()).clamp(min=0) * is_inside[..., None]).mean(2)
    return pixels.long().clamp(max=axis_length - 1), weights


def roi_align(features: Tensor, rois: Tensor, size: tuple[int, int], scale: float) -> Tensor:
    """Return aligned (R, C, *size) features, with one sample per pixel of bin width."""
    _, channels, height, width = features.shape
    feature_rows = features.permute(0, 2, 3, 1).reshape(-1, channels).float()
    image_indices = rois[:, 0].long()
    corners = rois[:, 1:].float() * scale - 0.5
    sample_count = ((corners[:, 2:] - corners[:, :2]) / torch.tensor(size[::-1])).ceil().long()
    output = feature_rows.new_zeros(len(rois), *size, channels)
    for x_sample_count, y_sample_count in sample_count.unique(dim=0).tolist():
        if x_sample_count > 0 and y_sample_count > 0:
            roi_indices = (sample_count == torch.tensor([x_sample_count, y_sample_count])).all(1).nonzero()[:, 0]
            left, top, right, bottom = corners[roi_indices].unbind(1)
            x, x_weights = (
                tensor[:, None, :, None, :]
                for tensor in _compute_axis_weights(left, right, size[1], x_sample_count, width)
            )
            y, y_weights = (
                tensor[:, :, None, :, None]
                for tensor in _compute_axis_weights(top, bottom, size[0], y_sample_count, height)
            )
            index = (
                ((image_indices[roi_indices].view(-1, 1, 1, 1, 1) * height + y) * width + x).flatten(0, 2).flatten(1)
            )
            weights = (y_weights * x_weights).view(index.shape)
            sums = torch.nn.functional.embedding_bag(index, feature_rows, per_sample_weights=weights, mode="sum")
            output[roi_indices] = sums.view(-1, *size, channels)
    return output.permute(0, 3, 1, 2)
