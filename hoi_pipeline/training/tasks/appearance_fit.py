"""Fits ridge classifiers and fusion weights on held-out subjects or groups.

Appearance also identifies rooms and clothes, so only its accuracy on unseen subjects may decide its weight.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from hoi_pipeline.training.models.appearance import VOTER_NAMES, AppearanceProbes, stack_voters
from hoi_pipeline.training.tasks.base import Examples, Indices

_PENALTIES = (0.03, 0.1, 0.3, 1.0, 3.0)
"""Relative to the mean squared norm of a standardized descriptor."""
_SCORE_SCALE = 5.0
"""Brings ridge scores, which approximate probabilities, to the range of logits."""
_MIN_STANDARD_ERRORS = 2.0
_LABEL_NOISE = 0.02
"""Bounds the loss of a sample, so that one wrong label does not decide."""
_VOTE_PENALTY = 0.5
_VOTE_STEP_COUNT = 150
_MAX_FOLD_COUNT = 5
_MIN_STANDALONE_FRAME_VOTE = 0.05
"""The whole frame is the only region that every sample has, so it always votes when the network cannot."""
_NETWORK_INDEX = VOTER_NAMES.index("network")
_FRAME_INDEX = VOTER_NAMES.index("frame")


@dataclass(frozen=True, slots=True)
class RidgeClassifier:
    """`weight` (F, C) and `bias` (C,) from all samples, and each sample's `held_out_scores` (N, C)."""

    weight: Tensor
    bias: Tensor
    held_out_scores: Tensor


def _solve_ridge(descriptors: Tensor, labels: Tensor, class_count: int, penalties: list[float]) -> list[Tensor]:
    """Return class-balanced solutions (F + 1, C), with the bias as the last row, for each of `penalties`."""
    sample_count, feature_count = descriptors.shape
    class_sizes = torch.bincount(labels, minlength=class_count)
    sample_weights = 1 / class_sizes[labels]
    sample_weights = (sample_weights / sample_weights.mean())[:, None]
    mean = (descriptors * sample_weights).mean(0)
    deviation = descriptors.std(0, correction=0).clamp(min=1e-4)
    inputs = (descriptors - mean) / deviation * sample_weights.sqrt()
    targets = torch.nn.functional.one_hot(labels, class_count) * sample_weights.sqrt() * _SCORE_SCALE
    is_dual = sample_count < feature_count
    gram = inputs @ inputs.T if is_dual else inputs.T @ inputs
    right_side = targets if is_dual else inputs.T @ targets
    solutions = []
    for penalty in penalties:
        factor = torch.linalg.cholesky(gram + penalty * feature_count * torch.eye(len(gram)))
        solution = torch.cholesky_solve(right_side, factor)
        weight = (inputs.T @ solution if is_dual else solution) / deviation[:, None]
        solutions.append(torch.cat([weight, -mean[None] @ weight]))
    return solutions


def fit_ridge_classifier(descriptors: Tensor, labels: Tensor, folds: Tensor, class_count: int) -> RidgeClassifier:
    """Choose the penalty by cross-validation over `folds` (N,), then fit on all of `descriptors` (N, F)."""
    scores = torch.zeros(len(_PENALTIES), len(labels), class_count)
    if len(labels.unique()) < 2:
        return RidgeClassifier(torch.zeros(descriptors.shape[1], class_count), torch.zeros(class_count), scores[0])
    for fold in folds.unique():
        is_held_out = folds == fold
        if is_held_out.all():
            continue
        solutions = _solve_ridge(descriptors[~is_held_out], labels[~is_held_out], class_count, list(_PENALTIES))
        for index, solution in enumerate(solutions):
            scores[index, is_held_out] = descriptors[is_held_out] @ solution[:-1] + solution[-1]
    # Each penalty is judged at its best temperature, since the fusion weights rescale the scores.
    losses = [
        min(float(compute_losses(scale * candidate, labels).mean()) for scale in (0.5, 1, 1.5, 2, 3, 5))
        for candidate in scores
    ]
    best_index = losses.index(min(losses))
    (solution,) = _solve_ridge(descriptors, labels, class_count, [_PENALTIES[best_index]])
    return RidgeClassifier(solution[:-1], solution[-1], scores[best_index])


def compute_losses(logits: Tensor, labels: Tensor) -> Tensor:
    """Return the bounded cross-entropy (N,) of `logits` (N, C)."""
    return -(logits.softmax(1).gather(1, labels[:, None])[:, 0] + _LABEL_NOISE).log()


def optimize_votes(logits: Tensor, labels: Tensor, is_enabled: Tensor, recording_count: int) -> Tensor:
    """Return non-negative weights (K,) for held-out `logits` (N, K, C), zero where not `is_enabled` (K,)."""
    votes = (0.5 * is_enabled).requires_grad_()
    optimizer = torch.optim.Adam([votes], lr=0.05)
    with torch.enable_grad():
        for _ in range(_VOTE_STEP_COUNT):
            optimizer.zero_grad()
            penalty = _VOTE_PENALTY * votes.square().sum() / recording_count
            (compute_losses(votes @ logits, labels).mean() + penalty).backward()
            optimizer.step()
            votes.detach().clamp_(min=0).mul_(is_enabled)
    return votes.detach()


def is_significant_gain(losses_before: Tensor, losses_after: Tensor, recordings: Tensor) -> bool:
    """Test the paired difference over `recordings` (N,), because the samples of one recording are correlated."""
    _, indices = recordings.unique(return_inverse=True)
    gains = torch.bincount(indices, losses_before - losses_after)
    return len(gains) > 1 and bool(gains.mean() > _MIN_STANDARD_ERRORS * gains.std() / len(gains) ** 0.5)


def assign_held_out_folds(examples: Examples, sample_indices: Indices) -> Indices:
    """Return a fold index for each of `sample_indices`, holding out whole subjects, else groups, else clips.

    The samples of a single clip are split into contiguous ranges.
    """
    for all_units in (examples.subject_indices, examples.group_indices, examples.clip_indices):
        _, first_indices, units = np.unique(all_units[sample_indices], return_index=True, return_inverse=True)
        if len(first_indices) > 1:
            # Ordering the units by class stratifies the folds.
            unit_ranks = np.argsort(np.argsort(examples.labels[sample_indices[first_indices]], kind="stable"))
            return unit_ranks[units] % _MAX_FOLD_COUNT
    return np.arange(len(sample_indices)) * _MAX_FOLD_COUNT // len(sample_indices)


def fit_probes(
    probes: AppearanceProbes, label_track: int, descriptors: Tensor, is_visible: Tensor, labels: Tensor, folds: Tensor
) -> Tensor:
    """Fill the classifiers and the prior of `label_track` from `descriptors` (N, G, F) and `is_visible` (N, G).

    Returns:
        Held-out scores (N, G, C), which are zero for a group that is out of view.
    """
    class_count = probes.log_prior.shape[1]
    class_sizes = torch.bincount(labels, minlength=class_count) + 0.5
    probes.log_prior[label_track] = (class_sizes / class_sizes.sum()).log()
    scores = torch.zeros(*is_visible.shape, class_count)
    for group, rows in enumerate(is_visible.T):
        classifier = fit_ridge_classifier(descriptors[rows, group], labels[rows], folds[rows], class_count)
        probes.weight[group, :, label_track] = classifier.weight
        probes.bias[group, label_track] = classifier.bias
        scores[rows, group] = classifier.held_out_scores
    return scores


def _stack_track_voters(probabilities: Tensor, log_prior: Tensor, scores: Tensor) -> Tensor:
    """Return logits (N, 2 + G, C) for one label track."""
    return stack_voters(probabilities[:, None], log_prior[None], scores[:, :, None])[:, 0]


def choose_votes(
    probabilities: Tensor, log_prior: Tensor, scores: Tensor, labels: Tensor, recordings: Tensor
) -> Tensor:
    """Return a row of `AppearanceProbes.votes` for held-out network `probabilities` (N, C) and `scores` (N, G, C).

    Only the network votes, unless appearance significantly improves on it at its best temperature and class prior.
    """
    voter_indices = torch.arange(len(VOTER_NAMES))
    network_votes = (voter_indices == _NETWORK_INDEX).float()
    recording_count = len(recordings.unique())
    if recording_count < 2:
        return network_votes
    logits = _stack_track_voters(probabilities, log_prior, scores)
    baseline_votes = optimize_votes(logits, labels, voter_indices < _FRAME_INDEX, recording_count)
    votes = optimize_votes(logits, labels, voter_indices >= 0, recording_count)
    baseline_losses = compute_losses(baseline_votes @ logits, labels)
    losses = compute_losses(votes @ logits, labels)
    is_useful = votes[_FRAME_INDEX:].any() and is_significant_gain(baseline_losses, losses, recordings)
    return votes if is_useful else network_votes


def choose_standalone_votes(log_prior: Tensor, scores: Tensor, labels: Tensor, recordings: Tensor) -> Tensor:
    """Return a row of `AppearanceProbes.standalone_votes` for held-out `scores` (N, G, C)."""
    logits = _stack_track_voters(torch.ones_like(scores[:, 0]), log_prior, scores)
    is_enabled = torch.arange(len(VOTER_NAMES)) != _NETWORK_INDEX
    votes = optimize_votes(logits, labels, is_enabled, len(recordings.unique()))
    votes[_FRAME_INDEX].clamp_(min=_MIN_STANDALONE_FRAME_VOTE)
    return votes
