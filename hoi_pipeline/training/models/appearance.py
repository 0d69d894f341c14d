"""Linear classifiers on frozen image embeddings, and their fusion with a network's class probabilities."""

import torch
from torch import Tensor, nn

REGION_GROUPS = {"frame": slice(0, 1), "person": slice(1, 2), "hands": slice(2, 4)}
"""Each group of regions has its own classifier. The hands share one, so it does not depend on handedness."""
VOTER_NAMES = ("network", "prior", *REGION_GROUPS)
_CONTEXT_RADII = (0, 3)
"""In embedding samples."""
_MIN_PROBABILITY = 1e-6


def _compute_mean(values: Tensor, weights: Tensor, dim: int) -> Tensor:
    return (values * weights).sum(dim) / weights.sum(dim).clamp(min=1e-6)


def find_distinct_samples(embeddings: Tensor, valid: Tensor) -> Tensor:
    """Return (B, S) whether each row of `embeddings` (B, S, R, D) differs from the preceding one."""
    rows = torch.cat([embeddings.flatten(2).float(), valid.float()], -1)
    # The padding is a value that `valid` never has, so the first row is distinct.
    preceding_rows = nn.functional.pad(rows, (0, 0, 1, 0), value=-1)[:, :-1]
    return (rows != preceding_rows).any(-1)


def compute_clip_descriptors(embeddings: Tensor, frame_counts: Tensor) -> tuple[Tensor, Tensor]:
    """Pool `embeddings` (B, S, R, D) over time into each group's mean and standard deviation.

    `frame_counts` (B, S, R) weights each sample by its number of frames, and is 0 where a region is out of view.
    For per-frame embeddings it is the validity mask.

    Returns:
        Descriptors (B, G, 2 * D), and (B, G) whether the group is in view in any sample.
    """
    descriptors = []
    visibility = []
    for regions in REGION_GROUPS.values():
        values = embeddings[:, :, regions].flatten(1, 2).float()
        weights = frame_counts[:, :, regions].flatten(1, 2)[..., None].float()
        mean = _compute_mean(values, weights, 1)
        deviation = _compute_mean((values - mean[:, None]).square(), weights, 1).sqrt()
        descriptors.append(torch.cat([mean, deviation], -1))
        visibility.append(weights.sum((1, 2)) > 0)
    return torch.stack(descriptors, 1), torch.stack(visibility, 1)


def compute_sample_descriptors(embeddings: Tensor, valid: Tensor) -> tuple[Tensor, Tensor]:
    """Describe each sample of `embeddings` (B, S, R, D) by its moving averages at two time scales.

    Returns:
        Descriptors (B, S, G, 2 * D), and (B, S, G) whether the group is in view in the sample.
    """
    descriptors = []
    visibility = []
    for regions in REGION_GROUPS.values():
        region_weights = valid[:, :, regions, None].float()
        sums = (embeddings[:, :, regions].float() * region_weights).sum(2).mT
        counts = region_weights.sum(2).mT
        averages = [
            _smooth_over_time(sums, radius) / _smooth_over_time(counts, radius).clamp(min=1e-6)
            for radius in _CONTEXT_RADII
        ]
        descriptors.append(torch.cat(averages, 1).mT)
        visibility.append(counts[:, 0] > 0)
    return torch.stack(descriptors, 2), torch.stack(visibility, 2)


def _smooth_over_time(values: Tensor, radius: int) -> Tensor:
    """Average (B, C, S) over a window of `2 * radius + 1` samples, with zero padding."""
    return nn.functional.avg_pool1d(values, 2 * radius + 1, 1, radius)


class AppearanceProbes(nn.Module):
    """One linear classifier for each region group, and the weights that fuse them with a network.

    Nothing here is trained by gradient descent: `training.tasks.appearance_fit` fills the buffers.

    Attributes:
        weight, bias: (G, F, H, C) and (G, H, C), for H label tracks and C classes.
        log_prior: (H, C) the training frequencies of the classes.
        votes: (H, 2 + G) the weights of the network's log-probabilities, of `log_prior` and of each group.
        standalone_votes: the same for samples that the network cannot classify; the first column is zero.
    """

    weight: Tensor
    bias: Tensor
    log_prior: Tensor
    votes: Tensor
    standalone_votes: Tensor

    def __init__(self, *, embedding_size: int, label_track_count: int, class_count: int) -> None:
        super().__init__()
        group_count = len(REGION_GROUPS)
        self.register_buffer("weight", torch.zeros(group_count, 2 * embedding_size, label_track_count, class_count))
        self.register_buffer("bias", torch.zeros(group_count, label_track_count, class_count))
        self.register_buffer("log_prior", torch.zeros(label_track_count, class_count))
        self.register_buffer("votes", torch.eye(2 + group_count)[0].repeat(label_track_count, 1))
        self.register_buffer("standalone_votes", torch.zeros(label_track_count, 2 + group_count))

    def compute_scores(self, descriptors: Tensor, is_visible: Tensor) -> Tensor:
        """Map `descriptors` (..., G, F) to scores (..., G, H, C), which are zero for a group that is out of view."""
        scores = (descriptors[..., None, :] @ self.weight.flatten(2))[..., 0, :].unflatten(-1, self.bias.shape[1:])
        return (scores + self.bias) * is_visible[..., None, None]

    def fuse(self, probabilities: Tensor, scores: Tensor, has_person: Tensor) -> Tensor:
        """Combine the network's `probabilities` (..., H, C) with `scores`. `has_person` has the leading axes.

        `probabilities` may omit trailing classes. They are returned unchanged where only the network has a vote.
        """
        class_count = probabilities.shape[-1]
        votes = torch.where(has_person[..., None, None], self.votes, self.standalone_votes)
        logits = stack_voters(probabilities, self.log_prior[:, :class_count], scores[..., :class_count])
        fused = (logits * votes[..., None]).sum(-2).softmax(-1)
        is_network_only = has_person[..., None, None] & (votes[..., 1:].sum(-1, keepdim=True) == 0)
        return torch.where(is_network_only, probabilities, fused)


def stack_voters(probabilities: Tensor, log_prior: Tensor, scores: Tensor) -> Tensor:
    """Return logits (..., H, 2 + G, C) in the order of `AppearanceProbes.votes`."""
    network = probabilities.clamp(min=_MIN_PROBABILITY).log()[..., None, :]
    return torch.cat([network, log_prior[:, None].expand_as(network), scores.transpose(-3, -2)], -2)
