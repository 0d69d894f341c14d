"""Applies appearance probes to every frame of a recording. Prediction and the ONNX export share this code."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from hoi_pipeline.training.models.appearance import (
    REGION_GROUPS,
    AppearanceProbes,
    compute_sample_descriptors,
    find_distinct_samples,
    stack_voters,
)
from hoi_pipeline.training.models.batch import ClipBatch

_SAMPLES_PER_SECOND = 2


def count_frames_per_sample(fps: float) -> int:
    return max(round(fps / _SAMPLES_PER_SECOND), 1)


def has_probe_vote(votes: Tensor) -> Tensor:
    """Return whether any region group has a weight in each row of `votes` (..., 2 + G)."""
    return votes[..., -len(REGION_GROUPS) :].sum(-1) > 0


class FrameRuns(NamedTuple):
    """A partition of T frames into runs. Each tensor is (B, T); entries beyond the last run have length 0.

    Attributes:
        run_indices: the run of each frame.
        starts, lengths: of each run, in frames.
    """

    run_indices: Tensor
    starts: Tensor
    lengths: Tensor

    @property
    def center_frames(self) -> Tensor:
        return (self.starts + self.lengths // 2).clamp(max=self.starts.shape[1] - 1)


def _build_runs(is_start: Tensor) -> FrameRuns:
    run_indices = is_start.long().cumsum(1) - 1
    lengths = torch.zeros_like(run_indices).scatter_add(1, run_indices, torch.ones_like(run_indices))
    return FrameRuns(run_indices, lengths.cumsum(1) - lengths, lengths)


def _list_frame_indices(values: Tensor) -> Tensor:
    return torch.arange(values.shape[1], device=values.device)


def _gather_rows(values: Tensor, indices: Tensor) -> Tensor:
    """Index axis 1 of `values` (B, S, ...) with `indices` (B, T)."""
    return values[torch.arange(values.shape[0], device=values.device)[:, None], indices]


def locate_samples(is_change: Tensor, frames_per_sample: int) -> FrameRuns:
    """Recover the embedding samples, which a batch repeats in each frame, from `is_change` (B, T).

    A static scene has equal consecutive samples, so a long run is split into runs of about `frames_per_sample`.
    """
    runs = _build_runs(is_change)
    offsets = _list_frame_indices(is_change) - runs.starts.gather(1, runs.run_indices)
    run_lengths = runs.lengths.gather(1, runs.run_indices)
    sample_counts = ((run_lengths + frames_per_sample // 2) // frames_per_sample).clamp(min=1)
    return _build_runs((offsets * sample_counts) % run_lengths < sample_counts)


def interpolate_samples(values: Tensor, samples: FrameRuns) -> Tensor:
    """Interpolate `values` (B, S, G, H, C) linearly between the centres of `samples`, to (B, T, G, H, C)."""
    own_indices = samples.run_indices
    centers = samples.starts.float() + (samples.lengths.float() - 1) / 2
    own_centers = centers.gather(1, own_indices)
    offsets = _list_frame_indices(own_indices).float() - own_centers
    neighbor_indices = (own_indices + offsets.sign().long()).clamp(min=0).minimum(own_indices[:, -1:])
    distances = (centers.gather(1, neighbor_indices) - own_centers).abs()
    weights = (offsets.abs() / distances.clamp(min=1))[..., None, None, None]
    own_values = _gather_rows(values, own_indices)
    return own_values + weights * (_gather_rows(values, neighbor_indices) - own_values)


def dilate_presence(is_present: Tensor, samples: FrameRuns) -> Tensor:
    """Return (B, T) whether `is_present` (B, T) is true in any frame of each frame's sample."""
    counts = torch.zeros_like(samples.lengths).scatter_add(1, samples.run_indices, is_present.long())
    return counts.gather(1, samples.run_indices) > 0


class FrameProbes(AppearanceProbes):
    """The probes of a segmenter.

    Attributes:
        class_mask: (H, C) the classes that each label track may predict.
        replaces_network: (H,) whether `standalone_votes` also apply to the frames without a person of a recording
            that has one elsewhere. They always apply to a recording without any person.
    """

    class_mask: Tensor
    replaces_network: Tensor

    def __init__(self, *, embedding_size: int, class_mask: Tensor) -> None:
        label_track_count, class_count = class_mask.shape
        super().__init__(embedding_size=embedding_size, label_track_count=label_track_count, class_count=class_count)
        self.register_buffer("class_mask", class_mask > 0, persistent=False)
        self.register_buffer("replaces_network", torch.zeros(label_track_count, dtype=torch.bool))

    def fuse_frames(self, probabilities: Tensor, scores: Tensor, samples: FrameRuns, is_present: Tensor) -> Tensor:
        """Fuse the network's `probabilities` (B, T, H, C) with the `scores` (B, S, G, H, C) of `samples`.

        `is_present` (B, T) marks the frames that the network can classify. Its `probabilities` are returned unchanged
        where no probe has a vote, and where no region is in view.
        """
        frame_scores = interpolate_samples(scores, samples)
        has_any_person = is_present.long().sum(1)[:, None, None] > 0
        is_out_of_view = frame_scores.abs().sum(2).sum(-1) == 0
        keeps_network = has_any_person & (is_out_of_view | ~self.replaces_network)
        uses_network = dilate_presence(is_present, samples)[..., None] | keeps_network
        votes = torch.where(uses_network[..., None], self.votes, self.standalone_votes)
        logits = (stack_voters(probabilities, self.log_prior, frame_scores) * votes[..., None]).sum(-2)
        fused = logits.masked_fill(~self.class_mask, -torch.inf).softmax(-1)
        is_network_only = uses_network & (is_out_of_view | ~has_probe_vote(self.votes))
        return torch.where(is_network_only[..., None], probabilities, fused)


class FrameFusion(nn.Module):
    """Fuses a network's probabilities with the per-frame fields of whole recordings, for the ONNX export.

    `constant_presence` replaces the presence of a person in `valid`, unless it is None.
    """

    def __init__(self, probes: FrameProbes, fps: float, *, constant_presence: bool | None) -> None:
        super().__init__()
        self.probes = probes
        self.frames_per_sample = count_frames_per_sample(fps)
        self.constant_presence = constant_presence

    def forward(
        self, probabilities: Tensor, valid: Tensor, appearance: Tensor, appearance_valid: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the fused probabilities (B, T, H, C), and (B, 1, 1) whether each recording has any input."""
        samples = locate_samples(find_distinct_samples(appearance, appearance_valid), self.frames_per_sample)
        embeddings = _gather_rows(appearance, samples.center_frames)
        sample_valid = _gather_rows(appearance_valid, samples.center_frames) & (samples.lengths > 0)[..., None]
        scores = self.probes.compute_scores(*compute_sample_descriptors(embeddings, sample_valid))
        is_present = valid.flatten(2).long().sum(2) > 0
        if self.constant_presence is not None:
            is_present = torch.full_like(is_present, self.constant_presence)
        input_counts = is_present.long().sum(1) + appearance_valid.flatten(1).long().sum(1)
        return self.probes.fuse_frames(probabilities, scores, samples, is_present), input_counts[:, None, None] > 0


class UniformSegmenter(nn.Module):
    """Substitutes for the network in the export of a model that uses appearance alone."""

    def __init__(self, label_track_count: int, class_count: int) -> None:
        super().__init__()
        self.output_shape = (label_track_count, class_count)

    def forward(self, clips: ClipBatch) -> Tensor:
        return clips.times.new_full((*clips.times.shape, *self.output_shape), 1 / self.output_shape[1])
