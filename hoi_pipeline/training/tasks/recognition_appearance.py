"""Fits a recognizer's appearance probes, and fuses their scores with the network's probabilities."""

import copy
import math
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from hoi_pipeline.training.data.pack import Pack
from hoi_pipeline.training.models.appearance import AppearanceProbes, compute_clip_descriptors
from hoi_pipeline.training.tasks.appearance_fit import (
    assign_held_out_folds,
    choose_standalone_votes,
    choose_votes,
    fit_probes,
    optimize_votes,
)
from hoi_pipeline.training.tasks.base import Examples, Indices, Predictions

_MAX_PROBE_SAMPLES = 12_000
_SAMPLES_PER_CHUNK = 1024


@dataclass(frozen=True, slots=True)
class HeldOutLogits:
    """`logits` (N, voters, classes) for `sample_indices`, each from the ensemble member that holds the sample out."""

    sample_indices: Indices
    logits: Tensor


@dataclass(frozen=True, slots=True)
class Ablation:
    """A recognizer without one input. `network_votes` or `probes` is None if that part is removed entirely."""

    network_votes: Tensor | None
    probes: AppearanceProbes | None


def fit_object_votes(logits: Tensor, target: Tensor) -> Tensor:
    """Return weights for held-out `logits` (N, voters, classes) in which voter 0, the skeleton, has none."""
    is_object_voter = torch.arange(logits.shape[1]) > 0
    votes = optimize_votes(logits, target, is_object_voter, len(target))
    return votes if votes.any() else is_object_voter.float()


def _compute_descriptors(pack: Pack, sample_indices: Indices) -> tuple[Tensor, Tensor]:
    """Return the result of `compute_clip_descriptors` for samples of any lengths."""
    descriptors = []
    visibility = []
    for sample_index in sample_indices:
        samples = pack.get_appearance_samples(sample_index)
        embeddings = torch.from_numpy(samples.embeddings)[None]
        frame_counts = torch.from_numpy(samples.frame_counts[:, None] * samples.valid)[None]
        sample_descriptors, is_visible = compute_clip_descriptors(embeddings, frame_counts)
        descriptors.append(sample_descriptors)
        visibility.append(is_visible)
    return torch.cat(descriptors), torch.cat(visibility)


def fuse_predictions(
    probes: AppearanceProbes,
    pack: Pack,
    sample_indices: Indices,
    network_predictions: Predictions,
    is_network_input: NDArray[np.bool_],
) -> Predictions:
    """Return the fused class probabilities. Embeddings are read only for the samples on which appearance votes."""
    probabilities = np.array(network_predictions)
    fused_rows = np.flatnonzero(~is_network_input | bool(probes.votes[0, 1:].any()))
    for start in range(0, len(fused_rows), _SAMPLES_PER_CHUNK):
        rows = fused_rows[start : start + _SAMPLES_PER_CHUNK]
        scores = probes.compute_scores(*_compute_descriptors(pack, sample_indices[rows]))
        network_probabilities = torch.from_numpy(probabilities[rows, None])
        fused = probes.fuse(network_probabilities, scores, torch.from_numpy(is_network_input[rows]))
        probabilities[rows] = fused[:, 0].numpy()
    return list(probabilities)


def _subsample_classes(examples: Examples, train_indices: Indices) -> Indices:
    """Return at most about `_MAX_PROBE_SAMPLES` of `train_indices`, evenly spaced within each class."""
    if len(train_indices) <= _MAX_PROBE_SAMPLES:
        return train_indices
    labels = examples.labels[train_indices]
    stride = math.ceil(len(train_indices) / _MAX_PROBE_SAMPLES)
    return np.concatenate([train_indices[labels == label][::stride] for label in np.unique(labels)])


class ProbeFit:
    """Fits `probes` on construction, and keeps their held-out scores, from which votes are chosen."""

    def __init__(
        self, probes: AppearanceProbes, examples: Examples, train_indices: Indices, held_out: HeldOutLogits | None
    ) -> None:
        self._probes = probes
        self._held_out = held_out
        self._sample_indices = np.unique(_subsample_classes(examples, train_indices))
        if held_out:
            self._sample_indices = np.union1d(self._sample_indices, held_out.sample_indices)
        self._labels = torch.from_numpy(examples.labels[self._sample_indices])
        groups = examples.group_indices[self._sample_indices]
        # The segments of a single recording are the only independent units that it has.
        self._recordings = torch.from_numpy(groups if np.ptp(groups) else self._sample_indices)
        folds = torch.from_numpy(assign_held_out_folds(examples, self._sample_indices))
        descriptors, is_visible = _compute_descriptors(examples.pack, self._sample_indices)
        self._scores = fit_probes(probes, 0, descriptors, is_visible, self._labels, folds)

    def _find_held_out_rows(self) -> Tensor:
        assert self._held_out
        return torch.from_numpy(np.searchsorted(self._sample_indices, self._held_out.sample_indices))

    def choose_votes(self, network_votes: Tensor) -> Tensor:
        """Return the fusion weights for the network whose voters have the weights `network_votes`."""
        assert self._held_out
        rows = self._find_held_out_rows()
        probabilities = (network_votes @ self._held_out.logits).softmax(1)
        log_prior = self._probes.log_prior[0]
        return choose_votes(probabilities, log_prior, self._scores[rows], self._labels[rows], self._recordings[rows])

    def choose_standalone_votes(self, is_network_input: NDArray[np.bool_] | None = None) -> Tensor:
        """Return the weights for the samples that the network cannot classify.

        Those have no person, so the samples in `is_network_input`, a mask over all examples, contribute only their
        whole-frame scores.
        """
        scores = self._scores.clone()
        if is_network_input is not None:
            scores[torch.from_numpy(is_network_input[self._sample_indices]), 1:] = 0
        return choose_standalone_votes(self._probes.log_prior[0], scores, self._labels, self._recordings)

    def build_ablations(self, network_votes: Tensor, *, has_skeleton: bool) -> dict[str, Ablation]:
        """Return the recognizer without each of its inputs, with the remaining votes refitted."""
        assert self._held_out
        ablations = {"appearance": Ablation(network_votes, None)}
        voter_count = len(network_votes)
        if has_skeleton and voter_count > 1:
            object_votes = fit_object_votes(self._held_out.logits, self._labels[self._find_held_out_rows()])
            ablations["skeleton"] = self._refit_fusion(object_votes)
            ablations["objects"] = self._refit_fusion(torch.eye(voter_count)[0])
        else:
            probes = copy.deepcopy(self._probes)
            probes.standalone_votes[0] = self.choose_standalone_votes()
            ablations["skeleton" if has_skeleton else "objects"] = Ablation(None, probes)
        return ablations

    def _refit_fusion(self, network_votes: Tensor) -> Ablation:
        probes = copy.deepcopy(self._probes)
        probes.votes[0] = self.choose_votes(network_votes)
        return Ablation(network_votes, probes)
