"""The input normalisation of the multi-stream model. Each module maps a `ClipBatch` to coordinates (B, T, P, V, C)."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from hoi_pipeline.configs.layout import normalize_joint_name
from hoi_pipeline.training.models.batch import ClipBatch
from hoi_pipeline.training.models.layers import geometry

_TORSO_JOINTS = ("left_shoulder", "right_shoulder", "left_hip", "right_hip")


def _select_first_frame(values: Tensor, is_usable: Tensor) -> Tensor:
    """Return `values` (B, T, V, C) at the first frame that `is_usable` (B, T), or zeros if there is none."""
    is_first = is_usable & (is_usable.long().cumsum(1) == 1)
    return (values * is_first[..., None, None]).sum(1)


class ImageNormalization(nn.Module):
    """Scales 2D joints so that the image spans -1 to 1 on both axes. Missing joints are 0."""

    def forward(self, clips: ClipBatch) -> Tensor:
        return (2 * clips.joints / clips.size[:, None, None, None] - 1) * clips.valid[..., None]


class TorsoNormalization(nn.Module):
    """Centres 3D joints on the main actor's first pose, and rotates the shoulders onto x and the spine onto z.

    A clip is not rotated if no frame has both shoulders and both hips. Missing joints are 0.
    """

    torso_indices: Tensor

    def __init__(self, joint_names: Sequence[str]) -> None:
        super().__init__()
        normalized_names = [normalize_joint_name(name) for name in joint_names]
        self.has_torso = set(_TORSO_JOINTS) <= set(normalized_names)
        torso_indices = [normalized_names.index(name) for name in _TORSO_JOINTS] if self.has_torso else []
        # Indexing with a list would copy it to the GPU, and synchronise, in every step.
        self.register_buffer("torso_indices", torch.tensor(torso_indices, dtype=torch.long), persistent=False)

    def compute_rotation(self, actor: Tensor, valid: Tensor) -> Tensor:
        """Return matrices (B, 3, 3) whose columns are the torso axes of `actor` (B, T, V, 3)."""
        torso = _select_first_frame(actor[:, :, self.torso_indices], valid[:, :, self.torso_indices].all(2))
        left_shoulder, right_shoulder, left_hip, right_hip = torso.unbind(1)
        spine = left_shoulder + right_shoulder - left_hip - right_hip
        x_axis = nn.functional.normalize(right_shoulder - left_shoulder, dim=1)
        normal = torch.linalg.cross(nn.functional.normalize(spine, dim=1), x_axis)
        y_axis = nn.functional.normalize(normal, dim=1)
        rotation = torch.stack([x_axis, y_axis, torch.linalg.cross(x_axis, y_axis)], 2)
        is_defined = geometry.compute_vector_norms(normal) > 1e-3
        return torch.where(is_defined[:, None, None], rotation, torch.eye(3, device=actor.device))

    def forward(self, clips: ClipBatch) -> Tensor:
        actor = clips.joints[:, :, 0]
        valid = clips.valid[:, :, 0]
        origin = _select_first_frame(geometry.compute_masked_mean(actor, valid[..., None], 2), valid.any(2))
        joints = (clips.joints - origin[:, None, None]) * clips.valid[..., None]
        return geometry.transform_points(joints, self.compute_rotation(actor, valid)) if self.has_torso else joints
