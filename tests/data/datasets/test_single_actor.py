import numpy as np
import pytest

from hoi_pipeline.data.datasets.single_actor import select_actor
from tests import factories

ACTOR_JOINTS = factories.generate_body(7, 320, 240, 240)


@pytest.mark.parametrize("seed", range(5))
def test_actor_is_selected_among_bystanders_and_partial_duplicates(seed):
    generator = np.random.default_rng(seed)
    detections = []
    for frame in range(60):
        actor = ACTOR_JOINTS + generator.normal(0, 4, ACTOR_JOINTS.shape)
        if frame % 10 != 5:
            detections.append((frame, actor, np.full(7, 0.7), True))
            detections.append((frame, actor + generator.normal(0, 2, 2), 0.9 * (np.arange(7) < 2), False))
        detections.append((frame, factories.generate_body(7, 60, 100, 80), np.ones(7), False))
    shuffled = [detections[index] for index in generator.permutation(len(detections))]
    frames, joints, scores, is_actor = map(np.array, zip(*shuffled, strict=True))
    assert sorted(select_actor(frames, joints, scores).rows) == np.flatnonzero(is_actor).tolist()


def test_actor_is_kept_after_a_gap_and_a_displacement():
    frames = np.r_[:30, 200:220]
    joints = np.stack([ACTOR_JOINTS + 250 * (frame >= 200) for frame in frames])
    assert len(select_actor(frames, joints, np.ones((50, 7))).rows) == 50
