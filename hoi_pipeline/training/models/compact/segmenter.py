"""The default segmenter: dilated convolutions over the body and its relations to objects."""

from collections.abc import Sequence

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
from hoi_pipeline.training.models.compact.relations import ObjectSummary, Relations
from hoi_pipeline.training.models.layers.common import compute_smoothed_cross_entropy
from hoi_pipeline.training.models.layers.ensemble import EnsembleBatchNorm, EnsembleLinear, TemporalStack

_NORMALIZATION_WINDOW = 31
"""The number of steps over which origin and radius are averaged, so that a label depends only on nearby frames."""


class CompactSegmenter(nn.Module):
    """Learns from every `stride`th frame. `transitions` (H, classes, classes) are log odds for decoding."""

    transitions: Tensor

    def __init__(
        self,
        topology: SkeletonTopology,
        *,
        people: int,
        tracks: int,
        classes: int,
        categories: int,
        skeleton: bool = True,
        members: int = 1,
        width: int = 64,
        stride: int = 1,
        glances: Sequence[int] = (),
        dropout: float = 0.2,
        rotation: float = 0.3,
        mirror: bool = False,
        uses_joint_scores: bool = False,
        smoothing: float = 0.1,
    ) -> None:
        super().__init__()
        self.uses_skeleton = skeleton or not categories
        self.stride = stride
        self.smoothing = smoothing
        self.output_shape = (tracks, classes)
        self.mirror = RandomMirror(topology) if mirror else nn.Identity()
        self.body_frame = BodyFrame(topology, rotation=rotation, window_size=_NORMALIZATION_WINDOW)
        self.joint_confidence = JointConfidence(uses_scores=uses_joint_scores)
        self.body_features = BodyFeatures(topology)
        feature_count = people * self.body_features.width
        self.norm = EnsembleBatchNorm(feature_count, affine=False, eps=1e-2)
        self.relations = Relations(topology, window_size=_NORMALIZATION_WINDOW, temporal_offsets=glances)
        self.summary = ObjectSummary(members, self.relations.width, categories, 24) if categories else None
        input_widths = [feature_count] if self.uses_skeleton else []
        if self.summary:
            input_widths.append(self.summary.width)
        self.stack = TemporalStack(members, input_widths, width, (1, 2, 4, 8, 16, 32, 1, 2), dropout)
        self.classifier = EnsembleLinear(members, width, tracks * classes)
        self.register_buffer("transitions", torch.zeros(tracks, classes, classes))

    def compute_logits(self, clips: ClipBatch) -> Tensor:
        """Return (members, B, T, H, classes), for frames that are already `stride` apart."""
        with torch.autocast(clips.joints.device.type, enabled=False):
            clips = self.mirror(clips)
            inputs = []
            if self.uses_skeleton:
                positions, velocities = self.body_frame(clips)
                confidence = self.joint_confidence(clips)
                inputs.append(self.norm(self.body_features(positions, velocities, clips.valid, confidence)))
            relations = self.relations(clips) if self.summary else None
        if self.summary:
            inputs.append(self.summary(relations))
        hidden = self.stack(inputs, clips.times >= 0)
        return self.classifier(hidden).movedim(1, -1).unflatten(-1, self.output_shape)

    def _split_phases(self, clips: ClipBatch) -> ClipBatch:
        """Split each clip, whose length is a multiple of `stride`, into `stride` interleaved clips."""
        fields = [
            values.repeat_interleave(self.stride, 0)
            if name == "size"
            else values.unflatten(1, (-1, self.stride)).transpose(1, 2).flatten(0, 1)
            for name, values in zip(clips._fields, clips, strict=True)
        ]
        return ClipBatch(*fields)

    def forward(self, clips: ClipBatch) -> Tensor:
        """Return probabilities (B, T, H, classes). A frame's context is the frames a multiple of `stride` from it."""
        batch_size, frame_count = clips.times.shape
        device = clips.times.device
        # Pad by one extra step, because ONNX export needs an axis that cannot have length 1.
        frame_indices = torch.arange((frame_count // self.stride + 2) * self.stride, device=device)
        padded = clips.select_frames(frame_indices.clamp(max=frame_count - 1))
        padded = padded.mask_frames((frame_indices < frame_count).expand(batch_size, -1))
        phase_logits = self.compute_logits(self._split_phases(padded)).mean(0)
        logits = phase_logits.unflatten(0, (batch_size, self.stride)).transpose(1, 2).flatten(1, 2)
        return logits.index_select(1, torch.arange(frame_count, device=device)).softmax(-1)

    def loss(self, clips: ClipBatch, target: Tensor) -> dict[str, Tensor]:
        logits = self.compute_logits(clips)
        member_targets = target.expand(len(logits), -1, -1, -1)
        return {"loss": compute_smoothed_cross_entropy(logits, member_targets, self.smoothing)}
