"""Batched operations on skeletons."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn


def compute_masked_mean(values: Tensor, mask: Tensor, dims: int | tuple[int, ...]) -> Tensor:
    """Return the mean over `dims`, which are kept. It is zero where `mask` is all False."""
    return (values * mask).sum(dims, keepdim=True) / mask.sum(dims, keepdim=True).clamp(min=1)


def build_rotation_matrix(angle: Tensor, axis: int) -> Tensor:
    """Return (B, 3, 3) matrices that rotate row vectors by `angle` (B,) about `axis`."""
    identity = torch.eye(3, device=angle.device)
    first_axis = identity[(axis + 1) % 3]
    second_axis = identity[(axis + 2) % 3]
    projection = first_axis.outer(first_axis) + second_axis.outer(second_axis)
    generator = first_axis.outer(second_axis) - second_axis.outer(first_axis)
    return identity - projection + angle.cos()[:, None, None] * projection + angle.sin()[:, None, None] * generator


def sample_rotations(batch_size: int, dims: int, max_angles: Sequence[float], device: torch.device) -> Tensor:
    """Return (B, dims, dims) random rotations about x, then y, then z. In 2D, rotate only about z."""
    samples = torch.rand(3, batch_size, device=device) * 2 - 1
    angles = [row * max_angle for row, max_angle in zip(samples, max_angles, strict=True)]
    z_rotation = build_rotation_matrix(angles[2], 2)
    if dims == 2:
        return z_rotation[:, :2, :2]
    return build_rotation_matrix(angles[0], 0) @ build_rotation_matrix(angles[1], 1) @ z_rotation


def transform_points(points: Tensor, matrices: Tensor) -> Tensor:
    """Apply each clip's matrix to all its points, in full precision."""
    with torch.autocast(points.device.type, enabled=False):
        return (points.flatten(1, -2) @ matrices.float()).reshape(points.shape)


class Bones(nn.Module):
    """Each joint minus its parent; zero for a root, or where either end is missing."""

    parent_indices: Tensor

    def __init__(self, parents: Sequence[int]) -> None:
        super().__init__()
        parent_indices = [joint if parent < 0 else parent for joint, parent in enumerate(parents)]
        self.register_buffer("parent_indices", torch.tensor(parent_indices), persistent=False)

    def forward(self, joints: Tensor, valid: Tensor) -> Tensor:
        return (joints - joints[..., self.parent_indices, :]) * (valid & valid[..., self.parent_indices])[..., None]


def compute_frame_differences(values: Tensor) -> Tensor:
    """Return the difference from the previous frame, along axis 1; zero at the first."""
    return values - torch.cat([values[:, :1], values[:, :-1]], 1)


def compute_moving_mean(values: Tensor, mask: Tensor, window_size: int) -> Tensor:
    """Return the masked mean along axis 1 over a centred window. `window_size` must be odd."""

    def average_windows(x: Tensor) -> Tensor:
        return torch.nn.functional.avg_pool1d(x.flatten(2).mT, window_size, 1, window_size // 2).mT.reshape(x.shape)

    return average_windows(values * mask) / average_windows(mask.float()).clamp(min=0.5 / window_size)


def compute_vector_norms(vectors: Tensor) -> Tensor:
    """Return the L2 norm over the last axis. On so short an axis this is several times faster than `norm`."""
    return torch.stack(vectors.unbind(-1)).square().sum(0).sqrt()


def apply_symlog(values: Tensor, linear_threshold: float) -> Tensor:
    """Scale linearly up to `linear_threshold` and logarithmically beyond, which compresses outliers."""
    return values.sign() * (values.abs() / linear_threshold).log1p()
