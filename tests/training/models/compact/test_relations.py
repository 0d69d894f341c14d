import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from hoi_pipeline.training.models.compact.body import SkeletonTopology
from hoi_pipeline.training.models.compact.relations import FEATURE_NAMES, Relations
from tests.support.networks import build_clip_batch

FRAME_COUNT = 12
SLOT_COUNT = 3
RELATIONS = Relations(SkeletonTopology([-1, 0, 0], 2, hands=(1, 2), head=0), temporal_offsets=(4,))


def build_scene(corners):
    """Return a clip with a static person, and boxes of size 0.1 whose top-left `corners` are (T, N, 2)."""
    pixels = torch.tensor([[50.0, 20], [30, 50], [70, 50]]).expand(1, FRAME_COUNT, 1, 3, 2)
    return build_clip_batch(pixels, torch.cat([corners, corners + 0.1], -1)[None])


def test_feature_names_match_their_channels():
    # The box is centred on the first hand, and its edge is 35 pixels from the second. The radius is 20 pixels.
    clips = build_scene(torch.tensor([0.25, 0.45]).expand(FRAME_COUNT, SLOT_COUNT, 2))
    features = dict(zip(RELATIONS.feature_names, RELATIONS(clips).features[:, 0, 0, 0].tolist(), strict=True))
    expected = {
        "first_hand_contact": 1,
        "second_hand_proximity": math.exp(-35 / 20 / 0.7),
        "second_hand_offset_x": -math.log1p(40 / 20 / 0.5),
        "head_offset_y": math.log1p(30 / 20 / 0.5),
        "log_width": math.log(10 / 20),
        "image_x": -0.4,
        "speed": 0,
        "hand_proximity@-4": 0,
        "hand_proximity@4": 1,
    }
    assert len(set(FEATURE_NAMES)) == 37
    assert {name: features[name] for name in expected} == pytest.approx(expected, abs=1e-5)


@given(st.integers(0, 1000))
def test_features_are_equivariant_to_slot_order(seed):
    torch.manual_seed(seed)
    clips = build_scene(torch.rand(FRAME_COUNT, SLOT_COUNT, 2))
    slot_order = torch.rand(FRAME_COUNT, SLOT_COUNT).argsort()
    index = (slice(None), torch.arange(FRAME_COUNT)[:, None], slot_order)
    shuffled_clips = clips._replace(boxes=clips.boxes[index], tracks=clips.tracks[index])
    expected = RELATIONS(clips).features[:, :, 0].mT[index]
    torch.testing.assert_close(RELATIONS(shuffled_clips).features[:, :, 0].mT, expected)


def test_future_motion_changes_only_features_of_moving_object():
    static_corners = torch.full((FRAME_COUNT, SLOT_COUNT, 2), 0.4)
    moving_corners = static_corners.clone()
    moving_corners[8:, 1, 1] -= 0.2
    differences = RELATIONS(build_scene(moving_corners)).features - RELATIONS(build_scene(static_corners)).features
    assert differences[:, :, 0].any(0).nonzero().tolist() == [[1, frame] for frame in range(4, FRAME_COUNT)]
