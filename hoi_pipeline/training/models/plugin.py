"""Adapts a plug-in's module to the interface of the built-in networks."""

import torch
from torch import Tensor, nn

from hoi_pipeline.features.fields import Axis, list_names_with_axis
from hoi_pipeline.training.models.batch import ClipBatch
from hoi_pipeline.training.models.layers.common import compute_smoothed_cross_entropy

_SKELETON_FIELD_NAMES = list_names_with_axis(Axis.PERSON)


class PluginModelAdapter(nn.Module):
    """Wraps a module that maps a `ClipBatch` to logits (B, classes) or (B, T, label tracks, classes)."""

    stride = 1

    def __init__(self, model: nn.Module, smoothing: float, *, use_skeleton: bool = True) -> None:
        super().__init__()
        self.model = model
        self.smoothing = smoothing
        self.use_skeleton = use_skeleton

    def _compute_logits(self, clips: ClipBatch) -> Tensor:
        if not self.use_skeleton:
            clips = clips._replace(**{name: torch.zeros_like(getattr(clips, name)) for name in _SKELETON_FIELD_NAMES})
        return self.model(clips)

    def forward(self, clips: ClipBatch) -> Tensor:
        return self._compute_logits(clips).softmax(-1)

    def loss(self, clips: ClipBatch, target: Tensor) -> dict[str, Tensor]:
        return {"loss": compute_smoothed_cross_entropy(self._compute_logits(clips), target, self.smoothing)}
