import pytest
import torch

from hoi_pipeline.training.models.compact.body import BodyFrame, RandomMirror, SkeletonTopology
from tests.support.networks import build_clip_batch


def build_topology(dims=3, up="y"):
    return SkeletonTopology([-1, 0, 0], dims, up, pairs=[(1, 2)])


def generate_clips(batch_size=2):
    torch.manual_seed(0)
    return build_clip_batch(torch.rand(batch_size, 6, 1, 3, 3), torch.rand(batch_size, 6, 1, 4))


def test_reflection_swaps_paired_joints_and_flips_pixels_and_boxes():
    joints = torch.tensor([[40.0, 10], [0, 0], [70, 50]]).view(1, 1, 1, 3, 2)
    clips = build_clip_batch(joints, torch.tensor([0.125, 0.25, 0.5, 0.75]).view(1, 1, 1, 4))
    clips.valid[..., 1] = False
    mirrored = RandomMirror(build_topology(2, "-y")).reflect(clips)
    assert mirrored.joints[0, 0, 0].tolist() == [[-40, 10], [-70, 50], [0, 0]]
    assert mirrored.pixels[0, 0, 0].tolist() == [[60, 10], [30, 50], [0, 0]]
    assert mirrored.valid.flatten().tolist() == [True, True, False]
    assert mirrored.boxes.flatten().tolist() == [0.5, 0.25, 0.875, 0.75]


@pytest.mark.parametrize(("up", "expected"), [("y", [-1, 1, 1]), ("z", [-1, 1, 1]), ("-x", [1, -1, 1])])
def test_reflection_preserves_vertical_axis(up, expected):
    mirrored = RandomMirror(build_topology(up=up)).reflect(build_clip_batch(torch.ones(1, 1, 1, 3, 3)))
    assert mirrored.joints[0, 0, 0, 0].tolist() == expected


def test_mirror_flips_half_of_clips_consistently_and_only_in_training():
    clips = generate_clips(200)
    mirror = RandomMirror(build_topology())
    augmented = mirror(clips)
    is_flipped = (augmented.joints != clips.joints).flatten(1).any(1)
    assert 70 < is_flipped.sum() < 130
    for actual, original, mirrored in zip(augmented, clips, mirror.reflect(clips), strict=True):
        assert torch.equal(actual[is_flipped], mirrored[is_flipped])
        assert torch.equal(actual[~is_flipped], original[~is_flipped])
    assert mirror.eval()(clips) is clips


@pytest.mark.parametrize("window_size", [None, 3])
def test_body_frame_is_invariant_to_translation_and_units(window_size):
    clips = generate_clips()
    body_frame = BodyFrame(build_topology(), window_size=window_size).eval()
    transformed = clips._replace(joints=1000 * clips.joints + torch.tensor([500, -200, 900]))
    torch.testing.assert_close(body_frame(transformed), body_frame(clips), atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("up", "direction"), [("y", [0, 1, 0]), ("-y", [0, -1, 0]), ("z", [0, 0, 1]), ("x", [1, 0, 0])]
)
def test_body_frame_has_y_up_unit_radius_and_origin_at_first_position(up, direction):
    heights = torch.tensor([[3.0, 7], [4, 8]])
    clips = build_clip_batch(heights.view(1, 2, 1, 2, 1) * torch.tensor(direction))
    positions, velocities = BodyFrame(SkeletonTopology([-1, 0], 3, up)).eval()(clips)
    assert positions[0, :, 0].tolist() == [[[0, -1, 0], [0, 1, 0]], [[0, -0.5, 0], [0, 1.5, 0]]]
    assert velocities[0, :, 0, 0].tolist() == [[0, 0, 0], [0, 0.5, 0]]


def test_augmentation_keeps_missing_joint_and_adjacent_velocity_zero():
    clips = generate_clips()
    clips.valid[:, 2, 0, 1] = False
    body_frame = BodyFrame(build_topology(), rotation=0.5)
    positions, velocities = body_frame(clips)
    assert not positions[:, 2, 0, 1].any()
    assert not velocities[:, 2:4, 0, 1].any()
    assert not torch.allclose(positions, body_frame.eval()(clips)[0], atol=0.01)
