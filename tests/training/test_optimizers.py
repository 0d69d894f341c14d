import functools

import pytest
import torch

from hoi_pipeline.training.optimizers import OPTIMIZER_TYPES

REFERENCE_TYPES = {
    "adamw": torch.optim.AdamW,
    "adam": torch.optim.Adam,
    "sgd": functools.partial(torch.optim.SGD, momentum=0.9, nesterov=True),
}


@pytest.mark.parametrize("name", OPTIMIZER_TYPES)
@pytest.mark.parametrize("resume_step", [0, 2])
def test_updates_equal_those_of_torch_optim_from_its_state(name, resume_step):
    torch.manual_seed(0)
    expected, actual, unused = (torch.nn.Parameter(torch.ones(37)) for _ in range(3))
    reference = REFERENCE_TYPES[name]([unused, expected], lr=0.1, weight_decay=0.05, fused=True)
    for _ in range(resume_step):
        expected.grad = torch.randn(37)
        reference.step()
    actual.data.copy_(expected)
    optimizer = OPTIMIZER_TYPES[name]([unused, actual], 0.05)
    optimizer.load_state_dict(reference.state_dict())
    for _ in range(3):
        expected.grad = torch.randn(37)
        actual.grad = expected.grad.clone()
        reference.step()
        optimizer.apply_gradients(0.1)
    assert torch.equal(actual, expected)
    assert (unused == 1).all()
