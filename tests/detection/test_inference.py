import itertools
import threading
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from hoi_pipeline.detection import inference
from hoi_pipeline.detection.detectors.color import ColorDetector
from hoi_pipeline.detection.inference import VideoRequest, detect_videos
from hoi_pipeline.detection.tracking import keyframes
from hoi_pipeline.detection.tracking.tracker import BoxTracker
from hoi_pipeline.errors import InputError
from tests.detection.tracking.test_keyframes import DETECTOR, draw_objects, make_background, write_video_request


class BatchDetector(ColorDetector):
    batch_size = 4

    def __init__(self):
        self.batches = []

    def find(self, prepared):
        assert len({image.shape for image in prepared}) == 1
        self.batches.append([int(image.sum()) for image in prepared])
        return super().find(prepared)


class GroupDetector(ColorDetector):
    """Shifts the boxes by the keyframe's index in its group."""

    def start_keyframe_group(self):
        indices = itertools.count()
        return lambda image: np.roll(image, next(indices), axis=0)


def write_moving_cup(frame_count, name, width=320):
    images = [draw_objects(make_background(width=width), cup=(40 + 3 * index, 60)) for index in range(frame_count)]
    return write_video_request(images, name)


def summarize_result(result):
    return str(result) if isinstance(result, InputError) else (result.boxes.get_columns(), result.timeline.times)


@pytest.mark.parametrize("keyframe_interval", [1, "auto"])
def test_concurrent_decoding_gives_identical_results_in_order(keyframe_interval):
    requests = [write_moving_cup(25, "long.mp4"), VideoRequest(Path("missing.mp4")), write_moving_cup(3, "b.mp4", 160)]
    Path("resized").mkdir()
    for index, width in enumerate([320, 320, 160]):
        Image.fromarray(make_background(width=width)).save(f"resized/{index}.png")
    requests += [VideoRequest(Path("resized")), write_moving_cup(1, "c.mp4"), write_moving_cup(7, "d.mp4")]
    expected = [summarize_result(result) for result in detect_videos(DETECTOR, requests, keyframe_interval)]
    assert "changes from" in expected[3]
    detectors = [BatchDetector(), BatchDetector()]
    for detector in detectors:
        results = detect_videos(detector, requests, keyframe_interval, thread_count=3)
        np.testing.assert_equal([summarize_result(result) for result in results], expected)
    assert detectors[0].batches == detectors[1].batches


def test_videos_behind_a_long_one_are_bounded_and_threads_end():
    short_request = write_moving_cup(1, "short.mp4")
    requests = iter([write_moving_cup(80, "long.mp4"), *[short_request] * 100])
    initial_threads = set(threading.enumerate())
    results = detect_videos(BatchDetector(), requests, 1, thread_count=2)
    assert len(next(results).is_keyframe) == 80
    results.close()
    assert len(list(requests)) > 80
    assert set(threading.enumerate()) <= initial_threads


def test_every_open_video_saves_and_resumes(monkeypatch):
    monkeypatch.setattr(inference, "SAVE_INTERVAL_SECONDS", -1)
    requests = [write_moving_cup(8, "a.mp4"), write_moving_cup(9, "b.mp4")]
    checkpoints = [[], []]
    saving = [replace(request, save_partial=saved.append) for request, saved in zip(requests, checkpoints, strict=True)]
    expected = list(map(summarize_result, detect_videos(BatchDetector(), saving, 1, thread_count=2)))
    assert [len(saved[0].is_keyframe) for saved in checkpoints] == [2, 2]
    resuming = [
        replace(request, partial_detections=saved[0]) for request, saved in zip(requests, checkpoints, strict=True)
    ]
    resumed = detect_videos(BatchDetector(), resuming, 1, thread_count=2)
    np.testing.assert_equal(list(map(summarize_result, resumed)), expected)


def test_error_in_tracking_thread_is_raised(monkeypatch):
    def raise_error(*arguments):
        raise ValueError(threading.current_thread().name)

    monkeypatch.setattr(BoxTracker, "add_keyframe", raise_error)
    with pytest.raises(ValueError, match="tracking"):
        list(detect_videos(DETECTOR, [write_moving_cup(3, "a.mp4")], 1))


def test_resumed_keyframe_group_equals_an_uninterrupted_pass(monkeypatch):
    monkeypatch.setattr(inference, "SAVE_INTERVAL_SECONDS", -1)
    monkeypatch.setattr(inference, "KEYFRAME_GROUP_SIZE", 3)
    monkeypatch.setattr(keyframes, "MAX_KEYFRAME_GAP_SECONDS", 0.1)
    request = write_moving_cup(25, "cup.mp4")
    checkpoints = []
    (expected,) = detect_videos(GroupDetector(None, "cpu"), [replace(request, save_partial=checkpoints.append)], "auto")
    (ungrouped,) = detect_videos(DETECTOR, [request], "auto")
    assert len(checkpoints) > 6
    assert not np.array_equal(expected.boxes.box, ungrouped.boxes.box)
    for checkpoint in checkpoints:
        (resumed,) = detect_videos(
            GroupDetector(None, "cpu"), [replace(request, partial_detections=checkpoint)], "auto"
        )
        np.testing.assert_equal(summarize_result(resumed), summarize_result(expected))
