import pytest
import torch
from torch.nn import functional

from hoi_pipeline.training.models.pgcn.decoder import pool_time, upsample_time


@pytest.mark.parametrize(("frame_count", "bin_count"), [(12, 3), (7, 6), (4, 6), (120, 1)])
def test_pooling_and_upsampling_match_torch(frame_count, bin_count):
    features = torch.randn(2, frame_count, 3)
    pooled = pool_time(features, bin_count)
    assert torch.allclose(pooled, functional.adaptive_avg_pool1d(features.mT, bin_count).mT, atol=1e-6)
    for mode in ("linear", "nearest"):
        expected = functional.interpolate(pooled.mT, frame_count, mode=mode).mT
        assert torch.allclose(upsample_time(pooled, frame_count, nearest=mode == "nearest"), expected, atol=1e-5)
