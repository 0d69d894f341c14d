"""The default recogniser: ensembles of small networks on the skeleton and on the objects, which vote."""

import torch
from torch import Tensor, nn

from hoi_pipeline.training.models.batch import ClipBatch
from hoi_pipeline.training.models.compact.body import (
    BodyFeatures,
    BodyFrame,
    JointConfidence,
    RandomMirror,
    SkeletonTopology,
)
from hoi_pipeline.training.models.compact.relations import ObjectSummary, RelationFeatures, Relations
from hoi_pipeline.training.models.layers.common import compute_smoothed_cross_entropy
from hoi_pipeline.training.models.layers.ensemble import EnsembleBatchNorm, EnsembleLinear, TemporalStack
from hoi_pipeline.training.models.layers.sgn import SGN

_PRESENCE_GAIN = 3
"""Scales the presence features, so that zero-initialised weights converge within the schedule."""
_PRESENCE_WEIGHT_DECAY = 0.3
"""The L2 penalty, relative to the loss summed over the training clips."""


class PooledTemporalClassifier(nn.Module):
    """Maps (members or 1, in_channels, B, T) to logits (members, classes, B), with mean and max pooling over time."""

    def __init__(
        self, ensemble_size: int, in_channels: int, width: int, class_count: int, dropout: float, *, use_trend: bool
    ) -> None:
        super().__init__()
        self.use_trend = use_trend
        pooled_width = 3 * width if use_trend else 2 * width
        self.stack = TemporalStack(ensemble_size, [in_channels], width, (1, 2), dropout)
        self.classifier = nn.Sequential(nn.Dropout(dropout), EnsembleLinear(ensemble_size, pooled_width, class_count))

    def forward(self, features: Tensor) -> Tensor:
        hidden = self.stack([features])
        pooled = [hidden.mean(-1), hidden.max(-1).values]
        if self.use_trend:
            ramp = torch.linspace(-2, 2, hidden.shape[-1], device=hidden.device, dtype=hidden.dtype)
            pooled.append((hidden * ramp).mean(-1))
        return self.classifier(torch.cat(pooled, 1))


class ObjectPresenceClassifier(nn.Module):
    """A linear classifier, for small datasets, on whether each category is present, near a hand, and moved by one."""

    def __init__(self, ensemble_size: int, category_count: int, class_count: int) -> None:
        super().__init__()
        self.category_count = category_count
        # With eps=1 the norm mostly centres: scaling to unit variance would amplify rare categories.
        self.centre = EnsembleBatchNorm(3 * category_count, affine=False, eps=1)
        self.classifier = EnsembleLinear(ensemble_size, 3 * category_count, class_count, bias=False)
        nn.init.zeros_(self.classifier.weight)

    def forward(self, relations: RelationFeatures) -> Tensor:
        proximity = relations.scores * relations.hand_proximity
        values = torch.stack([relations.scores, proximity, proximity * (relations.speed / 2).tanh()])
        zeros = values.new_zeros(3, self.category_count, *values.shape[2:])
        category_maxima = zeros.scatter_reduce(1, relations.categories.expand_as(values), values, "amax")
        # The time axis is duplicated, because batch norm rejects a single value per channel.
        features = category_maxima.mean(-1, keepdim=True).sqrt().flatten(0, 1).expand(1, -1, -1, 2)
        return self.classifier(_PRESENCE_GAIN * self.centre(features)[..., 0])


class VotingRecognizer(nn.Module):
    """`votes` weights the logits of the skeleton network and the two object networks. It is fitted on held-out clips.

    The skeleton network is initialised and trained independently of the objects, so with zero votes for objects
    this is exactly the model without them.
    """

    votes: Tensor
    members: int

    def add_object_networks(
        self, topology: SkeletonTopology, *, category_count: int, class_count: int, width: int, dropout: float
    ) -> None:
        """Call this after building the skeleton network, whose initial weights then ignore `category_count`."""
        self.register_buffer("votes", torch.eye(3 if category_count else 1)[0])
        self.relations = Relations(topology) if category_count else None
        if self.relations:
            self.summary = ObjectSummary(self.members, self.relations.width, category_count, max(width // 4, 16))
            # The trend separates classes that differ only in temporal order, such as stacking and unstacking.
            self.objects = PooledTemporalClassifier(
                self.members, self.summary.width, max(width // 2, 16), class_count, dropout / 3, use_trend=True
            )
            self.presence = ObjectPresenceClassifier(self.members, category_count, class_count)

    def compute_relations(self, clips: ClipBatch) -> RelationFeatures | None:
        """Return None for a model without objects. The first frame of `clips` is dropped."""
        if not self.relations:
            return None
        with torch.autocast(clips.joints.device.type, enabled=False):
            return RelationFeatures(*(field[..., 1:] for field in self.relations(clips)))

    def stack_voters(self, skeleton: Tensor, relations: RelationFeatures | None) -> Tensor:
        """Return logits (members, B, voters, classes), given the `skeleton` logits (members, classes, B)."""
        voters = [skeleton]
        if relations:
            voters += [self.objects(self.summary(relations)), self.presence(relations)]
        return torch.stack(voters).permute(1, 3, 0, 2)

    def apply_votes(self, voters: list[Tensor]) -> Tensor:
        """Return class probabilities from each voter's logits (B, classes)."""
        return (torch.stack(voters, 1) * self.votes[:, None]).sum(1).softmax(-1)

    def mask_held_out_targets(self, target: Tensor, partition_indices: Tensor) -> Tensor:
        """Return targets (members, B), which are -1 for member m where `partition_indices` is m."""
        return torch.where(
            partition_indices == torch.arange(self.members, device=partition_indices.device)[:, None], -1, target
        )

    def sum_losses(self, losses: dict[str, Tensor], clip_count: int) -> dict[str, Tensor]:
        """Return `losses` with `loss`, their sum plus the L2 penalty of the presence network."""
        total = torch.stack(list(losses.values())).sum()
        if self.relations:
            squared_norm = (_PRESENCE_GAIN * self.presence.classifier.weight).square().sum() / self.members
            total = total + _PRESENCE_WEIGHT_DECAY * squared_norm / clip_count
        return {"loss": total, **losses}


class CompactRecognizer(VotingRecognizer):
    """The skeleton network is an ensemble of small temporal networks and narrow SGNs."""

    def __init__(
        self,
        topology: SkeletonTopology,
        *,
        people: int,
        frames: int,
        classes: int,
        categories: int,
        members: int,
        graphs: int,
        width: int,
        dropout: float = 0.3,
        rotation: float = 0.5,
        mirror: bool = False,
        uses_joint_scores: bool = False,
        smoothing: float = 0.1,
    ) -> None:
        super().__init__()
        self.members = members
        self.smoothing = smoothing
        self.mirror = RandomMirror(topology) if mirror else nn.Identity()
        self.body_frame = BodyFrame(topology, rotation=rotation)
        self.joint_confidence = JointConfidence(uses_scores=uses_joint_scores)
        self.body_features = BodyFeatures(topology)
        feature_count = people * self.body_features.width
        self.norm = EnsembleBatchNorm(feature_count, affine=False, eps=1e-2)
        self.skeleton = PooledTemporalClassifier(members, feature_count, width, classes, dropout, use_trend=False)
        # Narrow SGNs add a second architecture to the ensemble.
        self.graphs = nn.ModuleList(
            SGN(
                joints=people * topology.joint_count,
                channels=2 * topology.dims,
                frames=frames,
                classes=classes,
                width=max(min(width // 4, 32), 4),
            )
            for _ in range(graphs)
        )
        self.add_object_networks(topology, category_count=categories, class_count=classes, width=width, dropout=dropout)

    def logits(self, clips: ClipBatch) -> tuple[Tensor, list[Tensor]]:
        """Return logits (members, B, voters, classes), and (B, classes) from each SGN, which holds out no clips.

        The first frame only sets the origin and the first velocity.
        """
        with torch.autocast(clips.joints.device.type, enabled=False):
            clips = self.mirror(clips)
            positions, velocities = (vectors[:, 1:] for vectors in self.body_frame(clips))
            valid = clips.valid[:, 1:]
            confidence = self.joint_confidence(clips)[:, 1:]
            body_features = self.norm(self.body_features(positions, velocities, valid, confidence))
        relations = self.compute_relations(clips)
        skeleton_logits = self.skeleton(body_features)
        graph_logits = []
        if self.graphs:
            nodes = torch.cat([positions, self.body_features.compute_bones(positions, valid)], -1).flatten(2, 3)
            graph_logits = [graph(nodes) for graph in self.graphs]
        return self.stack_voters(skeleton_logits, relations), graph_logits

    def forward(self, clips: ClipBatch) -> Tensor:
        """Return class probabilities."""
        member_logits, graph_logits = self.logits(clips)
        skeleton_logits, *object_logits = member_logits.mean(0).unbind(1)
        if graph_logits:
            skeleton_logits = (skeleton_logits + torch.stack(graph_logits).mean(0)) / 2
        return self.apply_votes([skeleton_logits, *object_logits])

    def loss(self, clips: ClipBatch, target: Tensor, partition_indices: Tensor, clip_count: int) -> dict[str, Tensor]:
        """Return the losses. Member m ignores the clips whose `partition_indices` is m."""
        member_logits, graph_logits = self.logits(clips)
        member_targets = self.mask_held_out_targets(target, partition_indices)
        losses = {
            f"{name}_loss": compute_smoothed_cross_entropy(logits, member_targets, self.smoothing)
            for name, logits in zip(("skeleton", "objects", "presence"), member_logits.unbind(2), strict=False)
        }
        if graph_logits:
            graph_targets = target.expand(len(graph_logits), -1)
            losses["graph_loss"] = compute_smoothed_cross_entropy(
                torch.stack(graph_logits), graph_targets, self.smoothing
            )
        return self.sum_losses(losses, clip_count)
