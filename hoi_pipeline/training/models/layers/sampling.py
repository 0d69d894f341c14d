"""Samples a fixed number of frames from clips of any length."""

import torch
from torch import Tensor, nn


class FrameSampler(nn.Module):
    """Divides the frames that contain a person into equal segments, and samples one frame from each.

    The first such frame is prepended, as the origin on which skeletons are centred.

    Args:
        split_people: treats a frame with two people as two frames with one, as SGN does.
        crop: in training, the largest fraction cropped from a clip's ends. Its speed is varied by about as much.
    """

    def __init__(self, frame_count: int, *, split_people: bool = False, crop: float = 0) -> None:
        super().__init__()
        self.frame_count = frame_count
        self.split_people = split_people
        self.crop = crop

    def forward(self, presence_mask: Tensor, phase: float = 0.5) -> tuple[Tensor, Tensor]:
        """Return frame indices (B, 1 + K) and person indices (B, 1 + K, P or 1), given `presence_mask` (B, T, P).

        Outside training, each frame is taken at `phase` of its segment.
        """
        batch_size, _, person_count = presence_mask.shape
        cumulative_counts = (presence_mask.flatten(1) if self.split_people else presence_mask.any(2)).long().cumsum(1)
        rank = self.choose_ranks(cumulative_counts[:, -1:], phase)
        if torch.compiler.is_exporting():  # ONNX has no sorted search
            index = (cumulative_counts[:, None] <= rank[..., None]).long().sum(2)
        else:
            index = torch.searchsorted(cumulative_counts, rank, right=True)
        if self.split_people:
            return index // person_count, (index % person_count)[..., None]
        return index, torch.arange(person_count, device=presence_mask.device).expand(batch_size, rank.shape[1], -1)

    def choose_ranks(self, available_count: Tensor, phase: float) -> Tensor:
        """Return (B, 1 + K) indices into the `available_count` (B, 1) frames that have a person."""
        batch_size = available_count.shape[0]
        segment_indices = torch.arange(self.frame_count, device=available_count.device)
        if self.training:
            cropped_fraction = torch.rand(batch_size, 1) * self.crop
            start = torch.rand(batch_size, 1) * cropped_fraction
            position = (segment_indices + torch.rand(batch_size, self.frame_count)) / self.frame_count
            if self.crop:
                warp_exponent = (self.crop * (2 * torch.rand(batch_size, 1) - 1)).exp()
                position = position**warp_exponent
            position = start + (1 - cropped_fraction) * position
        else:
            position = ((segment_indices + phase) / self.frame_count).expand(batch_size, -1)
        return torch.minimum((nn.functional.pad(position, (1, 0)) * available_count).long(), available_count - 1)


class LoopingSampler(FrameSampler):
    """pyskl's uniform sampling: a clip shorter than `frame_count` is looped from a random start, not stretched.

    The 1 + `frame_count` indices are followed by those of `object_sampler`, as the object networks need temporal order.
    """

    def __init__(self, frame_count: int, object_sampler: FrameSampler) -> None:
        super().__init__(frame_count)
        self.object_sampler = object_sampler

    def choose_ranks(self, available_count: Tensor, phase: float) -> Tensor:
        segment_indices = torch.arange(self.frame_count + 1, device=available_count.device)
        bounds = segment_indices * available_count // self.frame_count
        segment_lengths = bounds[:, 1:] - bounds[:, :-1]
        offsets = torch.full_like(segment_lengths, phase, dtype=torch.float32)
        if self.training:
            offsets = torch.rand_like(offsets)
        segmented = bounds[:, :-1] + (offsets * segment_lengths).long()
        looped = ((offsets[:, :1] * available_count).long() + segment_indices[:-1]) % available_count.clamp(min=1)
        ranks = nn.functional.pad(torch.where(available_count < self.frame_count, looped, segmented), (1, 0))
        return torch.cat(
            [torch.minimum(ranks, available_count - 1), self.object_sampler.choose_ranks(available_count, phase)], 1
        )
