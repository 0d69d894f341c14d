import math

import pytest
import torch

from hoi_pipeline.training.models.layers.common import compute_smoothed_cross_entropy


def test_label_smoothing_excludes_true_class():
    logits = torch.tensor([[0.5, 0.25, 0.25]]).log()
    loss = compute_smoothed_cross_entropy(logits, torch.tensor([0]), 0.1)
    assert loss.item() == pytest.approx(0.9 * math.log(2) + 0.1 * math.log(4))
