"""SGN, the semantics-guided network of Zhang et al. (CVPR 2020)."""

import math

import torch
from torch import Tensor, nn

from hoi_pipeline.training.models.layers.common import ChannelsLastBatchNorm, TemporalConv, build_mlp, max_pool_nodes
from hoi_pipeline.training.models.layers.geometry import compute_frame_differences


class JointEmbedding(nn.Module):
    """Normalises each coordinate of each joint, then applies two layers."""

    def __init__(self, joint_count: int, channels: int, width: int) -> None:
        super().__init__()
        self.norm = ChannelsLastBatchNorm(joint_count * channels)
        self.layers = build_mlp(channels, width, width)

    def forward(self, x: Tensor) -> Tensor:
        return self.layers(self.norm(x.flatten(2)).view(x.shape))


class GraphLayer(nn.Module):
    """A graph convolution. `own` is the self-loop transform; its name is a key of stored weights."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.neighbours = nn.Linear(in_channels, out_channels, bias=False)
        self.own = nn.Linear(in_channels, out_channels)
        self.norm = nn.BatchNorm1d(out_channels)

    def forward(self, x: Tensor, adjacency: Tensor) -> Tensor:
        aggregated = (adjacency @ x).flatten(0, -2)
        output = self.own(x.flatten(0, -2)).add_(self.neighbours(aggregated))
        return self.norm(output).relu_().unflatten(0, x.shape[:-1])


class SGN(nn.Module):
    """Maps skeletons (B, T, V, C) to class logits.

    `context` is the width of an optional feature (B, T, context) that extends every joint of its frame.
    """

    def __init__(
        self,
        *,
        joints: int,
        channels: int,
        frames: int,
        classes: int,
        width: int = 64,
        dropout: float = 0.2,
        context: int = 0,
    ) -> None:
        super().__init__()
        self.position = JointEmbedding(joints, channels, width)
        self.velocity = JointEmbedding(joints, channels, width)
        self.joint_type = build_mlp(joints, width, width)
        self.theta = nn.Linear(2 * width, 4 * width)
        self.phi = nn.Linear(2 * width, 4 * width)
        self.graph = nn.ModuleList(
            GraphLayer(in_factor * width, out_factor * width) for in_factor, out_factor in ((2, 2), (2, 4), (4, 4))
        )
        self.frame_index = build_mlp(frames, width, 4 * width)
        self.temporal = nn.Sequential(
            TemporalConv(4 * width, 4 * width, 3), ChannelsLastBatchNorm(4 * width), nn.ReLU()
        )
        self.dropout = nn.Dropout1d(dropout)
        self.expand = nn.Sequential(nn.Linear(4 * width, 8 * width), ChannelsLastBatchNorm(8 * width), nn.ReLU())
        for name, layer in self.named_modules():
            if name.endswith("neighbours"):
                nn.init.zeros_(layer.get_parameter("weight"))
            elif isinstance(layer, nn.Linear | nn.Conv2d):
                nn.init.normal_(layer.weight, std=math.sqrt(2 * layer.weight.shape[1] / layer.weight.numel()))
        self.classifier = nn.Linear(8 * width, classes)
        self.context = nn.Linear(context, 2 * width, bias=False) if context else None

    def embed_dynamics(self, x: Tensor) -> Tensor:
        """Sum the embeddings of position and velocity (equation 4)."""
        return self.position(x) + self.velocity(compute_frame_differences(x))

    def compute_affinity(self, features: Tensor) -> Tensor:
        """Return the logits of equation 5, up to a constant in each row, which the softmax ignores.

        theta(a) . phi(b) is computed as (a M + c) . b, at a quarter of the cost.
        """
        queries = nn.functional.linear(
            features, self.phi.weight.T @ self.theta.weight, self.theta.bias @ self.phi.weight
        )
        return queries @ features.transpose(-1, -2)

    def forward(self, x: Tensor, context: Tensor | None = None) -> Tensor:
        _, frame_count, joint_count, _ = x.shape
        dynamics = self.embed_dynamics(x)
        # One-hot embeddings are the same in every clip, so they are computed once.
        features = torch.cat(
            [dynamics, self.joint_type(torch.eye(joint_count, device=x.device)).expand_as(dynamics)], -1
        )
        if self.context is not None:
            features = features + self.context(context)[:, :, None]
        adjacency = self.compute_affinity(features).softmax(-1)
        for layer in self.graph:
            features = layer(features, adjacency)
        features = self.temporal(max_pool_nodes(features) + self.frame_index(torch.eye(frame_count, device=x.device)))
        features = self.expand(self.dropout(features.transpose(1, 2)).transpose(1, 2))
        return self.classifier(features.amax(1))
