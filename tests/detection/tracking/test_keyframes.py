from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest

from hoi_pipeline.detection import inference
from hoi_pipeline.detection.audit import match_boxes
from hoi_pipeline.detection.detectors.color import COLORS, ColorDetector
from hoi_pipeline.detection.inference import VideoRequest, detect_videos
from tests import factories

DETECTOR = ColorDetector(None, "cpu")


def make_background(seed=0, width=320):
    noise = np.random.default_rng(seed).integers(60, 200, (15, width // 16), np.uint8)
    gray_image = cv2.resize(noise, (width, 240), interpolation=cv2.INTER_CUBIC)
    return np.repeat(gray_image[..., None], 3, 2)


def draw_objects(background, **object_centers):
    image = background.copy()
    for name, (x, y) in object_centers.items():
        image[int(y) - 10 : int(y) + 10, int(x) - 10 : int(x) + 10] = COLORS[name]
    return image


def write_video_request(images, name="a.mp4"):
    return VideoRequest(factories.write_video(Path(name), images))


def compare_with_dense_detection(images, keyframe_interval="auto", hands=None):
    """Return the keyframe detections, and their recall and precision against detection on every frame."""
    request = write_video_request(images)
    (dense,) = detect_videos(DETECTOR, [request], 1)
    (sparse,) = detect_videos(DETECTOR, [replace(request, hands=hands)], keyframe_interval)
    return sparse, match_boxes(dense.boxes, sparse.boxes).mean(), match_boxes(sparse.boxes, dense.boxes).mean()


def test_static_video_selects_two_keyframes():
    detections, recall, _ = compare_with_dense_detection([draw_objects(make_background(), cup=(100, 100))] * 80)
    assert detections.is_keyframe.sum() == 2
    assert recall == 1
    assert set(detections.boxes.track) == {0}
    assert detections.boxes.source.tolist() == [0] + [1] * 78 + [0]


@pytest.mark.parametrize("start_index", [3, 20, 37])
def test_object_visible_for_half_a_second_is_detected(start_index):
    images = [make_background()] * 70
    images[start_index : start_index + 15] = [draw_objects(make_background(), book=(200, 60))] * 15
    detections, recall, precision = compare_with_dense_detection(images)
    assert recall == 1
    assert precision > 0.8
    assert detections.is_keyframe.sum() < 10


def test_panning_camera_needs_few_keyframes():
    panorama = draw_objects(make_background(width=640), cup=(300, 100), book=(260, 180))
    offsets = [int(100 + 90 * np.sin(index / 12)) for index in range(75)]
    detections, recall, _ = compare_with_dense_detection([panorama[:, offset : offset + 320] for offset in offsets])
    assert recall > 0.95
    assert detections.is_keyframe.mean() < 0.25


def test_boxes_are_not_propagated_across_shot_boundary():
    first_shot = [draw_objects(make_background(0), cup=(100, 100))] * 23
    second_shot = [draw_objects(make_background(1), cup=(120, 110))] * 22
    detections, recall, precision = compare_with_dense_detection(first_shot + second_shot)
    assert (recall, precision) == (1, 1)
    assert detections.boxes.track.tolist() == [0] * 23 + [1] * 22


def test_held_object_follows_hand_trajectory():
    trajectory = np.array([(160 + 100 * np.sin(index / 1.6), 120 + 60 * np.cos(index / 2)) for index in range(41)])
    images = [draw_objects(make_background(), cup=center) for center in trajectory]
    _, recall_with_hands, _ = compare_with_dense_detection(images, 10, trajectory[:, None])
    _, recall_without_hands, _ = compare_with_dense_detection(images, 10)
    assert recall_with_hands == 1
    assert recall_without_hands < 0.8


def test_batching_across_videos_gives_identical_boxes(monkeypatch):
    requests = []
    for video_index in range(4):
        centers = [(40 + 9 * index, 60 + video_index) for index in range(3 + video_index)]
        images = [draw_objects(make_background(), cup=center) for center in centers]
        requests.append(write_video_request(images, f"{video_index}.mp4"))
    requests.insert(2, VideoRequest(Path("missing.mp4")))
    unbatched = list(detect_videos(DETECTOR, requests, 2))
    monkeypatch.setattr(DETECTOR, "batch_size", 4)
    batched = list(detect_videos(DETECTOR, requests, 2))
    assert "missing.mp4" in str(batched.pop(2)) == str(unbatched.pop(2))
    assert [result.boxes.box.tolist() for result in batched] == [result.boxes.box.tolist() for result in unbatched]


@pytest.mark.parametrize("keyframe_interval", [1, 4, "auto"])
def test_resuming_at_any_keyframe_gives_identical_detections(monkeypatch, keyframe_interval):
    monkeypatch.setattr(inference, "SAVE_INTERVAL_SECONDS", -1)
    images = []
    for index in range(45):
        image = draw_objects(make_background(index // 30), cup=(40 + 5 * index, 60))
        images.append(draw_objects(image, book=(90, 200)) if index % 17 < 11 else image)
    request = write_video_request(images)
    checkpoints = []
    (expected,) = detect_videos(DETECTOR, [replace(request, save_partial=checkpoints.append)], keyframe_interval)
    assert len(checkpoints) == expected.is_keyframe.sum()
    for checkpoint in checkpoints[:: max(len(checkpoints) // 6, 1)]:
        (resumed,) = detect_videos(DETECTOR, [replace(request, partial_detections=checkpoint)], keyframe_interval)
        assert resumed.is_keyframe.tolist() == expected.is_keyframe.tolist()
        np.testing.assert_equal(resumed.boxes.get_columns(), expected.boxes.get_columns())
