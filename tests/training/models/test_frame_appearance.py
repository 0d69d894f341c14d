import pytest
import torch

from hoi_pipeline.training.models.frame_appearance import FrameProbes, interpolate_samples, locate_samples


def locate_runs(run_lengths, frames_per_sample):
    is_change = torch.cat([torch.arange(length) == 0 for length in run_lengths])
    return locate_samples(is_change[None], frames_per_sample)


def test_only_long_runs_of_equal_embeddings_are_split():
    lengths = locate_runs([8, 15, 16, 45, 1], 15).lengths
    assert lengths[lengths > 0].tolist() == [8, 15, 16, 15, 15, 15, 1]


def test_scores_are_linear_between_sample_centers_and_constant_outside():
    values = torch.tensor([0.0, 3, 9]).view(1, 3, 1, 1, 1)
    frame_values = interpolate_samples(values, locate_runs([3, 3, 3], 3))
    assert frame_values.flatten().tolist() == pytest.approx([0, 0, 1, 2, 3, 5, 7, 9, 9])


@pytest.mark.parametrize(
    ("is_present", "replaces_network", "expected_labels"),
    [([1, 0, 0, 0], True, [0, 0, 1, 1]), ([1, 0, 0, 0], False, [0, 0, 0, 0]), ([0, 0, 0, 0], False, [1, 1, 1, 1])],
)
def test_standalone_votes_classify_samples_without_a_person(is_present, replaces_network, expected_labels):
    probes = FrameProbes(embedding_size=1, class_mask=torch.tensor([[1, 1, 0]]))
    probes.standalone_votes[0, 2] = 1
    probes.replaces_network[0] = replaces_network
    probabilities = torch.tensor([0.9, 0.1, 0]).expand(1, 4, 1, 3)
    scores = torch.tensor([0.0, 1, 5]).expand(1, 2, 3, 1, 3)
    fused = probes.fuse_frames(probabilities, scores, locate_runs([2, 2], 2), torch.tensor([is_present]).bool())
    assert fused.argmax(-1).flatten().tolist() == expected_labels
    assert not fused[..., 2].any()
