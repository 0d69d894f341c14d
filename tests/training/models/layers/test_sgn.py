import torch
from torch import nn

from hoi_pipeline.training.models.layers.sgn import SGN
from tests.support.networks import count_parameters
from tests.support.reference_sgn import compute_reference_logits


def test_parameter_count_matches_published_model():
    assert count_parameters(SGN(joints=25, channels=3, frames=20, classes=60)) == 691_048


def test_logits_match_reference_implementation():
    torch.manual_seed(0)
    model = SGN(joints=5, channels=3, frames=6, classes=4, width=8).eval()
    for layer in model.graph:
        nn.init.normal_(layer.neighbours.weight, std=0.3)
    skeletons = torch.randn(3, 6, 5, 3)
    assert torch.allclose(model(skeletons), compute_reference_logits(model, skeletons), atol=1e-4)


def test_equation_4_sums_position_and_velocity_embeddings():
    model = SGN(joints=1, channels=1, frames=3, classes=2, width=8)
    model.position = nn.Identity()
    model.velocity = nn.Identity()
    assert model.embed_dynamics(torch.tensor([1.0, 3, 4]).view(1, 3, 1, 1)).flatten().tolist() == [1, 3 + 2, 4 + 1]


def test_equation_5_is_softmax_of_dot_products():
    model = SGN(joints=2, channels=1, frames=3, classes=2, width=1)
    model.theta.weight.data = torch.eye(4, 2)
    model.theta.bias.data = torch.tensor([1.0, 0, 0, 0])
    model.phi.weight.data = 2 * torch.eye(4, 2)
    model.phi.bias.data = torch.ones(4)
    # theta gives (2, 0) and (1, 1); phi gives (3, 1) and (1, 3).
    expected = torch.tensor([[6.0, 2], [4, 4]]).softmax(-1)
    assert torch.allclose(model.compute_affinity(torch.eye(2)).softmax(-1), expected)
