"""Spatial graph layers. Each maps (B, T, V, C) to (B, T, V, D) over three edge sets."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from hoi_pipeline.training.models.layers.common import ChannelsLastBatchNorm


def build_edge_sets(node_count: int, edges: Sequence[tuple[int, int]]) -> Tensor:
    """Return the column-normalised self, inward and outward adjacency (3, V, V) of (child, parent) `edges`."""
    inward = torch.zeros(node_count, node_count)
    for child, parent in edges:
        inward[parent, child] = 1
    edge_sets = torch.stack([torch.eye(node_count), inward, inward.T])
    return edge_sets / edge_sets.sum(1, keepdim=True).clamp(min=1)


def list_bone_edges(parents: Sequence[int]) -> list[tuple[int, int]]:
    return [(joint, parent) for joint, parent in enumerate(parents) if parent >= 0]


def aggregate_neighbors(x: Tensor, adjacency: Tensor) -> Tensor:
    """Return (B, T, V, 3C): per edge set, the sum over u of x[u] adjacency[u, v]. `adjacency` is (B or 1, 3, V, V)."""
    batch_size, frame_count, node_count, channels = x.shape
    # One product for a whole clip, since its frames share the graph.
    rows = adjacency.permute(0, 3, 1, 2).flatten(1, 2).to(x.dtype)
    aggregated = rows @ x.transpose(1, 2).reshape(batch_size, node_count, frame_count * channels)
    return aggregated.view(batch_size, node_count, 3, frame_count, channels).permute(0, 3, 1, 2, 4).flatten(3)


def build_shortcut(in_channels: int, out_channels: int) -> nn.Module:
    return (
        nn.Identity()
        if in_channels == out_channels
        else nn.Sequential(nn.Linear(in_channels, out_channels), ChannelsLastBatchNorm(out_channels))
    )


def build_near_zero_norm(width: int) -> ChannelsLastBatchNorm:
    """Return a batch norm with a near-zero scale, so that a block initially equals its shortcut."""
    norm = ChannelsLastBatchNorm(width)
    nn.init.constant_(norm.weight, 1e-6)
    return norm


class EdgeSetLinear(nn.Linear):
    """The sum of one linear map, with its own bias, for each edge set."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__(3 * in_channels, out_channels, bias=False)
        self.biases = nn.Parameter(torch.zeros(3, out_channels))

    def forward(self, x: Tensor) -> Tensor:
        return nn.functional.linear(x, self.weight, self.biases.sum(0))


class FixedGraph(nn.Module):
    """ST-GCN's layer (Yan et al., AAAI 2018): the skeleton's edges, with a learned importance each."""

    sets: Tensor

    def __init__(self, in_channels: int, out_channels: int, edge_sets: Tensor) -> None:
        super().__init__()
        self.register_buffer("sets", edge_sets.clone())
        self.importance = nn.Parameter(torch.ones_like(edge_sets))
        self.linear = EdgeSetLinear(in_channels, out_channels)
        self.norm = ChannelsLastBatchNorm(out_channels)

    def forward(self, x: Tensor) -> Tensor:
        return self.norm(self.linear(aggregate_neighbors(x, (self.sets * self.importance)[None]))).relu()


class LearnedGraph(nn.Module):
    """ST-GCN++'s layer (Duan et al., ACM MM 2022): a learned adjacency, initialised from the skeleton's edges."""

    def __init__(self, in_channels: int, out_channels: int, edge_sets: Tensor) -> None:
        super().__init__()
        self.sets = nn.Parameter(edge_sets.clone())
        self.linear = nn.Linear(in_channels, 3 * out_channels)
        self.norm = ChannelsLastBatchNorm(out_channels)
        self.skip = build_shortcut(in_channels, out_channels)

    def forward(self, x: Tensor) -> Tensor:
        # Row 3u + k of both operands is source node u in edge set k.
        messages = self.linear(x).unflatten(-1, (3, -1)).flatten(2, 3)
        adjacency = self.sets.transpose(0, 1).flatten(0, 1)
        aggregated = (adjacency.T @ messages).contiguous()
        return (self.norm(aggregated) + self.skip(x)).relu()


class AdaptiveGraph(nn.Module):
    """2s-AGCN's layer (Shi et al., CVPR 2019): fixed edges, learned edges and edges from each clip."""

    sets: Tensor

    def __init__(self, in_channels: int, out_channels: int, edge_sets: Tensor) -> None:
        super().__init__()
        self.register_buffer("sets", edge_sets.clone())
        self.offset = nn.Parameter(torch.full_like(edge_sets, 1e-6))
        self.queries_keys = nn.Linear(in_channels, 6 * (out_channels // 4))
        self.linear = EdgeSetLinear(in_channels, out_channels)
        self.norm = build_near_zero_norm(out_channels)
        self.skip = build_shortcut(in_channels, out_channels)

    def compute_similarity(self, x: Tensor) -> tuple[Tensor, int]:
        """Return dot products (B, 3, V, V) over a clip's frames and channels, and their number of terms."""
        embedded = self.queries_keys(x).unflatten(-1, (2, 3, -1)).permute(3, 0, 4, 2, 1, 5).flatten(-2)
        return (embedded[0] @ embedded[1].transpose(-1, -2)).float(), embedded.shape[-1]

    def compute_adjacency(self, x: Tensor) -> Tensor:
        products, term_count = self.compute_similarity(x)
        return (products / term_count).softmax(-2) + self.sets + self.offset

    def merge_branches(self, branches: Tensor, skip: Tensor) -> Tensor:
        return self.norm(branches) + skip

    def forward(self, x: Tensor) -> Tensor:
        return self.merge_branches(self.linear(aggregate_neighbors(x, self.compute_adjacency(x))), self.skip(x)).relu()


class ChannelGraph(nn.Module):
    """CTR-GCN's layer (Chen et al., ICCV 2021): a learned graph, refined for each channel of each clip."""

    def __init__(self, in_channels: int, out_channels: int, edge_sets: Tensor) -> None:
        super().__init__()
        reduced_channels = 8 if in_channels < 16 else in_channels // 8
        self.sets = nn.Parameter(edge_sets.clone())
        self.alpha = nn.Parameter(torch.zeros(1))
        self.ends = nn.Linear(in_channels, 6 * reduced_channels)
        self.refine = nn.ModuleList(nn.Linear(reduced_channels, out_channels) for _ in edge_sets)
        self.values = nn.Linear(in_channels, 3 * out_channels)
        self.norm = build_near_zero_norm(out_channels)
        self.skip = build_shortcut(in_channels, out_channels)

    def forward(self, x: Tensor) -> Tensor:
        target, source = self.ends(x.mean(1)).unflatten(-1, (2, 3, -1)).unbind(2)
        differences = (target[:, :, None] - source[:, None]).tanh()
        refined = torch.stack(
            [layer(differences[..., set_index, :]) for set_index, layer in enumerate(self.refine)], -2
        )
        adjacency = self.alpha * refined + self.sets.permute(1, 2, 0)[..., None]
        aggregated = torch.einsum("buvsc,btvsc->btuc", adjacency, self.values(x).unflatten(-1, (3, -1)))
        return (self.norm(aggregated.contiguous()) + self.skip(x)).relu()
