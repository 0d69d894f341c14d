"""PGCN's decoder: joint upsampling, then temporal pyramid pooling."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from hoi_pipeline.training.models.layers.common import ChannelsLastBatchNorm, TemporalConv

PYRAMID_BIN_COUNTS = (1, 2, 3, 6)


def upsample_time(x: Tensor, output_length: int, *, nearest: bool) -> Tensor:
    """Resize axis 1 as `interpolate` does. Indexing keeps the channels last, and exports with a dynamic length."""
    input_length = x.shape[1]
    output_indices = torch.arange(output_length, device=x.device)
    if nearest:
        return x.index_select(1, output_indices * input_length // output_length)
    positions = (((2 * output_indices + 1) * input_length - output_length).float() / (2 * output_length)).clamp(min=0)
    lower_indices = positions.long()
    upper_indices = (lower_indices + 1).clamp(max=input_length - 1)
    fractions = (positions - lower_indices).view(-1, *[1] * (x.dim() - 2)).to(x.dtype)
    return x.index_select(1, lower_indices) * (1 - fractions) + x.index_select(1, upper_indices) * fractions


def pool_time(x: Tensor, bin_count: int) -> Tensor:
    """Apply adaptive average pooling (equation 6) to (B, T, F). A matrix product exports with a dynamic length."""
    frame_count = x.shape[1]
    frame_indices = torch.arange(frame_count, device=x.device)
    bin_indices = torch.arange(bin_count, device=x.device)[:, None]
    ends_after_bin_start = (frame_indices + 1) * bin_count > bin_indices * frame_count
    starts_before_bin_end = frame_indices * bin_count < (bin_indices + 1) * frame_count
    is_in_bin = ends_after_bin_start & starts_before_bin_end
    return (is_in_bin / is_in_bin.sum(1, keepdim=True)).to(x.dtype) @ x


def _build_block(*layers: nn.Module, width: int) -> nn.Sequential:
    return nn.Sequential(*layers, ChannelsLastBatchNorm(width), nn.ReLU())


def _build_branch(in_channels: int, width: int, dilation: int, *, depthwise: bool) -> nn.Sequential:
    """Return a dilated convolution, or the released code's undilated depthwise separable convolution."""
    if not depthwise:
        return _build_block(TemporalConv(in_channels, width, 3, dilation=dilation, bias=False), width=width)
    return _build_block(
        TemporalConv(in_channels, in_channels, 3, groups=in_channels, bias=False),
        ChannelsLastBatchNorm(in_channels),
        nn.Linear(in_channels, width, bias=False),
        width=width,
    )


class Decoder(nn.Module):
    """Maps the encoder's three levels to (B, T, out_channels). With `pyramid=False` it is Fast-FCN."""

    def __init__(
        self, *, node_count: int, out_channels: int, width: int = 64, pyramid: bool = True, released_code: bool = False
    ) -> None:
        super().__init__()
        self.use_nearest = released_code
        self.bin_counts = PYRAMID_BIN_COUNTS if pyramid else ()
        self.levels = nn.ModuleList(
            _build_block(TemporalConv(factor * width, width, 3, bias=False), width=width) for factor in (1, 2, 4)
        )
        self.branches = nn.ModuleList(
            _build_branch(3 * width, width, dilation, depthwise=released_code) for dilation in (1, 2, 4, 8)
        )
        self.pools = nn.ModuleList(
            _build_block(nn.Linear(4 * width * node_count, width, bias=False), width=width) for _ in self.bin_counts
        )
        self.fuse = _build_block(TemporalConv((4 + len(self.pools)) * width, width, 3, bias=False), width=width)
        self.predictor = nn.Linear(width * node_count, out_channels)

    def forward(self, levels: Sequence[Tensor]) -> Tensor:
        _, frame_count, node_count, _ = levels[0].shape
        upsampled_levels = [
            upsample_time(layer(level), frame_count, nearest=self.use_nearest)
            for layer, level in zip(self.levels, levels, strict=True)
        ]
        features = torch.cat(upsampled_levels, -1)
        features = torch.cat([branch(features) for branch in self.branches], -1)
        priors = []
        for layer, bin_count in zip(self.pools, self.bin_counts, strict=True):
            pooled = layer(pool_time(features.flatten(2), bin_count))
            prior = upsample_time(pooled, frame_count, nearest=self.use_nearest)
            priors.append(prior[:, :, None].expand(-1, -1, node_count, -1))
        return self.predictor(self.fuse(torch.cat([features, *priors], -1)).flatten(2))
