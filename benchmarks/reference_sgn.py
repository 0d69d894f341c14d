"""SGN written as its paper describes it: 1x1 convolutions, and one-hot embeddings repeated for every clip."""

import torch
from torch import Tensor, nn

from hoi_pipeline.training.models.layers.sgn import SGN


def _copy_as_convolution(layer: nn.Module) -> nn.Module:
    """The layer for (B, C, V, T), with the same weights."""
    copy: nn.Module
    if isinstance(layer, nn.Sequential):
        return nn.Sequential(*map(_copy_as_convolution, layer))
    if isinstance(layer, nn.Linear):
        copy = nn.Conv2d(layer.in_features, layer.out_features, 1, bias=layer.bias is not None)
    elif isinstance(layer, nn.Conv2d):
        copy = nn.Conv2d(layer.in_channels, layer.out_channels, (1, 3), padding=(0, 1))
    elif isinstance(layer, nn.BatchNorm1d):
        copy = nn.BatchNorm2d(layer.num_features)
    else:
        return nn.ReLU()
    copy.load_state_dict(
        {key: layer.state_dict()[key].reshape(value.shape) for key, value in copy.state_dict().items()}
    )
    return copy


class ReferenceSGN(nn.Module):
    def __init__(self, model: SGN) -> None:
        super().__init__()
        names = ("joint_type", "theta", "phi", "frame_index", "temporal", "expand")
        self.parts = nn.ModuleDict({name: _copy_as_convolution(getattr(model, name)) for name in names})
        self.norms = nn.ModuleList(_copy_as_convolution(part.norm) for part in (model.position, model.velocity))
        self.embeddings = nn.ModuleList(_copy_as_convolution(part.layers) for part in (model.position, model.velocity))
        self.graph = nn.ModuleList(
            nn.ModuleList(map(_copy_as_convolution, (g.neighbours, g.own, g.norm))) for g in model.graph
        )
        self.dropout, self.classifier = nn.Dropout2d(model.dropout.p), model.classifier

    def forward(self, x: Tensor) -> Tensor:
        clips, frames, joints, channels = x.shape
        parts, velocity = self.parts, torch.diff(x, dim=1, prepend=x[:, :1])
        dynamics = sum(
            embed(
                norm(values.flatten(2).mT[..., None]).view(clips, joints, channels, frames).transpose(1, 2).contiguous()
            )
            for values, norm, embed in zip((x, velocity), self.norms, self.embeddings, strict=True)
        )
        joint_types = torch.eye(joints)[None, :, :, None].repeat(clips, 1, 1, frames)
        frame_indices = torch.eye(frames)[None, :, None].repeat(clips, 1, joints, 1)
        z = torch.cat([dynamics, parts["joint_type"](joint_types)], 1)
        adjacency = (parts["theta"](z).permute(0, 3, 2, 1) @ parts["phi"](z).permute(0, 3, 1, 2)).softmax(-1)
        for neighbours, own, norm in self.graph:
            mixed = (adjacency @ z.permute(0, 3, 2, 1)).permute(0, 3, 2, 1).contiguous()
            z = norm(neighbours(mixed) + own(z)).relu()
        z = nn.functional.adaptive_max_pool2d(z + parts["frame_index"](frame_indices), (1, frames))
        z = parts["expand"](self.dropout(parts["temporal"](z)))
        return self.classifier(nn.functional.adaptive_max_pool2d(z, 1).flatten(1))
