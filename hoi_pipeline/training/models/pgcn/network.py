"""PGCN, the pyramid graph convolutional network."""

import functools
import math
from collections.abc import Collection, Sequence

import torch
from torch import Tensor, nn

from hoi_pipeline.training.models.batch import ClipBatch
from hoi_pipeline.training.models.layers.common import compute_smoothed_cross_entropy
from hoi_pipeline.training.models.layers.graph import AdaptiveGraph
from hoi_pipeline.training.models.layers.graph_encoder import GRAPH_LAYERS, GraphEncoder, GraphLayer
from hoi_pipeline.training.models.pgcn.decoder import Decoder


class AttentionGraph(AdaptiveGraph):
    """The paper's layer: equations 2 to 4."""

    def __init__(self, in_channels: int, out_channels: int, edge_sets: Tensor) -> None:
        super().__init__(in_channels, out_channels, edge_sets)
        self.mask = nn.Conv1d(3, 3, 3, padding=1, groups=3)
        # The adjacency itself is learned, and the norm follows the skip connections.
        self.offset.data.copy_(edge_sets)
        nn.init.ones_(self.norm.weight)

    def compute_adjacency(self, x: Tensor) -> Tensor:
        products, term_count = self.compute_similarity(x)
        rows = (products / term_count**0.5).transpose(1, 2)
        return self.mask(rows.flatten(0, 1)).view(rows.shape).transpose(1, 2).sigmoid() + self.offset

    def merge_branches(self, branches: Tensor, skip: Tensor) -> Tensor:
        return self.norm(branches + 3 * skip)


class ScalarAttentionGraph(AdaptiveGraph):
    """The released code's layer."""

    def __init__(self, in_channels: int, out_channels: int, edge_sets: Tensor) -> None:
        super().__init__(in_channels, out_channels, edge_sets)
        self.gain = nn.Parameter(torch.ones(3, 1, 1))

    def compute_adjacency(self, x: Tensor) -> Tensor:
        products, term_count = self.compute_similarity(x)
        return (self.gain * products / term_count).sigmoid() + self.sets + self.offset


class AxisAttention(nn.Module):
    """A residual attention unit between the frames (`axis` 1) or the channels (`axis` 3) of (B, T, V, C)."""

    def __init__(self, width: int, axis: int) -> None:
        super().__init__()
        self.axis = axis
        key_width = width if axis == 3 else width // 4
        self.queries_keys = nn.Linear(width, 2 * key_width)
        self.gain = nn.Parameter(torch.ones(1))

    def forward(self, x: Tensor) -> Tensor:
        queries, keys = (
            projection.movedim(self.axis, 1).flatten(2) for projection in self.queries_keys(x).chunk(2, -1)
        )
        mask = (self.gain * (queries @ keys.mT) / keys.shape[-1] ** 0.5).sigmoid()
        rows = x.movedim(self.axis, 1)
        return x + (mask.to(x.dtype) @ rows.flatten(2) / rows.shape[1]).view(rows.shape).movedim(1, self.axis)


def select_graph_layer(encoder: str, attention: Collection[str], *, released_code: bool) -> GraphLayer:
    if "spatial" not in attention:
        return GRAPH_LAYERS[encoder]
    return ScalarAttentionGraph if released_code else AttentionGraph


class SceneGraphInput(nn.Module):
    """Builds the graph's nodes (B, T, V, channels): the selected joints of each person, then the objects.

    Boxes are in image coordinates, so a graph with objects uses the joints' pixels too. Missing nodes are zero.
    """

    joint_indices: Tensor

    def __init__(
        self, joint_indices: Sequence[int], *, include_objects: bool, confidence: bool, drift: bool = False
    ) -> None:
        super().__init__()
        self.include_objects = include_objects
        self.include_confidence = confidence
        self.use_drift = drift
        self.register_buffer("joint_indices", torch.tensor(joint_indices), persistent=False)

    def forward(self, clips: ClipBatch) -> Tensor:
        joints = clips.pixels if self.include_objects else clips.joints
        points = joints[:, :, :, self.joint_indices].flatten(2, 3)
        confidence = clips.valid[..., self.joint_indices].flatten(2)[..., None].float()
        is_2d = points.shape[-1] == 2
        if is_2d:
            points = points / clips.size[:, None, None]
            if self.include_objects:
                points = torch.cat([points, clips.nodes[..., :2]], 2)
                confidence = torch.cat([confidence, clips.nodes[..., 2:]], 2)
            points = 2 * points - 1
        if self.training and self.use_drift:
            points = _apply_random_drift(points)
        points = points * (confidence > 0)
        return torch.cat([points, confidence], -1) if self.include_confidence and is_2d else points


def _apply_random_drift(points: Tensor) -> Tensor:
    """Rotate by up to 10 degrees, scale by up to 10% and shift by up to 0.2, each varying linearly over time."""
    start, end = torch.rand(2, 4, len(points), 1, 1, device=points.device) * 2 - 1
    progress = torch.linspace(0, 1, points.shape[1], device=points.device)[:, None]
    rotation, scaling, shift_x, shift_y = torch.lerp(start, end, progress)
    angle = rotation * math.radians(10)
    scale = 1 + 0.1 * scaling
    scaled_cos = scale * angle.cos()
    scaled_sin = scale * angle.sin()
    x, y, *other_coordinates = points.unbind(-1)
    transformed_x = scaled_cos * x - scaled_sin * y + 0.2 * shift_x
    transformed_y = scaled_sin * x + scaled_cos * y + 0.2 * shift_y
    return torch.stack([transformed_x, transformed_y, *other_coordinates], -1)


class PGCN(nn.Module):
    """If `code` is true, the layers are those of the released code instead of the paper's."""

    stride = 1

    def __init__(
        self,
        scene: SceneGraphInput,
        edge_sets: Tensor,
        *,
        channels: int,
        tracks: int,
        classes: int,
        width: int = 64,
        encoder: str = "agcn",
        attention: Collection[str] = ("spatial",),
        pyramid: bool = True,
        code: bool = False,
        mixup: float = 0,
        smoothing: float = 0,
    ) -> None:
        super().__init__()
        self.scene = scene
        self.output_shape = (tracks, classes)
        self.mixup_alpha = mixup
        self.smoothing = smoothing
        unit_factories = [
            functools.partial(AxisAttention, axis=axis)
            for name, axis in (("temporal", 1), ("channel", 3))
            if name in attention
        ]
        graph_layer = select_graph_layer(encoder, attention, released_code=code)
        self.encoder = GraphEncoder(
            graph_layer, edge_sets, channels=channels, width=width, unit_factories=unit_factories
        )
        self.decoder = Decoder(
            node_count=edge_sets.shape[-1],
            out_channels=tracks * classes,
            width=width,
            pyramid=pyramid,
            released_code=code,
        )

    def compute_logits(self, nodes: Tensor) -> Tensor:
        return self.decoder(self.encoder(nodes)).unflatten(-1, self.output_shape)

    def forward(self, clips: ClipBatch) -> Tensor:
        """Return probabilities (B, T, H, classes)."""
        return self.compute_logits(self.scene(clips)).softmax(-1)

    def loss(self, clips: ClipBatch, target: Tensor) -> dict[str, Tensor]:
        nodes = self.scene(clips)
        if not self.mixup_alpha:
            return {"loss": compute_smoothed_cross_entropy(self.compute_logits(nodes), target, self.smoothing)}
        alpha = nodes.new_full((), self.mixup_alpha)
        mixup_weight = torch.distributions.Beta(alpha, alpha, validate_args=False).sample()
        logits = self.compute_logits(mixup_weight * nodes + (1 - mixup_weight) * nodes.roll(1, 0))
        original_loss = compute_smoothed_cross_entropy(logits, target, self.smoothing)
        rolled_loss = compute_smoothed_cross_entropy(logits, target.roll(1, 0), self.smoothing)
        return {"loss": mixup_weight * original_loss + (1 - mixup_weight) * rolled_loss}
