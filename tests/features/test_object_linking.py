from unittest.mock import patch

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from hoi_pipeline.data.structures.boxes import Boxes
from hoi_pipeline.features import object_linking


@given(seed=st.integers(0, 1000), row_count=st.integers(1, 150), block_row_count=st.integers(1, 200))
def test_tracks_do_not_depend_on_the_block_size(seed, row_count, block_row_count):
    generator = np.random.default_rng(seed)
    corners = generator.uniform(0, 0.3, (row_count, 2))
    boxes = Boxes.of(
        ("a", "b"),
        frame=np.sort(generator.integers(0, 40, row_count)),
        box=np.hstack([corners, corners + 0.3]),
        score=generator.uniform(0.1, 1, row_count),
        category=generator.integers(0, 2, row_count),
        track=generator.integers(0, 8, row_count),
    )
    times = np.arange(40) / 10
    with patch.object(object_linking, "_BLOCK_ROW_COUNT", 0):  # one frame in each block
        expected = object_linking.link_boxes(boxes, times)
    with patch.object(object_linking, "_BLOCK_ROW_COUNT", block_row_count):
        assert object_linking.link_boxes(boxes, times).tolist() == expected.tolist()
