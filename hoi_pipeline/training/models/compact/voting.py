"""Fits the late-fusion weights of the skeleton network and the object networks."""

import torch
from torch import Tensor

_WEIGHT_GRID = (0.0, 0.2, 0.4, 0.7, 1.0, 1.4, 2.0)
_MIN_STANDARD_ERRORS = 2.0
_PROBABILITY_EPSILON = 0.02
"""Bounds the loss of a clip, so that one mislabelled clip does not determine the weights."""


def fit_votes(logits: Tensor, target: Tensor) -> Tensor:
    """Return the weights of `logits` (B, voters, classes) that minimise the held-out loss. Voter 0 is the skeleton.

    The object networks get zero weight unless they lower the loss significantly, so uninformative detections
    do not change the predictions. With fewer than two held-out clips, every weight is 1.
    """
    voter_count = logits.shape[1]
    if voter_count == 1 or len(target) < 2:
        return torch.ones(voter_count)
    candidates = torch.cartesian_prod(*[torch.tensor(_WEIGHT_GRID)] * voter_count)[1:]
    likelihoods = torch.stack([(votes @ logits).softmax(1).gather(1, target[:, None])[:, 0] for votes in candidates])
    losses = -(likelihoods + _PROBABILITY_EPSILON).log()
    mean_losses = losses.mean(1)
    best_index = mean_losses.argmin()
    baseline_index = mean_losses.masked_fill(candidates[:, 1:].any(1), torch.inf).argmin()
    gains = losses[baseline_index] - losses[best_index]
    is_significant = gains.mean() > _MIN_STANDARD_ERRORS * gains.std() / len(gains) ** 0.5
    return candidates[best_index] if is_significant else torch.eye(voter_count)[0]
