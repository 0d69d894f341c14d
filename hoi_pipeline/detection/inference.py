"""Runs a detector over many videos.

Each open video has a decoding thread, a pool preprocesses keyframes, the calling thread runs the detector, and one
thread tracks boxes and estimates poses. Videos are read in round-robin order, so batches do not depend on timing.
"""

import contextlib
import itertools
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hoi_pipeline import signals
from hoi_pipeline.data.io.prefetch import Prefetcher
from hoi_pipeline.data.io.video import Frame, Image, read_frames
from hoi_pipeline.detection.detector import Detector, DetectorError
from hoi_pipeline.detection.pose.estimator import PoseEstimator
from hoi_pipeline.detection.storage import Detections
from hoi_pipeline.detection.tracking.keyframes import FrameState, select_keyframes
from hoi_pipeline.detection.tracking.optical_flow import OpticalFlow
from hoi_pipeline.detection.tracking.tracker import BoxTracker
from hoi_pipeline.errors import InputError

SAVE_INTERVAL_SECONDS = 30.0
_MAX_INTERVALS_WITH_POSES = 2
"""Limits the batch size and the open videos, because pose estimation retains every image of a keyframe interval."""
KEYFRAME_GROUP_SIZE = 8
"""With `every="auto"`, the detector may reuse features within each group of this many keyframes."""
_PENDING_VIDEOS_PER_DECODER = 4
"""Limits the finished videos whose results wait for an earlier, longer video."""


@dataclass(frozen=True, slots=True)
class VideoRequest:
    """A video to process.

    Attributes:
        hands: (T, H, 2) pixels in each frame, NaN where unknown.
        partial_detections: the output that an interrupted job saved.
        save_partial: is called periodically with the detections so far.
        frame_range: the frames to process, which are renumbered from 0. None is all frames.
        report_progress: is called with the number of frames that have passed the detector.
    """

    path: Path
    fps: float | None = None
    hands: NDArray[Any] | None = None
    partial_detections: Detections | None = None
    save_partial: Callable[[Detections], None] | None = None
    frame_range: range | None = None
    report_progress: Callable[[int], None] | None = None


class SaveTimer:
    """Schedules saves of partial detections: every `SAVE_INTERVAL_SECONDS`, and when a stop is requested."""

    def __init__(self) -> None:
        self.restart()

    def restart(self) -> None:
        self._start_time = time.monotonic()

    def is_due(self) -> bool:
        return signals.is_stop_requested() or time.monotonic() - self._start_time > SAVE_INTERVAL_SECONDS


@dataclass(slots=True)
class _VideoState:
    """The processing state of one video.

    Attributes:
        is_decoded: no more intervals will be read.
        untracked_count: the intervals that have been read, and whose tracking is not known to have finished.
        has_unsaved_frames: the tracker has received frames since the last save.
    """

    request: VideoRequest
    tracker: BoxTracker | None = None
    error: InputError | None = None
    is_decoded: bool = False
    untracked_count: int = 0
    has_unsaved_frames: bool = False


@dataclass(frozen=True, slots=True)
class _KeyframeInterval:
    """The frames up to and including a keyframe, and the detector's preprocessed input for that keyframe."""

    video: _VideoState
    tracker: BoxTracker
    frame_states: list[FrameState]
    detector_input: Future[Any]


def detect_videos(
    detector: Detector,
    videos: Iterable[VideoRequest],
    keyframe_interval: int | str,
    estimator: PoseEstimator | None = None,
    thread_count: int = 1,
) -> Generator[Detections | InputError]:
    """Yield the detections or the error of each video, in order. A batch may span videos of equal frame size.

    `thread_count` is the number of videos decoded at once, and of concurrent calls of `detector.prepare`.
    """
    with contextlib.closing(_DetectionPipeline(detector, keyframe_interval, estimator, thread_count)) as pipeline:
        yield from pipeline.process_videos(iter(videos))


class _DetectionPipeline:
    def __init__(
        self, detector: Detector, keyframe_interval: int | str, estimator: PoseEstimator | None, thread_count: int
    ) -> None:
        self._detector = detector
        self._keyframe_interval = keyframe_interval
        self._estimator = estimator
        self._thread_count = thread_count
        self._batch_size = min(detector.batch_size, _MAX_INTERVALS_WITH_POSES) if estimator else detector.batch_size
        self._decoder_count = min(thread_count, _MAX_INTERVALS_WITH_POSES) if estimator else thread_count
        self._preprocessing_pool = ThreadPoolExecutor(thread_count, "preprocessing")
        self._tracking_pool = ThreadPoolExecutor(1, "tracking")
        self._pending_videos: deque[_VideoState] = deque()
        self._decoders: deque[tuple[_VideoState, Prefetcher[_KeyframeInterval]]] = deque()
        self._batch: list[_KeyframeInterval] = []
        self._tracking_tasks: deque[tuple[_VideoState, Future[None]]] = deque()
        self._save_timer = SaveTimer()

    def close(self) -> None:
        for _, decoder in self._decoders:
            decoder.close()
        self._preprocessing_pool.shutdown(cancel_futures=True)
        self._tracking_pool.shutdown(cancel_futures=True)

    def process_videos(self, requests: Iterator[VideoRequest]) -> Iterator[Detections | InputError]:
        self._start_decoders(requests)
        while self._pending_videos:
            if self._decoders:
                self._read_interval()
                self._start_decoders(requests)
            if len(self._batch) >= self._batch_size or not self._decoders:
                self._flush_batch(max_task_count=self._batch_size if self._decoders else 0)
            yield from self._pop_finished_videos()
            self._start_decoders(requests)

    def _start_decoders(self, requests: Iterator[VideoRequest]) -> None:
        max_pending_count = _PENDING_VIDEOS_PER_DECODER * self._decoder_count + 2 * self._batch_size
        free_count = min(self._decoder_count - len(self._decoders), max_pending_count - len(self._pending_videos))
        queue_size = max(self._batch_size // self._decoder_count, 1) if self._estimator else self._batch_size
        for request in itertools.islice(requests, free_count):
            video = _VideoState(request)
            self._pending_videos.append(video)
            self._decoders.append((video, Prefetcher(self._decode_intervals(video), queue_size)))

    def _read_interval(self) -> None:
        """Move one interval from the next decoder to the batch, or close that decoder if its video ends or fails."""
        video, decoder = self._decoders[0]
        try:
            interval = next(decoder, None)
            if interval:
                interval.detector_input.result()
        except DetectorError:
            raise
        except InputError as error:
            video.error = error
            interval = None
        if interval:
            video.untracked_count += 1
            self._batch.append(interval)
            self._decoders.rotate(-1)
        else:
            video.is_decoded = True
            decoder.close()
            self._decoders.popleft()

    def _flush_batch(self, max_task_count: int) -> None:
        """Detect the batch, submit it for tracking, and wait until at most `max_task_count` intervals are untracked."""
        with signals.defer_stop():
            intervals = sorted(self._batch, key=_get_frame_size)
            self._batch = []
            for _, group in itertools.groupby(intervals, _get_frame_size):
                self._detect_intervals(list(group))
            self._wait_for_tracking(max_task_count)
            if self._save_timer.is_due():
                self._save_partial_detections()

    def _detect_intervals(self, intervals: list[_KeyframeInterval]) -> None:
        inputs = [interval.detector_input.result() for interval in intervals]
        batch_boxes = self._detector.find_in_batches(inputs)
        for interval, boxes in zip(intervals, batch_boxes, strict=True):
            task = self._tracking_pool.submit(interval.tracker.add_keyframe, interval.frame_states, boxes)
            self._tracking_tasks.append((interval.video, task))
            interval.video.has_unsaved_frames = True
            if report_progress := interval.video.request.report_progress:
                report_progress(interval.frame_states[-1].index + 1)

    def _wait_for_tracking(self, max_task_count: int) -> None:
        while len(self._tracking_tasks) > max_task_count:
            video, task = self._tracking_tasks.popleft()
            task.result()
            video.untracked_count -= 1

    def _save_partial_detections(self) -> None:
        self._wait_for_tracking(0)
        for video in self._pending_videos:
            if video.has_unsaved_frames and video.tracker and video.request.save_partial:
                video.request.save_partial(video.tracker.get_detections())
                video.has_unsaved_frames = False
        self._save_timer.restart()

    def _pop_finished_videos(self) -> Iterator[Detections | InputError]:
        videos = self._pending_videos
        while videos and videos[0].is_decoded and not videos[0].untracked_count:
            video = videos.popleft()
            if video.error:
                yield video.error
            elif video.tracker:
                yield video.tracker.get_detections()

    def _decode_intervals(self, video: _VideoState) -> Generator[_KeyframeInterval]:
        """Runs in the video's decoding thread."""
        request = video.request
        frames = read_frames(request.path, request.fps, request.frame_range, self._thread_count)
        group_size = KEYFRAME_GROUP_SIZE if self._keyframe_interval == "auto" else 1
        if partial := request.partial_detections:
            # Resuming at the start of a group gives the detections of an uninterrupted pass.
            group_starts = np.flatnonzero(partial.is_keyframe)[::group_size]
            frames = itertools.islice(frames, int(group_starts[-1]), None)
        first_frame = next(frames, None)
        if first_frame is None:
            raise InputError(f"{request.path} has fewer frames than its partial detections. Run the command again.")
        frame_size = first_frame.to_image().shape[1::-1]
        optical_flow = None if self._keyframe_interval == 1 else OpticalFlow(frame_size)
        tracker = BoxTracker(frame_size, optical_flow, self._estimator, partial)
        video.tracker = tracker
        frames = itertools.chain([first_frame], frames)
        frame_states = []
        prepare_functions = self._generate_prepare_functions(group_size)
        for state in select_keyframes(frames, self._keyframe_interval, optical_flow, request.hands):
            frame_states.append(state)
            frame = state.frame
            if not self._estimator:
                state.frame = None  # Only pose estimation needs the image later.
            if state.is_keyframe and frame:
                detector_input = self._preprocessing_pool.submit(
                    _prepare_frame, next(prepare_functions), request.path, frame, frame_size
                )
                yield _KeyframeInterval(video, tracker, frame_states, detector_input)
                frame_states = []

    def _generate_prepare_functions(self, group_size: int) -> Iterator[Callable[[Image], Any]]:
        """Yield the function that preprocesses each keyframe of one video."""
        while True:
            prepare_image = self._detector.start_keyframe_group() if group_size > 1 else self._detector.prepare
            yield from itertools.repeat(prepare_image, group_size)


def _prepare_frame(prepare_image: Callable[[Image], Any], path: Path, frame: Frame, frame_size: tuple[int, int]) -> Any:
    image = frame.to_image()
    if image.shape[1::-1] != frame_size:
        raise InputError(
            f"{path} changes from {frame_size} to {image.shape[1::-1]} pixels at frame {frame.index}. "
            "Export it again at one size."
        )
    return prepare_image(image)


def _get_frame_size(interval: _KeyframeInterval) -> tuple[int, int]:
    return interval.tracker.frame_size
