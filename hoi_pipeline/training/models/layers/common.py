"""Small layers on channels-last tensors, where a 1x1 convolution is a plain matrix product."""

import torch
from torch import Tensor, nn


class ChannelsLastBatchNorm(nn.BatchNorm1d):
    """Batch norm over every axis but the last."""

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x.flatten(0, -2)).view(x.shape)


class TemporalConv(nn.Conv2d):
    """A convolution along axis 1 of (B, T, C) or (B, T, V, C), padded to keep the length."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int,
        *,
        stride: int = 1,
        dilation: int = 1,
        groups: int = 1,
        bias: bool = True,
    ) -> None:
        padding = (dilation * (kernel_size - 1) // 2, 0)
        super().__init__(in_channels, out_channels, (kernel_size, 1), (stride, 1), padding, (dilation, 1), groups, bias)
        self.to(memory_format=torch.channels_last)

    def forward(self, x: Tensor) -> Tensor:
        has_node_axis = x.dim() == 4
        nodes = x if has_node_axis else x[:, :, None]
        output = super().forward(nodes.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
        return output if has_node_axis else output[:, :, 0]


def build_mlp(in_channels: int, hidden_channels: int, out_channels: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Linear(in_channels, hidden_channels), nn.ReLU(), nn.Linear(hidden_channels, out_channels), nn.ReLU()
    )


def compute_smoothed_cross_entropy(logits: Tensor, target: Tensor, smoothing: float) -> Tensor:
    """Return the mean loss with `smoothing` of the target spread over the other classes. Targets of -1 are ignored."""
    class_count = logits.shape[-1]
    # torch distributes `label_smoothing` over all classes, including the true class.
    label_smoothing = min(smoothing * class_count / max(class_count - 1, 1), 1)
    loss_sum = nn.functional.cross_entropy(
        logits.float().flatten(0, -2),
        target.flatten(),
        ignore_index=-1,
        label_smoothing=label_smoothing,
        reduction="sum",
    )
    return loss_sum / (target >= 0).sum().clamp(min=1)


def max_pool_nodes(features: Tensor) -> Tensor:
    """Reduce (B, T, V, C) to (B, T, C). Pooling's backward pass is several times faster than `amax`'s."""
    if not features.requires_grad:
        return features.amax(2)
    pooled = nn.functional.max_pool2d(features.permute(0, 3, 1, 2), (1, features.shape[2]))
    return pooled.permute(0, 2, 3, 1).squeeze(2)
