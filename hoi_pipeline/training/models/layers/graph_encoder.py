"""The ten-block graph encoder that ST-GCN, ST-GCN++, 2s-AGCN, CTR-GCN and PGCN share."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from hoi_pipeline.training.models.layers.common import ChannelsLastBatchNorm, TemporalConv
from hoi_pipeline.training.models.layers.graph import AdaptiveGraph, ChannelGraph, FixedGraph, LearnedGraph

type GraphLayer = Callable[[int, int, Tensor], nn.Module]
type UnitFactories = Sequence[Callable[[int], nn.Module]]
"""Factories, which take a width, of the layers that follow each graph layer."""
GRAPH_LAYERS: dict[str, GraphLayer] = {
    "st-gcn": FixedGraph,
    "st-gcn++": LearnedGraph,
    "agcn": AdaptiveGraph,
    "ctr-gcn": ChannelGraph,
}


class _TemporalMaxPool(nn.MaxPool2d):
    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)


class MultiScaleTemporalConv(nn.Module):
    """CTR-GCN's temporal layer: two dilations, max pooling and a 1x1 branch, a quarter of the width each."""

    def __init__(self, width: int, stride: int) -> None:
        super().__init__()
        branch_width = width // 4
        temporal_layers = [
            *(TemporalConv(branch_width, branch_width, 5, stride=stride, dilation=dilation) for dilation in (1, 2)),
            _TemporalMaxPool((3, 1), (stride, 1), (1, 0)),
        ]
        self.branches = nn.ModuleList(
            nn.Sequential(
                nn.Linear(width, branch_width),
                ChannelsLastBatchNorm(branch_width),
                nn.ReLU(),
                temporal_layer,
                ChannelsLastBatchNorm(branch_width),
            )
            for temporal_layer in temporal_layers
        )
        self.branches.append(
            nn.Sequential(TemporalConv(width, branch_width, 1, stride=stride), ChannelsLastBatchNorm(branch_width))
        )

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([branch(x) for branch in self.branches], -1)


class SixBranchTemporalConv(nn.Module):
    """ST-GCN++'s temporal layer: dilations 1 to 4, max pooling and a 1x1 branch, mixed by a 1x1 convolution."""

    def __init__(self, width: int, stride: int) -> None:
        super().__init__()
        branch_width = width // 6
        first_width = width - 5 * branch_width
        self.branches = nn.ModuleList()
        for dilation in (1, 2, 3, 4):
            channels = first_width if dilation == 1 else branch_width
            convolution = TemporalConv(channels, channels, 3, stride=stride, dilation=dilation)
            self.branches.append(
                nn.Sequential(nn.Linear(width, channels), ChannelsLastBatchNorm(channels), nn.ReLU(), convolution)
            )
        pooling = _TemporalMaxPool((3, 1), (stride, 1), (1, 0))
        self.branches.append(
            nn.Sequential(nn.Linear(width, branch_width), ChannelsLastBatchNorm(branch_width), nn.ReLU(), pooling)
        )
        self.branches.append(TemporalConv(width, branch_width, 1, stride=stride))
        self.mix = nn.Sequential(
            ChannelsLastBatchNorm(width), nn.ReLU(), nn.Linear(width, width), ChannelsLastBatchNorm(width)
        )

    def forward(self, x: Tensor) -> Tensor:
        return self.mix(torch.cat([branch(x) for branch in self.branches], -1))


def _build_temporal_layer(graph: nn.Module, width: int, stride: int) -> nn.Module:
    if isinstance(graph, ChannelGraph):
        return MultiScaleTemporalConv(width, stride)
    if isinstance(graph, LearnedGraph):
        return SixBranchTemporalConv(width, stride)
    return nn.Sequential(TemporalConv(width, width, 9, stride=stride), ChannelsLastBatchNorm(width))


class GraphBlock(nn.Module):
    def __init__(
        self,
        graph: nn.Module,
        in_channels: int,
        out_channels: int,
        stride: int,
        *,
        residual: bool,
        unit_factories: UnitFactories,
    ) -> None:
        super().__init__()
        self.graph = nn.Sequential(graph, *(build_unit(out_channels) for build_unit in unit_factories))
        self.time = _build_temporal_layer(graph, out_channels, stride)
        self.skip: nn.Module | None = None
        if residual and (in_channels != out_channels or stride != 1):
            self.skip = nn.Sequential(
                TemporalConv(in_channels, out_channels, 1, stride=stride), ChannelsLastBatchNorm(out_channels)
            )
        elif residual:
            self.skip = nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        output = self.time(self.graph(x))
        return (output if self.skip is None else output + self.skip(x)).relu()


class GraphEncoder(nn.Module):
    """Maps (B, T, V, C) to the activations of blocks 4, 7 and 10, at 1, 1/2 and 1/4 of the frame rate.

    `context` is the width of an optional feature (B, T, context) that extends every node of its frame.
    """

    def __init__(
        self,
        layer: GraphLayer,
        edge_sets: Tensor,
        *,
        channels: int,
        width: int = 64,
        context: int = 0,
        unit_factories: UnitFactories = (),
    ) -> None:
        super().__init__()
        self.norm = ChannelsLastBatchNorm(edge_sets.shape[-1] * channels)
        widths = [channels, *[width] * 4, *[2 * width] * 3, *[4 * width] * 3]
        self.blocks = nn.ModuleList(
            GraphBlock(
                layer(widths[index], widths[index + 1], edge_sets),
                widths[index],
                widths[index + 1],
                2 if index in (4, 7) else 1,
                residual=index > 0,
                unit_factories=unit_factories,
            )
            for index in range(10)
        )
        self.context = nn.Linear(context, width, bias=False) if context else None

    def forward(self, x: Tensor, context: Tensor | None = None) -> list[Tensor]:
        x = self.norm(x.flatten(2)).view(x.shape)
        levels = []
        for block_number, block in enumerate(self.blocks, 1):
            x = block(x)
            if block_number == 1 and self.context is not None:
                x = x + self.context(context)[:, :, None]
            if block_number in (4, 7, 10):
                levels.append(x)
        return levels


class GraphClassifier(nn.Module):
    """Maps skeletons (B, T, V, C) to class logits."""

    def __init__(
        self,
        layer: GraphLayer,
        edge_sets: Tensor,
        *,
        channels: int,
        classes: int,
        width: int = 64,
        context: int = 0,
    ) -> None:
        super().__init__()
        self.encoder = GraphEncoder(layer, edge_sets, channels=channels, width=width, context=context)
        self.classifier = nn.Linear(4 * width, classes)
        if layer is LearnedGraph:
            nn.init.normal_(self.classifier.weight, std=0.01)
            nn.init.zeros_(self.classifier.bias)

    def forward(self, x: Tensor, context: Tensor | None = None) -> Tensor:
        return self.classifier(self.encoder(x, context)[-1].mean((1, 2)))
