"""One skeleton network for each stream, fused as in pyskl, with the compact model's object networks."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from hoi_pipeline.training.models.batch import ClipBatch
from hoi_pipeline.training.models.compact.body import SkeletonTopology
from hoi_pipeline.training.models.compact.recognizer import VotingRecognizer
from hoi_pipeline.training.models.layers import geometry
from hoi_pipeline.training.models.layers.common import compute_smoothed_cross_entropy

OBJECT_FRAMES = 20
_OBJECT_SMOOTHING = 0.1


class MultiStreamRecognizer(VotingRecognizer):
    """Each stream is an ensemble member. The input has the frames that `LoopingSampler` selects.

    Args:
        streams: for `joint` or `bone`, a network that maps one person (B, T, V, 3) to logits.
        normalization: maps a `ClipBatch` to coordinates.
    """

    def __init__(
        self,
        streams: Mapping[str, nn.Module],
        normalization: nn.Module,
        topology: SkeletonTopology,
        *,
        frames: int,
        classes: int,
        categories: int,
        width: int,
        dropout: float,
        rotation: float,
        smoothing: float,
    ) -> None:
        super().__init__()
        self.members = len(streams)
        self.frames = frames
        self.rotation = rotation
        self.smoothing = smoothing
        self.streams = nn.ModuleDict(streams)
        self.normalization = normalization
        self.bones = geometry.Bones(topology.parents)
        self.add_object_networks(
            topology, category_count=categories, class_count=classes, width=4 * width, dropout=dropout
        )

    def list_object_parameters(self) -> list[nn.Parameter]:
        return [parameter for name, parameter in self.named_parameters() if not name.startswith("streams.")]

    def compute_stream_inputs(self, clips: ClipBatch) -> dict[str, Tensor]:
        """Return (B, T, P, V, 3) for each stream, without the first frame. In 2D the third channel is validity."""
        joints = self.normalization(clips)[:, 1:]
        valid = clips.valid[:, 1:]
        dims = joints.shape[-1]
        if self.training and self.rotation:
            rotations = geometry.sample_rotations(len(joints), dims, [self.rotation] * 3, joints.device)
            joints = geometry.transform_points(joints, rotations)
        bones = self.bones(joints, valid)
        if dims == 2:
            confidence = valid[..., None].float()
            joints = torch.cat([joints, confidence], -1)
            bones = torch.cat([bones, (confidence + confidence[..., self.bones.parent_indices, :]) / 2], -1)
        return {"joint": joints, "bone": bones}

    def logits(self, clips: ClipBatch) -> tuple[Tensor, list[Tensor]]:
        """Return (members, B, voters, classes), and an empty list where `CompactRecognizer` has its SGNs' logits."""
        with torch.autocast(clips.joints.device.type, enabled=False):
            inputs = self.compute_stream_inputs(clips.select_frames(slice(self.frames + 1)))
        person_count = clips.joints.shape[2]
        stream_logits = []
        for name, network in self.streams.items():
            person_logits = network(inputs[name].transpose(1, 2).flatten(0, 1).contiguous())
            stream_logits.append(person_logits.unflatten(0, (-1, person_count)).mean(1))
        relations = self.compute_relations(clips.select_frames(slice(self.frames + 1, None)))
        return self.stack_voters(torch.stack(stream_logits).mT, relations), []

    def forward(self, clips: ClipBatch) -> Tensor:
        """Return class probabilities. Without a vote for objects, they are the mean of the streams' probabilities."""
        skeleton_logits, *object_logits = self.logits(clips)[0].unbind(2)
        fused = skeleton_logits.softmax(-1).mean(0).clamp(min=1e-30).log()
        return self.apply_votes([fused, *(voter.mean(0) for voter in object_logits)])

    def loss(self, clips: ClipBatch, target: Tensor, partition_indices: Tensor, clip_count: int) -> dict[str, Tensor]:
        """The streams' losses are summed, so each gets the gradient that it would get if trained alone."""
        skeleton_logits, *object_logits = self.logits(clips)[0].unbind(2)
        targets = self.mask_held_out_targets(target, partition_indices)
        losses = {
            f"{name}_loss": compute_smoothed_cross_entropy(skeleton_logits[index], targets[index], self.smoothing)
            for index, name in enumerate(self.streams)
        }
        for name, logits in zip(("objects", "presence"), object_logits, strict=False):
            losses[f"{name}_loss"] = compute_smoothed_cross_entropy(logits, targets, _OBJECT_SMOOTHING)
        return self.sum_losses(losses, clip_count)
