import torch

from hoi_pipeline.training.models.compact.voting import fit_votes


def test_only_informative_object_logits_get_weight():
    torch.manual_seed(0)
    target = torch.arange(200) % 4
    one_hots = torch.eye(4)[target]
    informative_logits = torch.randn(200, 4) + 2 * one_hots
    random_logits = torch.randn(200, 4)
    skeleton_logits = torch.randn(200, 4) + one_hots
    assert fit_votes(torch.stack([skeleton_logits, random_logits], 1), target).tolist() == [1, 0]
    assert fit_votes(torch.stack([skeleton_logits, informative_logits], 1), target)[1] > 1


def test_single_held_out_clip_gives_equal_weights():
    assert fit_votes(torch.zeros(1, 3, 4), torch.tensor([0])).tolist() == [1, 1, 1]
