import numpy as np
import pytest

from hoi_pipeline.training import localization

FRAME_COUNT = 30


def compute_confidence(*, score=0.9, side=0.08, distance=0.0, is_gated=True, is_noisy=True):
    """Returns the confidence of a static square whose left edge is `distance` from the hand."""
    corners = [0.3 + distance, 0.5 - side / 2, 0.3 + distance + side, 0.5 + side / 2]
    scene = localization.InteractionScene(
        boxes=np.tile(corners, (FRAME_COUNT, 1, 1)),
        hands=np.tile([0.3, 0.5], (FRAME_COUNT, 1, 1)),
        seen=np.ones((FRAME_COUNT, 1), bool),
        object_track_ids=np.zeros((FRAME_COUNT, 1), int),
        scores=np.full((FRAME_COUNT, 1), score),
        fps=30,
        arm_length=0.25,
        is_noisy=is_noisy,
    )
    activity = localization.score_active_objects(scene)
    return localization.compute_confidences(scene, activity, is_gated=is_gated).mean()


@pytest.mark.parametrize(
    ("options", "is_expected_active"),
    [
        pytest.param({}, True, id="hand-held"),
        pytest.param({"score": 0.7}, False, id="medium-score"),
        pytest.param({"score": 0.7, "is_noisy": False}, True, id="medium-score-of-a-clean-detector"),
        pytest.param({"side": 0.6, "score": 0.99}, False, id="detected-furniture"),
        pytest.param({"distance": 0.2}, False, id="out-of-reach"),
        pytest.param({"side": 0.6, "score": 1}, True, id="annotated-furniture"),
        pytest.param({"distance": 0.25, "score": 1}, False, id="annotated-out-of-reach"),
        pytest.param({"distance": 0.25, "is_gated": False}, True, id="release-0.2.0"),
    ],
)
def test_confidence_requires_a_plausible_object(options, is_expected_active):
    assert (compute_confidence(**options) > localization.MIN_CONFIDENCE) == is_expected_active
