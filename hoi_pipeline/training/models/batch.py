"""The input of every model."""

from typing import NamedTuple, Self

import torch
from torch import Tensor

from hoi_pipeline.features.fields import Axis, list_names_with_axis

_FRAME_FIELD_NAMES = list_names_with_axis(Axis.FRAME)
_PERSON_FIELD_NAMES = list_names_with_axis(Axis.PERSON)


def _gather_along_axis(tensor: Tensor, indices: Tensor) -> Tensor:
    """Index `tensor` along the last axis of `indices`, broadcasting over the axes after it."""
    axis = indices.dim() - 1
    trailing_shape = tensor.shape[axis + 1 :]
    broadcast_indices = indices.view(*indices.shape, *[1] * len(trailing_shape))
    return tensor.gather(axis, broadcast_indices.expand(*indices.shape, *trailing_shape))


class ClipBatch(NamedTuple):
    """B clips of T frames, with P people of V joints and N object slots. It declares `list_input_fields()`.

    Attributes:
        joints: (B, T, P, V, C), as recorded.
        valid: (B, T, P, V) bool.
        times: (B, T) seconds; -1 for padding beyond a clip's ends.
        size: (B, 2) width and height of the image; 1 if unknown.
        pixels: (B, T, P, V, 2); zero where a joint's image position is unknown.
        boxes: (B, T, N, 4) fractions of the image. N is 0 for a model without objects.
        scores, categories, tracks: (B, T, N).
        seen: (B, T, N) bool; False for a slot filled by repetition or background.
        nodes: (B, T, K, 3); the centre and score of each object node of a graph. K may be 0.
        joint_scores: (B, T, P, V) confidence; 1 if the source has none, and 0 at invalid joints.
        appearance: (B, T, R, D); the embeddings of the nearest appearance sample, for the regions frame, person,
            left hand and right hand. D is 0 for a model without appearance.
        appearance_valid: (B, T, R) bool; False for a region that was not embedded.
    """

    joints: Tensor
    valid: Tensor
    times: Tensor
    size: Tensor
    pixels: Tensor
    boxes: Tensor
    scores: Tensor
    categories: Tensor
    tracks: Tensor
    seen: Tensor
    nodes: Tensor
    joint_scores: Tensor
    appearance: Tensor
    appearance_valid: Tensor

    def to(self, device: torch.device) -> Self:
        return type(self)(*(tensor.to(device, non_blocking=True) for tensor in self))

    def mask_frames(self, frame_mask: Tensor) -> Self:
        """Mark the frames where `frame_mask` (B, T) is false as padding."""
        return self._replace(
            times=torch.where(frame_mask, self.times, -1),
            valid=self.valid & frame_mask[..., None, None],
            seen=self.seen & frame_mask[..., None],
            appearance_valid=self.appearance_valid & frame_mask[..., None],
        )

    def gather_frames(self, frame_indices: Tensor, person_indices: Tensor) -> Self:
        """Select `frame_indices` (B, K) of each clip, and `person_indices` (B, K, P) in those frames."""
        tensors = {name: _gather_along_axis(getattr(self, name), frame_indices) for name in _FRAME_FIELD_NAMES}
        for name in _PERSON_FIELD_NAMES:
            tensors[name] = _gather_along_axis(tensors[name], person_indices)
        return self._replace(**tensors)

    def select_frames(self, index: slice | Tensor) -> Self:
        """Select the same frames of every clip."""
        return self._replace(**{name: getattr(self, name)[:, index] for name in _FRAME_FIELD_NAMES})
