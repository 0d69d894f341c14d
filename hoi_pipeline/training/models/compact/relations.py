"""Features of each object relative to the hands and the head, and their pooling over the objects of a frame."""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from hoi_pipeline.training.models.batch import ClipBatch
from hoi_pipeline.training.models.compact.body import SkeletonTopology, compute_body_radius
from hoi_pipeline.training.models.layers.ensemble import EnsembleLinear
from hoi_pipeline.training.models.layers.geometry import apply_symlog, compute_frame_differences, compute_masked_mean

_LINEAR_MOTION_RANGE = 0.03
"""The symlog threshold for motion, in body radii per step. A segmenter's steps are shorter, so it uses a third."""
_MISSING_JOINT_DISTANCE = 20.0
"""In body radii."""
_ATTENTION_HEAD_COUNT = 3

_HAND_FEATURES = (
    "offset_x",
    "offset_y",
    "contact",
    "proximity",
    "approach_speed",
    "relative_speed",
    "speed",
    "centre_proximity",
)
FEATURE_NAMES = (
    *(f"first_hand_{name}" for name in _HAND_FEATURES),
    *(f"second_hand_{name}" for name in _HAND_FEATURES),
    "head_offset_x",
    "head_offset_y",
    "head_contact",
    "head_proximity",
    "log_width",
    "log_height",
    "image_x",
    "image_y",
    "velocity_x",
    "velocity_y",
    "width_change",
    "height_change",
    "speed",
    "body_offset_x",
    "body_offset_y",
    "nearest_hand_contact",
    "nearest_hand_proximity",
    "body_proximity",
    "is_tracked",
    "score",
    "squared_score",
)
"""The features in channel order, on which stored weights depend.

An offset is from a joint to the box centre. Contact and proximity decay exponentially with the distance to the box
edge, over a short and a long range.
"""
_TEMPORAL_FEATURES = ("abs_shift_x", "shift_y", "hand_proximity")

type NamedFeatures = dict[str, Tensor]


class RelationFeatures(NamedTuple):
    """The output of `Relations`.

    Attributes:
        features: (F, N, B, T), in the order of `Relations.feature_names`.
        attention_priors: (3, N, B, T) logits for proximity to each hand, and for moving near either hand.
        categories, scores, hand_proximity, speed: (N, B, T). An empty slot has a score of 0.
    """

    features: Tensor
    attention_priors: Tensor
    categories: Tensor
    scores: Tensor
    hand_proximity: Tensor
    speed: Tensor


class _Joints(NamedTuple):
    """`position` and `velocity` (2, B, T, K) in body radii, and `valid` (B, T, K)."""

    position: Tensor
    velocity: Tensor
    valid: Tensor


class _Objects(NamedTuple):
    """`boxes` and their `displacement` since the previous frame (4, B, T, N); `centre` and `velocity` (2, B, T, N)."""

    boxes: Tensor
    displacement: Tensor
    centre: Tensor
    velocity: Tensor


def compute_box_distances(points: Tensor, boxes: Tensor) -> Tensor:
    """Return the distance from `points` (2, ...) to the edge of `boxes` (4, ...), which is zero inside a box."""
    return _compute_norm(torch.maximum(boxes[:2] - points, points - boxes[2:]).clamp(min=0))


def _compute_norm(vectors: Tensor) -> Tensor:
    return vectors.square().sum(0).sqrt()


def _name_components(prefix: str, vectors: Tensor) -> NamedFeatures:
    return {f"{prefix}_x": vectors[0], f"{prefix}_y": vectors[1]}


def _shift_frames(values: Tensor, offset: int) -> Tensor:
    """Return `values` (..., T, N) at frame t + `offset`, with zero padding."""
    padded = nn.functional.pad(values, (0, 0, max(-offset, 0), max(offset, 0)))
    return padded[..., offset:, :] if offset > 0 else padded[..., :offset, :]


def _shift_to_previous_frame(values: Tensor) -> Tensor:
    """Return `values` (..., T, N) at frame t - 1, repeating the first frame."""
    return torch.cat([values[..., :1, :], values[..., :-1, :]], -2)


def _gather_along_tracks(values: Tensor, clips: ClipBatch, shift: Callable[[Tensor], Tensor]) -> tuple[Tensor, Tensor]:
    """Return each object's `values` (F, B, T, N) in the shifted frame, and a mask that is 1 if it is detected there."""
    is_same_track = clips.tracks[..., None] == shift(clips.tracks)[:, :, None]
    mask, slot_indices = (is_same_track * shift(clips.seen.float())[:, :, None]).max(-1)
    return shift(values).gather(3, slot_indices.expand_as(values)), mask


def _select_joint(joints: _Joints, index: int) -> _Joints:
    return _Joints(*(field[..., index : index + 1] for field in joints))


def _select_nearest_joints(joints: _Joints, boxes: Tensor) -> _Joints:
    distances = compute_box_distances(joints.position[:, :, :, None], boxes[..., None])
    indices = torch.where(joints.valid[:, :, None], distances, _MISSING_JOINT_DISTANCE).argmin(-1)
    vector_indices = indices.expand(2, -1, -1, -1)
    return _Joints(
        position=joints.position.gather(3, vector_indices),
        velocity=joints.velocity.gather(3, vector_indices),
        valid=joints.valid.gather(2, indices),
    )


def _compute_joint_distances(position: Tensor, valid: Tensor, boxes: Tensor) -> Tensor:
    return torch.where(valid, compute_box_distances(position, boxes), _MISSING_JOINT_DISTANCE)


class Relations(nn.Module):
    """Computes features in the image plane, in units of the main actor's radius.

    If the layout names no hands, the joint nearest to each object is used. Coordinates are on the first axis, where
    arithmetic on them is many times faster than on the last.

    Args:
        window_size: see `BodyFrame`.
        temporal_offsets: adds features of the same object this many steps earlier and later. Pooling over objects
            discards their identity, so no later layer can tell that the object near the hand is about to move.
    """

    def __init__(
        self, topology: SkeletonTopology, *, window_size: int | None = None, temporal_offsets: Sequence[int] = ()
    ) -> None:
        super().__init__()
        self.hand_indices = [*topology.hands, *topology.hands][:2]
        self.head_index = topology.head
        self.window_size = window_size
        self.motion_threshold = _LINEAR_MOTION_RANGE / 3 if window_size else _LINEAR_MOTION_RANGE
        self.signed_offsets = [sign * offset for offset in temporal_offsets for sign in (-1, 1)]
        temporal_names = [f"{name}@{offset}" for offset in self.signed_offsets for name in _TEMPORAL_FEATURES]
        self.feature_names = (*FEATURE_NAMES, *temporal_names)
        self.width = len(self.feature_names)

    def forward(self, clips: ClipBatch) -> RelationFeatures:
        pixels = clips.pixels[:, :, 0]
        valid = clips.valid[:, :, 0] & (pixels != 0).any(-1)
        radius = compute_body_radius(pixels, valid, clips.size, self.window_size)[..., 0]
        has_velocity = valid & (compute_frame_differences(valid.float()) == 0)
        joints = _Joints(
            position=pixels.movedim(-1, 0).contiguous() / radius,
            velocity=compute_frame_differences(pixels).movedim(-1, 0) * has_velocity / radius,
            valid=valid,
        )
        normalized_boxes = clips.boxes.movedim(-1, 0)
        pixel_boxes = (normalized_boxes * clips.size.T.repeat(2, 1)[..., None, None]).contiguous()
        previous_boxes, is_tracked = _gather_along_tracks(pixel_boxes, clips, _shift_to_previous_frame)
        boxes = pixel_boxes / radius
        displacement = (pixel_boxes - previous_boxes) * is_tracked / radius
        objects = _Objects(
            boxes=boxes,
            displacement=displacement,
            centre=(boxes[:2] + boxes[2:]) / 2,
            velocity=(displacement[:2] + displacement[2:]) / 2,
        )

        hands = [_select_joint(joints, index) for index in self.hand_indices]
        hands = hands or [_select_nearest_joints(joints, boxes)] * 2
        hand_distances = [_compute_joint_distances(hand.position, hand.valid, boxes) for hand in hands]
        nearest_distance = torch.minimum(*hand_distances)
        hand_proximity = (-nearest_distance / 0.7).exp()
        features = {
            **self._compute_hand_features("first_hand", hands[0], hand_distances[0], objects),
            **self._compute_hand_features("second_hand", hands[1], hand_distances[1], objects),
            **self._compute_body_features(joints, objects),
            **self._compute_box_features(objects),
            **self._compute_temporal_features(objects.centre * radius, hand_proximity, radius, clips),
            **_name_components("image", normalized_boxes[:2] + normalized_boxes[2:] - 1),
            "nearest_hand_contact": (-nearest_distance / 0.15).exp(),
            "nearest_hand_proximity": hand_proximity,
            "is_tracked": is_tracked.float(),
            "score": clips.scores,
            "squared_score": clips.scores.square(),
        }

        priors = torch.stack([-4 * hand_distances[0], -4 * hand_distances[1], features["speed"] - 3 * nearest_distance])
        priors = priors.clamp(min=-12) + clips.scores.clamp(min=0.01).log()
        slots_last = RelationFeatures(
            features=torch.stack([features[name] for name in self.feature_names]) * clips.seen,
            attention_priors=torch.where(clips.seen, priors, -50),
            categories=clips.categories,
            scores=clips.scores * clips.seen,
            hand_proximity=hand_proximity,
            speed=features["speed"],
        )
        return RelationFeatures(*(field.movedim(-1, -3).contiguous() for field in slots_last))

    def _compute_hand_features(self, prefix: str, hand: _Joints, distance: Tensor, objects: _Objects) -> NamedFeatures:
        offset = objects.centre - hand.position
        previous_distance = compute_box_distances(hand.position - hand.velocity, objects.boxes - objects.displacement)
        relative_speed = _compute_norm(hand.velocity - objects.velocity)
        hand_speed = _compute_norm(hand.velocity).expand_as(relative_speed)
        speeds = torch.stack([previous_distance - distance, relative_speed, hand_speed])
        speeds = apply_symlog(speeds, self.motion_threshold) * hand.valid
        return {
            **_name_components(f"{prefix}_offset", apply_symlog(offset, 0.5) * hand.valid),
            f"{prefix}_contact": (-distance / 0.15).exp(),
            f"{prefix}_proximity": (-distance / 0.7).exp(),
            f"{prefix}_approach_speed": speeds[0],
            f"{prefix}_relative_speed": speeds[1],
            f"{prefix}_speed": speeds[2],
            f"{prefix}_centre_proximity": (-offset.square().sum(0)).exp() * hand.valid,
        }

    def _compute_body_features(self, joints: _Joints, objects: _Objects) -> NamedFeatures:
        """Relate the objects to the head and the body centre. The latter replaces the head if the layout has none."""
        body_centre = compute_masked_mean(joints.position, joints.valid[None], 3)
        has_body = joints.valid.any(2, keepdim=True)
        head_position = body_centre
        has_head = has_body
        if self.head_index is not None:
            head_position, _, has_head = _select_joint(joints, self.head_index)
        head_distance = _compute_joint_distances(head_position, has_head, objects.boxes)
        return {
            **_name_components("head_offset", apply_symlog(objects.centre - head_position, 0.5) * has_head),
            "head_contact": (-head_distance / 0.3).exp(),
            "head_proximity": (-head_distance).exp(),
            **_name_components("body_offset", apply_symlog(objects.centre - body_centre, 1.0) * has_body),
            "body_proximity": (-compute_box_distances(body_centre, objects.boxes)).exp(),
        }

    def _compute_box_features(self, objects: _Objects) -> NamedFeatures:
        log_size = (objects.boxes[2:] - objects.boxes[:2]).clamp(min=0.02).log()
        size_change = apply_symlog(objects.displacement[2:] - objects.displacement[:2], self.motion_threshold)
        return {
            "log_width": log_size[0],
            "log_height": log_size[1],
            **_name_components("velocity", apply_symlog(objects.velocity, self.motion_threshold)),
            "width_change": size_change[0],
            "height_change": size_change[1],
            "speed": apply_symlog(_compute_norm(objects.velocity), self.motion_threshold),
        }

    def _compute_temporal_features(
        self, pixel_centre: Tensor, hand_proximity: Tensor, radius: Tensor, clips: ClipBatch
    ) -> NamedFeatures:
        """Return each object's shift from its current position, and its hand proximity, at each temporal offset."""
        values = torch.cat([pixel_centre, hand_proximity[None]])
        features = {}
        for offset in self.signed_offsets:
            shifted, mask = _gather_along_tracks(values, clips, functools.partial(_shift_frames, offset=offset))
            shift = apply_symlog((shifted[:2] - pixel_centre) / radius, 2 * _LINEAR_MOTION_RANGE) * mask
            features[f"abs_shift_x@{offset}"] = shift[0].abs()
            features[f"shift_y@{offset}"] = shift[1]
            features[f"hand_proximity@{offset}"] = shifted[2] * mask
        return features


class ObjectSummary(nn.Module):
    """Pools the objects of each frame to (members, 4 * width, B, T), by their maximum and by three attention heads."""

    def __init__(self, ensemble_size: int, in_channels: int, category_count: int, width: int) -> None:
        super().__init__()
        self.width = (1 + _ATTENTION_HEAD_COUNT) * width
        self.embed = EnsembleLinear(ensemble_size, in_channels, width, bias=False)
        self.category = nn.Parameter(0.5 * torch.randn(category_count, ensemble_size * width))
        self.mix = EnsembleLinear(ensemble_size, width, width)
        self.attention = EnsembleLinear(ensemble_size, width, _ATTENTION_HEAD_COUNT, bias=False)
        nn.init.zeros_(self.attention.weight)

    def forward(self, relations: RelationFeatures) -> Tensor:
        hidden = self.embed(relations.features[None])
        dtype = hidden.dtype
        category_embedding = nn.functional.embedding(relations.categories, self.category.to(dtype)).movedim(-1, 0)
        hidden = (hidden + category_embedding.unflatten(0, hidden.shape[:2])).relu()
        hidden = self.mix(hidden).relu() * relations.scores.to(dtype)
        weights = (relations.attention_priors + self.attention(hidden)).softmax(2).to(dtype)
        maximum = hidden.max(2).values
        attended = [(hidden * weights[:, head : head + 1]).sum(2) for head in range(_ATTENTION_HEAD_COUNT)]
        return torch.cat([maximum, *attended], 1)
