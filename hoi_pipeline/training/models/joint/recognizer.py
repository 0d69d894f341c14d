"""The recognition paper's model, in which object localization and action recognition assist each other."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, cast

import torch
from torch import Tensor, nn

from hoi_pipeline.training.models.batch import ClipBatch
from hoi_pipeline.training.models.layers import geometry
from hoi_pipeline.training.models.layers.common import build_mlp, compute_smoothed_cross_entropy
from hoi_pipeline.training.models.layers.sgn import JointEmbedding


class StreamOutputs(NamedTuple):
    """Logits from the skeleton alone and with objects, and the attention (B, T, N) over object slots."""

    preliminary: Tensor
    assisted: Tensor | None = None
    attention: Tensor | None = None


class ObjectEncoder(nn.Module):
    """Half of the feature comes from an object's box and score, half from its category."""

    def __init__(self, category_count: int, width: int) -> None:
        super().__init__()
        self.box = build_mlp(5, width // 2, width // 2)
        self.category = nn.Embedding(category_count, width // 2)

    def forward(self, clips: ClipBatch) -> Tensor:
        box = self.box(torch.cat([clips.boxes * 2 - 1, clips.scores[..., None]], -1))
        return torch.cat([box, self.category(clips.categories).to(box.dtype)], -1)


class Localizer(nn.Module):
    """Attention over the objects of each frame, from the joints and the action scores (equation 2)."""

    def __init__(
        self, *, joint_count: int, channels: int, class_count: int, category_count: int, width: int, action_cue: bool
    ) -> None:
        super().__init__()
        self.joint = JointEmbedding(joint_count, channels, width // 2)
        self.action = build_mlp(class_count, width // 2, width // 2) if action_cue else None
        self.objects = ObjectEncoder(category_count, width)
        self.theta = nn.Linear(width if action_cue else width // 2, width)
        self.phi = nn.Linear(width, width)

    def combine_embeddings(self, skeleton: Tensor, action: Tensor) -> Tensor:
        """Concatenate the action embedding to each joint embedding (equation 6)."""
        joints = self.joint(skeleton)
        if self.action is None:
            return joints
        return torch.cat([joints, self.action(action)[:, None, None].expand_as(joints)], -1)

    def forward(self, skeleton: Tensor, action: Tensor, clips: ClipBatch) -> Tensor:
        return compute_attention(self.theta(self.combine_embeddings(skeleton, action)), self.phi(self.objects(clips)))


def compute_attention(joints: Tensor, objects: Tensor) -> Tensor:
    """Return the sigmoid of each object's maximum affinity with a joint, scaled to avoid saturation."""
    max_affinity = (joints @ objects.transpose(-1, -2)).amax(-2).float()
    return (max_affinity / math.sqrt(joints.shape[-1])).sigmoid()


def pool_attended_objects(attention: Tensor, features: Tensor, seen: Tensor) -> Tensor:
    """Return the attention-weighted sum of `features`. An object that is repeated in several slots counts once."""
    # The first slot is an object or, in an empty frame, the background.
    slot_mask = seen | (torch.arange(seen.shape[-1], device=seen.device) == 0)
    return ((attention * slot_mask)[..., None] * features).sum(-2)


def compute_consistency_loss(attention: Tensor, categories: Tensor, category_count: int) -> Tensor:
    """Return the temporal variance of each category's maximum attention, averaged over the categories."""
    zeros = attention.new_zeros(*attention.shape[:2], category_count)
    category_maxima = zeros.scatter_reduce(2, categories, attention, "amax")
    return category_maxima.var(1, correction=0).mean()


class JointModel(nn.Module):
    """One stream. `backbone(context)` builds a skeleton network; `categories=0` omits the object branch."""

    def __init__(
        self,
        backbone: Callable[[int], nn.Module],
        *,
        joints: int,
        channels: int,
        classes: int,
        categories: int,
        width: int = 256,
        action_cue: bool = True,
    ) -> None:
        super().__init__()
        self.category_count = categories
        self.skeleton_only = backbone(0)
        if categories:
            self.localizer = Localizer(
                joint_count=joints,
                channels=channels,
                class_count=classes,
                category_count=categories,
                width=width,
                action_cue=action_cue,
            )
            self.objects = ObjectEncoder(categories, width)
            self.with_objects = backbone(width)

    def forward(self, skeleton: Tensor, clips: ClipBatch) -> StreamOutputs:
        """Apply equations 1 to 3."""
        preliminary = self.skeleton_only(skeleton)
        if not self.category_count:
            return StreamOutputs(preliminary)
        attention = self.localizer(skeleton, preliminary.detach().softmax(-1), clips)
        assisted = self.with_objects(skeleton, pool_attended_objects(attention, self.objects(clips), clips.seen))
        return StreamOutputs(preliminary, assisted, attention)


class SkeletonPreprocessor(nn.Module):
    """Centres a skeleton on one joint of its first frame, which is then dropped, and rotates it in training."""

    def __init__(self, *, centre_index: int, rotation: float) -> None:
        super().__init__()
        self.centre_index = centre_index
        self.rotation = rotation

    def forward(self, clips: ClipBatch) -> tuple[Tensor, ClipBatch]:
        joints = clips.joints[:, :, 0]
        valid = clips.valid[:, :, 0, :, None]
        centre = slice(self.centre_index, self.centre_index + 1)
        mean_joint = geometry.compute_masked_mean(joints[:, :1], valid[:, :1], 2)
        origin = torch.where(valid[:, :1, centre], joints[:, :1, centre], mean_joint)
        skeleton = ((joints - origin) * valid)[:, 1:]
        dims = skeleton.shape[-1]
        if dims == 2:
            skeleton = skeleton / clips.size[:, 1, None, None, None]
        if self.training and self.rotation:
            rotations = geometry.sample_rotations(len(skeleton), dims, [self.rotation] * 3, skeleton.device)
            skeleton = geometry.transform_points(skeleton, rotations)
        return skeleton, clips.select_frames(slice(1, None))


class JointRecognizer(nn.Module):
    """The paper's recogniser: a `JointModel` for the joint stream, the bone stream or both."""

    def __init__(
        self,
        streams: dict[str, JointModel],
        *,
        parents: Sequence[int],
        rotation: float = 0.3,
        smoothing: float = 0.1,
        lambda1: float = 2,
        lambda2: float = 1,
    ) -> None:
        super().__init__()
        self.streams = nn.ModuleDict(streams)
        self.bones = geometry.Bones(parents)
        self.smoothing = smoothing
        self.assisted_loss_weight = lambda1
        self.consistency_loss_weight = lambda2
        # The root's first child. In Kinect layouts this is the middle of the spine, as in SGN.
        root_index = list(parents).index(-1)
        centre_index = list(parents).index(root_index) if root_index in parents else root_index
        self.preprocess = SkeletonPreprocessor(centre_index=centre_index, rotation=rotation)

    def _compute_stream_inputs(self, clips: ClipBatch) -> tuple[dict[str, Tensor], ClipBatch]:
        """Return the input of each stream, and `clips` without the first frame."""
        skeleton, clips = self.preprocess(clips)
        valid = clips.valid[:, :, 0]
        inputs = {name: skeleton if name == "joint" else self.bones(skeleton, valid) for name in self.streams}
        return inputs, clips

    def forward(self, clips: ClipBatch) -> Tensor:
        """Return class probabilities, averaged over the streams and their two outputs."""
        inputs, clips = self._compute_stream_inputs(clips)
        probabilities = []
        for name, model in self.streams.items():
            outputs = model(inputs[name], clips)
            probabilities.append(outputs.preliminary.softmax(-1))
            if outputs.assisted is not None:
                probabilities.append(outputs.assisted.softmax(-1))
        return torch.stack(probabilities).mean(0)

    def loss(self, clips: ClipBatch, target: Tensor) -> dict[str, Tensor]:
        """Return equation 7 as `loss`, with diagnostics to log."""
        inputs, clips = self._compute_stream_inputs(clips)
        total_loss = torch.zeros((), device=target.device)
        diagnostics = {}
        for name, model in self.streams.items():
            preliminary, assisted, attention = model(inputs[name], clips)
            total_loss = total_loss + compute_smoothed_cross_entropy(preliminary, target, self.smoothing)
            if assisted is not None:
                category_count = cast(JointModel, model).category_count
                consistency_loss = compute_consistency_loss(attention, clips.categories, category_count)
                assisted_loss = compute_smoothed_cross_entropy(assisted, target, self.smoothing)
                total_loss = total_loss + self.assisted_loss_weight * assisted_loss
                total_loss = total_loss + self.consistency_loss_weight * consistency_loss
                # Zero attention minimises the consistency loss, so the log must show a collapse.
                diagnostics = {"consistency": consistency_loss, "attention": attention.mean()}
        return {"loss": total_loss, **diagnostics}

    def locate(self, sampled_clips: ClipBatch, dense_clips: ClipBatch) -> Tensor:
        """Return attention (B, T, N) for `dense_clips`, given the action predicted from `sampled_clips`.

        Both start with the origin frame.
        """
        sampled_inputs, _ = self._compute_stream_inputs(sampled_clips)
        dense_inputs, dense_clips = self._compute_stream_inputs(dense_clips)
        attentions = []
        for name, model in self.streams.items():
            assert isinstance(model, JointModel)
            action_probabilities = model.skeleton_only(sampled_inputs[name]).softmax(-1)
            attentions.append(model.localizer(dense_inputs[name], action_probabilities, dense_clips))
        return torch.stack(attentions).mean(0)
