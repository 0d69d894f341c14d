"""The frames and people for which a pose model runs, and the interpolation of the other frames."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hoi_pipeline.configs.layout import load_packaged_layout
from hoi_pipeline.data.io.video import Frame
from hoi_pipeline.data.structures.boxes import Boxes
from hoi_pipeline.detection.pose.blazepose import BlazePose
from hoi_pipeline.detection.pose.blazepose_model import BlazePoseModel, Landmarks
from hoi_pipeline.detection.pose.estimator import EstimatedPoses, StatelessPoseEstimator

BOX = [0, 0, 32, 64]


class FrameIndexEstimator(StatelessPoseEstimator):
    """Every joint's x is the frame index."""

    layout = load_packaged_layout("coco-17")

    def __init__(self):
        self.sampled_frames = []

    def estimate_joints(self, frames):
        indices = [frame.index for frame, boxes in frames for _ in boxes.box]
        self.sampled_frames += indices
        return [np.tile([index, 1, 1], (17, 1)) for index in indices]


class MockNetwork(BlazePoseModel):
    """Finds a body if the first pixel, which `make_frames` sets to the frame index, is in `body_frames`."""

    def __init__(self, body_frames):
        self.body_frames = body_frames
        self.called_frames = []

    def run_network(self, image, crop):
        index = int(image[0, 0, 0])
        self.called_frames.append(index)
        positions = np.tile(crop.center + index / 100, (39, 1))
        return Landmarks(positions, np.ones(39), np.ones(39), float(index in self.body_frames))


def make_blazepose(body_frames):
    estimator = BlazePose.__new__(BlazePose)
    estimator.model = MockNetwork(body_frames)
    return estimator


def make_frames(frame_count, fps=30, motion_start=0):
    """Return noisy frames in which a region of 8 x 8 pixels changes from frame `motion_start`."""
    images = np.random.default_rng(0).integers(95, 105, (frame_count, 64, 160, 3), np.uint8)
    images[:, 0, 0, 0] = np.arange(frame_count)
    images[motion_start:, 20:28, 8:16] = (np.arange(frame_count - motion_start) * 41 % 256)[:, None, None, None]
    return [Frame(index, index / fps, lambda image=image: image, None) for index, image in enumerate(images)]


def make_boxes(frame_indices, box=BOX, track=0):
    return Boxes.of(("person",), box=[box] * len(frame_indices), frame=list(frame_indices), track=track)


def estimate_video(estimator, frames, boxes, interval=1, merges_chunks=False):
    chunks = []
    for interval_frames in itertools.batched(frames, interval):
        chunks.append(estimator.estimate_poses(interval_frames, boxes, chunks))
        if merges_chunks:
            chunks = [EstimatedPoses.concatenate(chunks)]
    return EstimatedPoses.concatenate(chunks)


@pytest.mark.parametrize("interval", [1, 7])
@pytest.mark.parametrize(("fps", "expected_step"), [(10, 1), (25, 2), (30, 2), (60, 4)])
def test_moving_person_is_sampled_at_a_limited_rate_and_interpolated(interval, fps, expected_step):
    estimator = FrameIndexEstimator()
    poses = estimate_video(estimator, make_frames(21, fps), make_boxes(range(21)), interval)
    assert estimator.sampled_frames == list(range(0, 21, expected_step))
    assert poses.frame[poses.is_sampled].tolist() == estimator.sampled_frames
    np.testing.assert_allclose(poses.points[:, 0, 0], np.arange(21))


def test_static_person_is_sampled_rarely_until_motion_starts():
    estimator = FrameIndexEstimator()
    estimate_video(estimator, make_frames(26, motion_start=21), make_boxes(range(26)))
    assert estimator.sampled_frames == [0, 9, 18, 21, 23, 25]


def test_interpolation_does_not_cross_gaps_or_tracks():
    boxes = Boxes.concatenate([make_boxes([0, 1, 6, 7]), make_boxes([8, 9], track=1)])
    poses = estimate_video(FrameIndexEstimator(), make_frames(10), boxes)
    assert poses.points[:, 0, 0].tolist() == [0, 0, 6, 6, 8, 8]


def test_comparable_people_are_kept_and_minor_ones_are_skipped():
    corners = [BOX, [40, 0, 70, 60], [80, 24, 100, 64], [120, 0, 130, 24]]
    boxes = Boxes.concatenate([make_boxes(range(3), box, track) for track, box in enumerate(corners)])
    poses = estimate_video(FrameIndexEstimator(), make_frames(3), boxes)
    assert poses.track.tolist() == [0, 1, 2] * 3


@pytest.mark.parametrize("interval", [1, 5])
def test_relative_size_threshold_has_hysteresis(interval):
    heights = [28, 36, 28, 20, 28]
    second_person = [make_boxes([index], [40, 0, 56, height], 1) for index, height in enumerate(heights)]
    boxes = Boxes.concatenate([make_boxes(range(5)), *second_person])
    poses = estimate_video(FrameIndexEstimator(), make_frames(5), boxes, interval)
    assert poses.frame[poses.track == 1].tolist() == [1, 2]


def test_failed_searches_back_off_and_recover():
    estimator = make_blazepose(body_frames=range(20, 27))
    poses = estimate_video(estimator, make_frames(27, fps=15), make_boxes(range(27)))
    assert sorted(set(estimator.model.called_frames)) == [*range(9), 16, 24, 25, 26]
    assert estimator.model.called_frames.count(25) == 1
    assert poses.frame[poses.presence > 0.5].tolist() == [24, 25, 26]


def test_backoff_is_immediate_for_all_but_the_largest_person():
    estimator = make_blazepose(body_frames=())
    boxes = Boxes.concatenate([make_boxes(range(9)), make_boxes(range(9), [4, 14, 26, 56], 1)])
    estimate_video(estimator, make_frames(9, fps=15), boxes)
    assert np.bincount(estimator.model.called_frames).tolist() == [8, 8, 8, 4, 8, 4, 4, 4, 8]


@settings(max_examples=20, deadline=None, derandomize=True)
@given(
    body_frames=st.sets(st.integers(0, 23), min_size=8),
    missing_frames=st.sets(st.integers(0, 23), max_size=4),
    motion_start=st.integers(0, 23),
    interval=st.integers(1, 9),
)
def test_poses_are_independent_of_intervals_and_resumption(body_frames, missing_frames, motion_start, interval):
    frames = make_frames(24, motion_start=motion_start)
    second_person = make_boxes(range(3, 24), [40, 0, 70, 60], 1)
    boxes = Boxes.concatenate([make_boxes(sorted(set(range(24)) - missing_frames)), second_person])
    for estimator in (make_blazepose(body_frames), FrameIndexEstimator()):
        expected = estimate_video(estimator, frames, boxes, len(frames))
        resumed = estimate_video(estimator, frames, boxes, interval, merges_chunks=True)
        np.testing.assert_equal(resumed.get_columns(), expected.get_columns())
