"""Detects objects and estimates poses in images that arrive in chunks."""

import functools
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hoi_pipeline.data.io.video import Frame, Image
from hoi_pipeline.detection.opencv import cv2
from hoi_pipeline.detection.storage import Detections
from hoi_pipeline.detection.tracking.keyframes import select_keyframes
from hoi_pipeline.detection.tracking.optical_flow import OpticalFlow
from hoi_pipeline.detection.tracking.tracker import BoxTracker
from hoi_pipeline.pipeline.inference.run_detector import RunDetector


def _resize_image(image: Image, width: int, height: int) -> Image:
    return np.asarray(cv2.resize(image, (width, height), interpolation=cv2.INTER_AREA), np.uint8)


def _wrap_image(index: int, time: float, image: Image) -> Frame:
    return Frame(index, time, lambda: image, functools.partial(_resize_image, image))


class IncrementalDetector:
    """Applies the keyframe selection, tracking and pose estimation of `detect`. Each chunk ends with a keyframe."""

    def __init__(self, run_detector: RunDetector, image_size: tuple[int, int], *, estimates_poses: bool) -> None:
        detector, estimator, settings = run_detector.load_models(estimates_poses=estimates_poses)
        self._run_detector = run_detector
        self._detector = detector
        self._keyframe_interval = settings.every
        self._optical_flow = None if settings.every == 1 else OpticalFlow(image_size)
        self._tracker = BoxTracker(image_size, self._optical_flow, estimator)
        self._last_image: Image | None = None

    def add_images(self, images: Sequence[Image], times: Sequence[float], hands: NDArray[Any] | None) -> None:
        """Process the new `images`. `times` and `hands` cover all retained frames, and end with the new ones."""
        # `select_keyframes` resumes at a keyframe, which the tracker already has.
        resumed_images = [] if self._last_image is None else [self._last_image]
        start_index = len(times) - len(images) - len(resumed_images)
        frames = (
            _wrap_image(index, times[index], np.ascontiguousarray(image))
            for index, image in enumerate([*resumed_images, *images], start_index)
        )
        states = select_keyframes(frames, self._keyframe_interval, self._optical_flow, hands)
        interval_states = []
        for state in itertools.islice(states, len(resumed_images), None):
            interval_states.append(state)
            if state.is_keyframe and state.frame:
                (boxes,) = self._detector.find_in_batches([self._detector.prepare(state.frame.to_image())])
                self._tracker.add_keyframe(interval_states, boxes)
                interval_states = []
        self._last_image = images[-1]

    def get_detections(self) -> Detections:
        return self._run_detector.match_training_poses(self._tracker.get_detections())

    def discard_frames(self, frame_count: int) -> None:
        self._tracker.discard_frames(frame_count)
