from unittest import mock

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from hoi_pipeline.data import association


@settings(derandomize=True, max_examples=30, deadline=None)
@given(seed=st.integers(0, 1000), noise=st.sampled_from([0, 2, 60]), drop_rate=st.sampled_from([0, 0.02, 0.3]))
def test_successor_rows_do_not_change_the_tracks(seed, noise, drop_rate):
    generator = np.random.default_rng(seed)
    bodies = generator.uniform(0, 80, (3, 4, 2)) + generator.uniform(0, 200, (3, 1, 2))
    joints = (bodies + generator.normal(0, noise, (90, 3, 4, 2))).reshape(-1, 4, 2)
    rows = generator.permutation(np.flatnonzero(generator.random(len(joints)) >= drop_rate))
    arguments = (rows // 3, joints[rows], np.ones((len(rows), 4), bool), rows % 3 if seed % 2 else None)
    with mock.patch.object(association, "find_successor_rows", return_value=None):
        expected = association.link_bodies(*arguments)
    assert np.array_equal(association.link_bodies(*arguments), expected)
