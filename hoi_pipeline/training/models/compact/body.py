"""Skeleton features that are invariant to the camera's position and to the units."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from hoi_pipeline.training.models.batch import ClipBatch
from hoi_pipeline.training.models.layers import geometry
from hoi_pipeline.training.models.layers.geometry import (
    compute_frame_differences,
    compute_masked_mean,
    compute_moving_mean,
)

_MAX_DISTANCE_JOINTS = 25
_MAX_WARP = 0.2
"""The largest entry of the random linear warp that simulates different body proportions in training."""
_JOINT_OFFSET_STD = 0.05
"""The standard deviation, in body radii, of the random offset of each joint in training."""
_SCORE_DROPOUT = 0.2
"""The fraction of training clips whose joint scores are replaced by 1, as in poses that have no scores."""
_MIN_JOINTS_FOR_RADIUS = 8
"""With fewer joints, their spread depends more on the pose than on the person's size."""


@dataclass(frozen=True)
class SkeletonTopology:
    """The part of a layout that models use. `up` is the recorded axis that points up, such as "-y"."""

    parents: Sequence[int]
    dims: int
    up: str = "y"
    pairs: Sequence[tuple[int, int]] = ()
    hands: Sequence[int] = ()
    head: int | None = None

    @property
    def joint_count(self) -> int:
        return len(self.parents)

    @property
    def mirror_indices(self) -> list[int]:
        """The index of each joint's left-right counterpart, or its own index if it has none."""
        counterparts = dict(self.pairs) | {right: left for left, right in self.pairs}
        return [counterparts.get(joint, joint) for joint in range(self.joint_count)]


def average_over_time(values: Tensor, mask: Tensor, window_size: int | None) -> Tensor:
    """Return the masked mean along axis 1, over a moving window or, if `window_size` is None, the whole clip."""
    if window_size is None:
        return compute_masked_mean(values, mask, 1)
    return compute_moving_mean(values, mask, window_size)


def compute_body_radius(points: Tensor, valid: Tensor, image_size: Tensor | None, window_size: int | None) -> Tensor:
    """Return the RMS radius (B, T or 1, 1, 1) of one person (B, T, V, C). Pass `image_size` for points in pixels."""
    joint_mask = valid[..., None]
    frame_mask = joint_mask.any(2, keepdim=True)
    joint_count = points.shape[2]
    centres = compute_masked_mean(points, joint_mask, 2)
    if joint_count == 1:
        # A single joint has no radius, so its trajectory gives the scale.
        centres = average_over_time(centres, frame_mask, window_size)
    squared_radii = compute_masked_mean((points - centres).square().sum(-1, keepdim=True), joint_mask, 2)
    radius = average_over_time(squared_radii, frame_mask, window_size).sqrt()
    if image_size is None:
        return torch.where(radius > 1e-6, radius, 1)
    image_height = image_size[:, 1, None, None, None]
    is_reliable = (radius > 1e-6) & ((image_height <= 1) | (joint_count >= _MIN_JOINTS_FOR_RADIUS))
    return torch.where(is_reliable, radius, image_height / 5)


class RandomMirror(nn.Module):
    """In training, flips each clip's joints and boxes horizontally with probability 0.5."""

    mirror_indices: Tensor
    axis_signs: Tensor

    def __init__(self, topology: SkeletonTopology) -> None:
        super().__init__()
        horizontal_axis = 1 if topology.up.endswith("x") else 0
        axis_signs = torch.ones(topology.dims)
        axis_signs[horizontal_axis] = -1
        self.register_buffer("mirror_indices", torch.tensor(topology.mirror_indices), persistent=False)
        self.register_buffer("axis_signs", axis_signs, persistent=False)

    def reflect(self, clips: ClipBatch) -> ClipBatch:
        """Return the mirror image of every clip."""
        image_width = clips.size[:, 0, None, None, None]
        x, y = clips.pixels[:, :, :, self.mirror_indices].unbind(-1)
        has_pixel = (x != 0) | (y != 0)
        left, top, right, bottom = clips.boxes.unbind(-1)
        return clips._replace(
            joints=clips.joints[:, :, :, self.mirror_indices] * self.axis_signs,
            valid=clips.valid[..., self.mirror_indices],
            joint_scores=clips.joint_scores[..., self.mirror_indices],
            pixels=torch.stack([torch.where(has_pixel, image_width - x, 0), y], -1),
            boxes=torch.stack([1 - right, top, 1 - left, bottom], -1),
        )

    def forward(self, clips: ClipBatch) -> ClipBatch:
        if not self.training:
            return clips
        is_flipped = torch.rand(len(clips.joints), device=clips.joints.device) < 0.5
        fields = []
        for original, mirrored in zip(clips, self.reflect(clips), strict=True):
            condition = is_flipped.view(-1, *[1] * (original.dim() - 1))
            fields.append(original if mirrored is original else torch.where(condition, mirrored, original))
        return ClipBatch(*fields)


class BodyFrame(nn.Module):
    """Maps clips to joint positions and velocities (B, T, P, V, C) in the main actor's coordinate frame.

    In that frame y points up and the actor has radius 1. In training, both outputs are augmented.

    Args:
        rotation: the largest random rotation about the vertical axis, in radians. The limit for the other axes, and
            for 2D skeletons, is a fifth of it, because cameras differ far more in azimuth than in tilt.
        window_size: the number of frames over which origin and radius are averaged. None averages the radius over the
            whole clip, and puts the origin at the actor's first position.
    """

    to_y_up: Tensor

    def __init__(self, topology: SkeletonTopology, *, rotation: float = 0, window_size: int | None = None) -> None:
        super().__init__()
        self.rotation = rotation
        self.window_size = window_size
        to_y_up = torch.eye(topology.dims).roll(1 - "xyz".index(topology.up[-1]), 1)
        if topology.up.startswith("-"):
            to_y_up[:, 1] *= -1
        self.register_buffer("to_y_up", to_y_up, persistent=False)

    def forward(self, clips: ClipBatch) -> tuple[Tensor, Tensor]:
        joint_mask = clips.valid[..., None]
        actor_joints = clips.joints[:, :, 0]
        actor_valid = clips.valid[:, :, 0]
        centres = compute_masked_mean(actor_joints, actor_valid[..., None], 2)
        origin_mask = actor_valid.any(2)[..., None, None]
        if self.window_size is None:
            origin_mask = origin_mask & (origin_mask.long().cumsum(1) == 1)
        image_size = clips.size if clips.joints.shape[-1] == 2 else None
        radius = compute_body_radius(actor_joints, actor_valid, image_size, self.window_size)
        positions = clips.joints - average_over_time(centres, origin_mask, self.window_size)[:, :, None]
        velocities = compute_frame_differences(clips.joints) * (compute_frame_differences(joint_mask.float()) == 0)
        vectors = torch.stack([positions, velocities], -2) / radius[:, :, None, None]
        vectors = geometry.transform_points(vectors, self.to_y_up[None])
        if self.training:
            vectors = self._augment_vectors(vectors)
        positions, velocities = (vectors * joint_mask[..., None]).unbind(-2)
        return positions, velocities

    def _augment_vectors(self, vectors: Tensor) -> Tensor:
        """Randomly warp, rotate and offset stacked positions and velocities (B, T, P, V, 2, C)."""
        batch_size = len(vectors)
        dims = vectors.shape[-1]
        device = vectors.device
        max_warp = _MAX_WARP if self.window_size is None else _MAX_WARP / 2
        warp = max_warp * (2 * torch.rand(batch_size, dims, dims, device=device) - 1)
        vectors = geometry.transform_points(vectors, torch.eye(dims, device=device) + warp)
        max_angles = [self.rotation / 5, self.rotation, self.rotation / 5]
        vectors = geometry.transform_points(vectors, geometry.sample_rotations(batch_size, dims, max_angles, device))
        if self.window_size is None:
            vectors[..., 0, :] += _JOINT_OFFSET_STD * torch.randn_like(vectors[:, :1, :, :, 0])
        return vectors


class JointConfidence(nn.Module):
    """Maps clips to a confidence (B, T, P, V) from 0 to 1. Without `uses_scores`, it is 1 for every valid joint."""

    def __init__(self, *, uses_scores: bool) -> None:
        super().__init__()
        self.uses_scores = uses_scores

    def forward(self, clips: ClipBatch) -> Tensor:
        if not self.uses_scores:
            return clips.valid.float()
        scores = clips.joint_scores.clamp(0, 1)
        if self.training:
            is_dropped = torch.rand(len(scores), 1, 1, 1, device=scores.device) < _SCORE_DROPOUT
            scores = scores.masked_fill(is_dropped, 1)
        return scores * clips.valid


class BodyFeatures(nn.Module):
    """Maps positions and velocities (B, T, P, V, C) to features (1, P * width, B, T)."""

    first_joints: Tensor
    second_joints: Tensor

    def __init__(self, topology: SkeletonTopology) -> None:
        super().__init__()
        joint_count = topology.joint_count
        self.has_bones = max(topology.parents) >= 0
        # Without bones, each joint's offset is relative to the head.
        self.offsets = geometry.Bones(topology.parents if self.has_bones else [topology.head or 0] * joint_count)
        distance_joints = torch.linspace(0, joint_count - 1, min(joint_count, _MAX_DISTANCE_JOINTS)).round().long()
        pairs = distance_joints[torch.triu_indices(len(distance_joints), len(distance_joints), 1)]
        self.register_buffer("first_joints", pairs[0], persistent=False)
        self.register_buffer("second_joints", pairs[1], persistent=False)
        self.width = (3 * joint_count + 1) * topology.dims + 2 * joint_count + len(self.first_joints)

    def compute_bones(self, positions: Tensor, valid: Tensor) -> Tensor:
        """Return unit bone vectors, or offsets from the head for a layout without bones."""
        bones = self.offsets(positions, valid)
        return bones / geometry.compute_vector_norms(bones)[..., None].clamp(min=1e-3) if self.has_bones else bones

    def _compute_joint_distances(self, pose: Tensor, valid: Tensor) -> Tensor:
        # With the joint axis first, selecting pairs copies contiguous rows.
        points = pose.permute(3, 4, 0, 1, 2).contiguous()
        mask = valid.permute(3, 0, 1, 2).float().contiguous()
        differences = points.index_select(0, self.first_joints) - points.index_select(0, self.second_joints)
        distances = differences.square().sum(1).sqrt()
        distances = distances * mask.index_select(0, self.first_joints) * mask.index_select(0, self.second_joints)
        return distances.permute(1, 2, 3, 0)

    def forward(self, positions: Tensor, velocities: Tensor, valid: Tensor, confidence: Tensor) -> Tensor:
        joint_mask = valid[..., None]
        centre = compute_masked_mean(positions, joint_mask, 3)
        pose = (positions - centre) * joint_mask
        velocities = geometry.apply_symlog(velocities, 0.1)
        features = [
            pose.flatten(3),
            centre.flatten(3),
            velocities.flatten(3),
            self.compute_bones(positions, valid).flatten(3),
            geometry.compute_vector_norms(velocities),
            1 - confidence,
            self._compute_joint_distances(pose, valid),
        ]
        return torch.cat(features, -1).flatten(2).permute(2, 0, 1)[None].contiguous()
