import itertools

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from hoi_pipeline.training.tasks.decoding import decode_viterbi


@given(st.integers(0, 1000))
def test_viterbi_returns_highest_scoring_path(seed):
    generator = np.random.default_rng(seed)
    probabilities = generator.dirichlet(np.ones(3), 5)
    transitions = -generator.exponential(size=(3, 3))
    paths = np.array(list(itertools.product(range(3), repeat=5)))
    path_scores = np.log(probabilities[np.arange(5), paths]).sum(1) + transitions[paths[:, :-1], paths[:, 1:]].sum(1)
    assert decode_viterbi(probabilities, transitions).tolist() == paths[path_scores.argmax()].tolist()
