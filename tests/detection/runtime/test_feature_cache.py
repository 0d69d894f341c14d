import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from hoi_pipeline.detection.runtime.feature_cache import FeatureCache

HEIGHT = 350
WIDTH = 650


class PoolingBackbone:
    """Each feature is the mean of a window that extends one stride beyond its cell's corner."""

    def __init__(self, stride):
        self.stride = stride
        self.pixel_count = 0

    def __call__(self, pixels):
        self.pixel_count += pixels[0, 0].numel()
        return torch.nn.functional.avg_pool2d(pixels.float(), 2 * self.stride + 1, self.stride, self.stride)


def create_background(seed=0):
    return torch.randint(100, (1, 3, HEIGHT, WIDTH), dtype=torch.uint8, generator=torch.Generator().manual_seed(seed))


def draw_square(top, left, side=32):
    pixels = create_background()
    pixels[..., top : top + side, left : left + side] = 255
    return pixels


@given(
    stride=st.sampled_from([16, 32]),
    corners=st.lists(st.tuples(st.integers(0, HEIGHT - 32), st.integers(0, WIDTH - 32)), min_size=2, max_size=4),
)
def test_features_equal_those_of_the_whole_image(stride, corners):
    backbone = PoolingBackbone(stride)
    cache = FeatureCache(backbone, stride)
    for top, left in corners:
        # A shift of a few pixels is below the threshold by design.
        pixels = draw_square(top // 16 * 16, left // 16 * 16)
        torch.testing.assert_close(cache.compute_features(pixels), backbone(pixels))


@pytest.mark.parametrize(
    ("pixels", "expected_range"),
    [
        (create_background() + 5, (0, 0)),
        (draw_square(0, 0, side=12), (0.01, 0.3)),
        (create_background() + 100, (1, 1)),
        (create_background()[..., : WIDTH // 2], (0.5, 0.5)),
    ],
    ids=["noise", "small object", "other scene", "other size"],
)
def test_only_changed_regions_are_recomputed(pixels, expected_range):
    backbone = PoolingBackbone(32)
    cache = FeatureCache(backbone, 32)
    cache.compute_features(create_background())
    backbone.pixel_count = 0
    cache.compute_features(pixels)
    assert expected_range[0] <= backbone.pixel_count / (HEIGHT * WIDTH) <= expected_range[1]


def test_gradual_change_accumulates_until_recomputed():
    backbone = PoolingBackbone(32)
    cache = FeatureCache(backbone, 32)
    for brightness in range(0, 150, 5):
        pixels = create_background() + brightness
        assert (cache.compute_features(pixels) - backbone(pixels)).abs().max() < 9
