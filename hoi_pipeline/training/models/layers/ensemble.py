"""Layers that hold every member of an ensemble, on tensors (members, channels, ..., B, T).

Small networks are bound by operator launch overhead, not by arithmetic, so five members cost little more
than one. An input with one member is shared by all.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn


class EnsembleLinear(nn.Module):
    def __init__(self, ensemble_size: int, in_channels: int, out_channels: int, *, bias: bool = True) -> None:
        super().__init__()
        self.weight = nn.Parameter((2 * torch.rand(ensemble_size, out_channels, in_channels) - 1) / in_channels**0.5)
        self.bias = nn.Parameter(torch.zeros(ensemble_size, out_channels, 1)) if bias else None

    def forward(self, x: Tensor) -> Tensor:
        ensemble_size, out_channels, _ = self.weight.shape
        if x.shape[0] == 1:
            output = (self.weight.flatten(0, 1) @ x[0].flatten(1)).view(ensemble_size, out_channels, -1)
        else:
            output = self.weight @ x.flatten(2)
        if self.bias is not None:
            output = output + self.bias.to(output.dtype)
        return output.view(ensemble_size, out_channels, *x.shape[2:])


class EnsembleBatchNorm(nn.BatchNorm1d):
    """`num_features` is the ensemble size times the channel count."""

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x.reshape(1, self.num_features, -1)).view(x.shape)


class ChannelDropout(nn.Dropout):
    """Drops a channel for a whole clip, which takes T times fewer random numbers."""

    def forward(self, x: Tensor) -> Tensor:
        return x * super().forward(torch.ones_like(x[..., :1])) if self.training else x


class TemporalBlock(nn.Module):
    """A dilated convolution with kernel size 3, as one matrix product."""

    def __init__(self, ensemble_size: int, width: int, dilation: int, dropout: float) -> None:
        super().__init__()
        self.dilation = dilation
        self.layers = nn.Sequential(
            EnsembleLinear(ensemble_size, 3 * width, width, bias=False),
            EnsembleBatchNorm(ensemble_size * width),
            nn.ReLU(),
            ChannelDropout(dropout),
        )

    def forward(self, x: Tensor) -> Tensor:
        padded = nn.functional.pad(x, (self.dilation, self.dilation))
        return self.layers(torch.cat([padded[..., : -2 * self.dilation], x, padded[..., 2 * self.dilation :]], 1))


class TemporalStack(nn.Module):
    """Embeds each input, sums the embeddings, and applies residual temporal blocks."""

    def __init__(
        self, ensemble_size: int, input_widths: Sequence[int], width: int, dilations: Sequence[int], dropout: float
    ) -> None:
        super().__init__()
        self.embed = nn.ModuleList(
            nn.Sequential(ChannelDropout(dropout / 2), EnsembleLinear(ensemble_size, input_width, width, bias=False))
            for input_width in input_widths
        )
        self.norm = EnsembleBatchNorm(ensemble_size * width)
        self.blocks = nn.ModuleList(TemporalBlock(ensemble_size, width, dilation, dropout) for dilation in dilations)

    def forward(self, features: Sequence[Tensor], frame_mask: Tensor | None = None) -> Tensor:
        """Treat the frames where `frame_mask` (B, T) is False as zero padding."""
        embeddings = [embed(x) for embed, x in zip(self.embed, features, strict=True)]
        x = self.norm(sum(embeddings[1:], embeddings[0])).relu()
        for block in self.blocks:
            x = x + block(x if frame_mask is None else x * frame_mask)
        return x
