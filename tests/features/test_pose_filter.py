"""Track selection and temporal filtering of estimated poses."""

from dataclasses import replace

import numpy as np
import pytest

from hoi_pipeline.configs.layout import load_packaged_layout
from hoi_pipeline.data.dataset import Clip
from hoi_pipeline.data.datasets.directory import DirectoryDataset
from hoi_pipeline.data.io.video import Timeline
from hoi_pipeline.data.structures.boxes import Boxes
from hoi_pipeline.detection.pose.estimator import EstimatedPoses
from hoi_pipeline.detection.storage import Detections, read_detections, write_detections
from hoi_pipeline.features.inputs import read_inputs
from hoi_pipeline.features.pose_filter import build_filtered_skeleton

LAYOUT = load_packaged_layout("blazepose-33")
JOINTS = np.random.default_rng(0).uniform(100, 200, (33, 2))
FRAME_COUNT = 60


def make_track(frames, track_id=0, offset=0, confidence=0.9, presence=1):
    pose = np.column_stack([JOINTS + offset, np.full(33, confidence)])
    return EstimatedPoses(
        frame=np.array(frames, np.int32),
        track=np.full(len(frames), track_id, np.int32),
        points=np.tile(pose, (len(frames), 1, 1)).astype(np.float32),
        layout=LAYOUT,
        presence=np.full(len(frames), presence, np.float32),
        visibility=np.ones((len(frames), 33), np.float32),
    )


def make_detections(*tracks):
    poses = EstimatedPoses.concatenate(tracks)
    boxes = Boxes.of(box=np.tile([100, 100, 200, 200], (len(poses.frame), 1)))
    boxes = replace(boxes, frame=poses.frame, track=poses.track, score=np.ones(len(poses.frame), np.float32))
    return Detections(boxes, Timeline(np.arange(FRAME_COUNT) / 30, (640, 480)), np.ones(FRAME_COUNT, bool), poses)


def filter_tracks(*tracks):
    return build_filtered_skeleton(make_detections(*tracks), "clip")


@pytest.mark.parametrize(
    "track",
    [make_track([]), make_track(range(3)), make_track(range(60), presence=0.4), make_track(range(20), confidence=0.4)],
)
def test_false_track_is_removed(track):
    assert not filter_tracks(track).valid.any()


def test_read_inputs_filters_estimated_poses(tmp_path):
    false_track = make_track(range(60), track_id=1, offset=200, presence=0.4)
    detections = make_detections(make_track(range(60)), false_track)
    skeleton = read_inputs(DirectoryDataset("own", tmp_path), Clip(id="clip"), "none", detections).skeleton
    np.testing.assert_allclose(skeleton.joints, np.tile(JOINTS, (FRAME_COUNT, 1, 1, 1)), rtol=1e-5)


def test_low_score_track_is_kept_only_without_a_better_one():
    low_score_track = make_track(range(60), confidence=0.35)
    assert filter_tracks(low_score_track).valid.all()
    skeleton = filter_tracks(low_score_track, make_track(range(60), track_id=1, offset=200))
    assert skeleton.valid.shape[1] == 1
    np.testing.assert_allclose(skeleton.joints[0, 0], JOINTS + 200, atol=0.01)


@pytest.mark.parametrize(("offset", "expected_count"), [(2, 1), (200, 2)])
def test_duplicate_is_removed(offset, expected_count):
    skeleton = filter_tracks(make_track(range(60)), make_track(range(60), track_id=1, offset=offset))
    assert skeleton.valid.shape[1] == expected_count


def test_only_short_gaps_are_interpolated():
    skeleton = filter_tracks(make_track([*range(10), *range(15, 30), *range(50, 60)]))
    assert np.flatnonzero(~skeleton.valid.all((1, 2))).tolist() == list(range(30, 50))
    np.testing.assert_allclose(skeleton.pixels[12, 0], JOINTS, atol=0.01)
    assert skeleton.scores[12].max() == pytest.approx(0.1)


def test_swap_outlier_and_jitter_are_corrected():
    track = make_track(range(60))
    track.points[..., :2] += np.random.default_rng(1).normal(0, 1, (60, 33, 2))
    track.points[20, 23:] = track.points[20, np.arange(23, 33).reshape(-1, 2)[:, ::-1].ravel()]
    track.points[40, 15] = (400, 400, 0.5)
    errors = filter_tracks(track).joints[:, 0] - JOINTS
    assert np.abs(errors).max() < 4
    assert errors.std() < 0.6


def test_poses_without_presence_are_unchanged():
    track = replace(make_track([0, 2], confidence=0.01), presence=None, visibility=None)
    skeleton = filter_tracks(track)
    assert np.flatnonzero(skeleton.valid.any((1, 2))).tolist() == [0, 2]
    np.testing.assert_array_equal(skeleton.joints[[0, 2], 0], track.points[..., :2])


def test_optional_pose_fields_are_stored(tmp_path):
    track = replace(make_track([0], presence=0.7), next_crop=np.array([[0.1, 0.2, 0.3, 0.4]]))
    write_detections(tmp_path / "clip.h5", make_detections(track), settings={})
    np.testing.assert_equal(read_detections(tmp_path / "clip.h5").poses.get_columns(), track.get_columns())


@pytest.mark.parametrize(("confidence", "expected_frame_count"), [(0.35, 50), (0.25, 0)])
def test_low_score_fragments_are_kept_if_they_cover_half_the_clip(confidence, expected_frame_count):
    first_track = make_track(range(25), confidence=confidence)
    second_track = make_track(range(25, 50), track_id=1, confidence=confidence)
    assert filter_tracks(first_track, second_track).valid.any((1, 2)).sum() == expected_frame_count
