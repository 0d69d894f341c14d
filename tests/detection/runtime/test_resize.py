import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from hoi_pipeline.detection.runtime.execution import upload_images
from hoi_pipeline.detection.runtime.resize import resize_bilinear

SHAPES = st.tuples(st.integers(1, 90), st.integers(1, 90))


@given(SHAPES, SHAPES)
def test_resize_equals_pillow(shape, new_shape):
    images = list(np.random.default_rng(0).integers(0, 256, (2, *shape, 3), np.uint8))
    expected = [Image.fromarray(image) for image in images]
    for size in ((new_shape[1], shape[0]), new_shape[::-1]):
        expected = [image.resize(size, Image.Resampling.BILINEAR) for image in expected]
    actual = resize_bilinear(upload_images(images, torch.device("cpu")), *new_shape)
    np.testing.assert_array_equal(actual.permute(0, 2, 3, 1), np.stack(expected))
