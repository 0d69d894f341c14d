"""Feeds the frames of a camera, or of a video file, to a stream."""

import contextlib
import itertools
import math
import queue
import threading
import time
from collections.abc import Generator, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from hoi_pipeline import signals
from hoi_pipeline.data.io.video import DEFAULT_FPS, Image, read_frames, read_stated_fps
from hoi_pipeline.detection.opencv import cv2
from hoi_pipeline.errors import InputError
from hoi_pipeline.pipeline.execution.progress import log
from hoi_pipeline.pipeline.inference.stream import FrameLabel

if TYPE_CHECKING:
    from hoi_pipeline.pipeline.inference.predict import Model

_QUEUE_SECONDS = 1.0
_MIN_FRAME_INTERVAL_SECONDS = 1e-3
"""Keeps timestamps increasing when the clock's resolution is coarse."""

type TimedImage = tuple[float, Image]


@dataclass(frozen=True, slots=True)
class FrameSource:
    """`fps` is the nominal frame rate, and `images` has the actual timestamps in seconds."""

    fps: float
    images: Iterator[TimedImage]


class _CameraReader:
    """Captures in a thread, so that no frame is lost during an update. A full queue drops its oldest frame."""

    def __init__(self, capture: cv2.VideoCapture, fps: float) -> None:
        self._capture = capture
        self._queue: queue.Queue[TimedImage | None] = queue.Queue(max(math.ceil(_QUEUE_SECONDS * fps), 2))
        self._stop_event = threading.Event()
        self._dropped_count = 0

    def _enqueue(self, item: TimedImage | None) -> None:
        if self._queue.full():
            with contextlib.suppress(queue.Empty):
                self._queue.get_nowait()
                self._dropped_count += 1
                if self._dropped_count == 1:
                    log.warning("Labelling is slower than the camera, so frames are dropped. Try a longer --delay.")
        self._queue.put(item)

    def _capture_images(self) -> None:
        start_time = time.monotonic()
        timestamp = -_MIN_FRAME_INTERVAL_SECONDS
        try:
            while not self._stop_event.is_set():
                is_read, bgr_image = self._capture.read()
                if not is_read:
                    return
                timestamp = max(time.monotonic() - start_time, timestamp + _MIN_FRAME_INTERVAL_SECONDS)
                self._enqueue((timestamp, np.asarray(bgr_image[..., ::-1], np.uint8)))
        finally:
            self._enqueue(None)

    def read_images(self) -> Generator[TimedImage]:
        thread = threading.Thread(target=self._capture_images, name="camera", daemon=True)
        thread.start()
        try:
            while item := self._queue.get():
                yield item
        finally:
            self._stop_event.set()
            thread.join()
            if self._dropped_count:
                log.warning("%d camera frames were dropped.", self._dropped_count)


@contextlib.contextmanager
def open_frame_source(source: str) -> Iterator[FrameSource]:
    """Open the camera whose index is `source`, or else the video file or directory of frames at that path."""
    if not source.isdecimal():
        path = Path(source)
        if not (path.is_file() or path.is_dir()):
            raise InputError(f"--camera {source} is neither a camera index, such as 0, nor a video file.")
        images = ((frame.time, frame.to_image()) for frame in read_frames(path))
        yield FrameSource(read_stated_fps(path) or DEFAULT_FPS, images)
        return
    with contextlib.ExitStack() as stack:
        capture = cv2.VideoCapture(int(source))
        stack.callback(capture.release)
        if not capture.isOpened():
            raise InputError(f"Camera {source} does not open. Check its index, and that no other program uses it.")
        stated_fps = capture.get(cv2.CAP_PROP_FPS)
        fps = stated_fps if stated_fps > 0 else DEFAULT_FPS
        yield FrameSource(fps, stack.enter_context(contextlib.closing(_CameraReader(capture, fps).read_images())))


def label_camera(model: "Model", source: str, delay: float) -> Iterator[FrameLabel]:
    """Yield each label as it becomes final, until `source` ends or a stop signal arrives."""
    with open_frame_source(source) as frame_source:
        stream = model.stream(fps=frame_source.fps, delay=delay)
        first_item = next(frame_source.images, None)
        if first_item is None:
            raise InputError(f"Camera {source} delivers no frames. Check its connection.")
        with contextlib.suppress(signals.StopRequested):
            for timestamp, image in itertools.chain([first_item], frame_source.images):
                with signals.defer_stop():
                    yield from stream.push(image, time=timestamp)
            if source.isdecimal():
                yield from stream.flush()
                raise InputError(f"Camera {source} stopped delivering frames. Check its connection.")
    yield from stream.flush()
