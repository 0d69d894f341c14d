"""Labels a live recording frame by frame, by applying the model to a sliding window at regular intervals."""

import math
from dataclasses import replace
from typing import Any, TypedDict

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hoi_pipeline.data.dataset import DEFAULT_LABEL_TRACK
from hoi_pipeline.errors import InputError
from hoi_pipeline.features.input_geometry import convert_units
from hoi_pipeline.features.storage import CachedClip
from hoi_pipeline.pipeline.execution.progress import log
from hoi_pipeline.pipeline.inference.arrays import FrameBoxes, FrameInput, check_frame_rate, parse_frame_input
from hoi_pipeline.pipeline.inference.categories import CategoryMapper
from hoi_pipeline.pipeline.inference.stream_buffer import FrameBuffer, ModelComponents
from hoi_pipeline.training.data.pack import Pack
from hoi_pipeline.training.runs.records import FoldResult
from hoi_pipeline.training.tasks.recognition import Recognition
from hoi_pipeline.training.tasks.segmentation import Segmentation
from hoi_pipeline.training.tasks.timeline import RejectionRule, predict_timeline

DEFAULT_DELAY_SECONDS = 1.0
MAX_DELAY_SECONDS = 60.0
_MAX_FRAME_GAP_SECONDS = 60.0
_UPDATE_FRACTION = 0.5
"""The interval between updates, as a fraction of the delay. The remainder is every frame's minimum lookahead."""
_MAX_UPDATE_INTERVAL_SECONDS = 1.0
"""Limits the number of images that await detection."""
_MIN_CONTEXT_SECONDS = 2.0
"""Covers the track ages, the pose filter's window and the interval between embeddings."""
_TIME_TOLERANCE = 1e-6

type _Decoded = tuple[NDArray[Any], NDArray[Any]]
"""Class indices (T, label tracks), with -1 for no action, and probabilities (T, label tracks, classes)."""


class FrameLabel(TypedDict):
    """The final label of one frame on one label track. `label` and `probability` are None if there is no action."""

    frame: int
    time: float
    track: str
    label: str | None
    probability: float | None


class Stream:
    """Created by `Model.stream`.

    Attributes:
        delay: the maximum seconds of input between a frame and the `push` that returns its label.
        context: the seconds of input before the oldest unlabelled frame that are retained.
    """

    def __init__(
        self,
        components: ModelComponents,
        fold_result: FoldResult,
        category_mapper: CategoryMapper,
        *,
        fps: float,
        delay: float,
        size: tuple[int, int] | None,
    ) -> None:
        check_frame_rate(fps)
        if not 0 <= delay <= MAX_DELAY_SECONDS:
            raise InputError(f"delay is {delay}. Pass a number of seconds from 0 to {MAX_DELAY_SECONDS:g}.")
        self.fps = fps
        self.delay = delay
        self._components = components
        self._task = components.task
        self._fold_result = fold_result
        self._category_mapper = category_mapper
        self._size = size
        self._label_tracks: tuple[str, ...] = (DEFAULT_LABEL_TRACK,)
        training_seconds = fold_result.clip_seconds[0]
        if isinstance(self._task, Segmentation):
            assert self._task.settings.window
            self._label_tracks = self._task.shape.columns.tracks
            training_seconds = self._task.settings.window / self._task.shape.fps
        self.context = max(training_seconds, _MIN_CONTEXT_SECONDS)
        self._min_lookahead = delay - min(_UPDATE_FRACTION * delay, _MAX_UPDATE_INTERVAL_SECONDS)
        self._reset()

    def _reset(self) -> None:
        self._buffer: FrameBuffer | None = None
        self._frame_count = 0
        self._last_time: float | None = None
        self._unlabelled_times: list[float] = []
        self._last_labels: NDArray[Any] | None = None
        self._are_coordinates_checked = False
        self._is_unit_conversion_skipped = False
        self._reported_categories: set[str] = set()

    def push(
        self,
        image: ArrayLike | None = None,
        *,
        joints: ArrayLike | None = None,
        boxes: FrameBoxes | None = None,
        joint_scores: ArrayLike | None = None,
        joint_pixels: ArrayLike | None = None,
        time: float | None = None,
    ) -> list[FrameLabel]:
        """Add one frame, and return the labels that have become final, in frame order.

        `image` is (height, width, 3) RGB uint8. `joints` is (joints, 2 or 3), or that for each person. `time` is in
        seconds, and by default 1 / `fps` after the previous frame. The arrays may be reused after the call.
        """
        frame = parse_frame_input(
            self._task.shape.columns,
            self._resolve_time(time),
            image=image,
            joints=joints,
            joint_scores=joint_scores,
            joint_pixels=joint_pixels,
            boxes=boxes,
        )
        if frame.image is not None:
            frame = replace(frame, image=frame.image.copy())
        buffer = self._buffer or self._create_buffer(frame)
        buffer.append_frame(frame)
        self._buffer = buffer
        self._frame_count += 1
        self._last_time = frame.time
        self._unlabelled_times.append(frame.time)
        self._report_unknown_categories()
        age_at_next_frame = frame.time + 1 / self.fps - self._unlabelled_times[0]
        if age_at_next_frame <= self.delay + _TIME_TOLERANCE:
            return []
        last_final_time = frame.time - self._min_lookahead + _TIME_TOLERANCE
        final_count = int(np.searchsorted(self._unlabelled_times, last_final_time))
        return self._finalize_frames(max(final_count, 1))

    def flush(self) -> list[FrameLabel]:
        """End the recording, and return its remaining labels. The next `push` starts a new recording."""
        try:
            return self._finalize_frames(len(self._unlabelled_times)) if self._unlabelled_times else []
        finally:
            self._reset()

    def _resolve_time(self, time: float | None) -> float:
        if time is None:
            return 0.0 if self._last_time is None else self._last_time + 1 / self.fps
        if not math.isfinite(time):
            raise InputError(f"time is {time}. Pass the frame's timestamp in seconds.")
        if self._last_time is not None and not 0 < time - self._last_time <= _MAX_FRAME_GAP_SECONDS:
            raise InputError(
                f"time is {time}, after {self._last_time}. It must increase, by at most {_MAX_FRAME_GAP_SECONDS:g} "
                "seconds. Call flush() to start a new recording."
            )
        return float(time)

    def _create_buffer(self, first_frame: FrameInput) -> FrameBuffer:
        buffer = FrameBuffer(self._components, self._category_mapper, first_frame, self._size)
        if not buffer.is_size_stated and self._components.coordinate_checker.uses_image_size:
            if buffer.size is None:
                raise InputError("The training clips have no common image size. Pass size=(width, height).")
            log.info("Assuming an image size of %dx%d, as in the training data (size=).", *buffer.size)
        return buffer

    def _report_unknown_categories(self) -> None:
        if names := sorted(self._category_mapper.unknown_categories - self._reported_categories):
            log.warning("Categories that the model does not know, and does not use: %s.", ", ".join(names))
            self._reported_categories.update(names)

    def _convert_coordinates(self, buffer: FrameBuffer, clip: CachedClip) -> CachedClip:
        """Only the first window with a person is validated, because a person may later leave the image."""
        checker = self._components.coordinate_checker
        if self._are_coordinates_checked:
            return clip if self._is_unit_conversion_skipped else convert_units(clip, checker.geometry)
        try:
            buffer.check_assumed_size(clip)
            converted_clip = checker.convert_clip(clip, is_size_stated=buffer.is_size_stated)
        except InputError as error:
            raise InputError(f"{error} In Python, --image-size is size=(width, height).") from error
        self._are_coordinates_checked = True
        self._is_unit_conversion_skipped = converted_clip is clip
        return converted_clip

    def _segment_window(self, task: Segmentation, pack: Pack, final_rows: slice) -> _Decoded:
        probabilities = task.predict_probabilities(pack, 0)[final_rows.start :]
        final_count = final_rows.stop - final_rows.start
        # The decoded path continues from the last final label, so that a revised estimate adds no short segment.
        class_indicators = np.eye(len(task.shape.classes), dtype=np.float32)
        prefix = probabilities[:0] if self._last_labels is None else class_indicators[self._last_labels][None]
        rate_ratio = task.compute_rate_ratios(pack, np.array([0]))[0]
        labels = task.decode_labels(np.concatenate([prefix, probabilities]), rate_ratio)[len(prefix) :][:final_count]
        self._last_labels = labels[-1]
        is_action = (labels != task.gap_class_index) & task.has_input(pack, 0)
        return np.where(is_action, labels, -1), probabilities[:final_count]

    def _recognize_window(self, task: Recognition, pack: Pack, final_rows: slice) -> _Decoded:
        rejection = self._fold_result.rejection
        rejection_rule = None if rejection is None else RejectionRule.parse(rejection)
        labels, probabilities = predict_timeline(task, pack, self._fold_result.clip_seconds[0], rejection_rule)
        return labels[final_rows, None], probabilities[final_rows, None]

    def _decode_window(self, buffer: FrameBuffer, final_rows: slice) -> _Decoded:
        clip = buffer.assemble_clip()
        if clip.skeleton.valid.any():
            clip = self._convert_coordinates(buffer, clip)
        elif not self._components.embedder:
            self._last_labels = None
            shape = (final_rows.stop - final_rows.start, len(self._label_tracks))
            return np.full(shape, -1), np.zeros((*shape, len(self._task.shape.classes)))
        pack = Pack.from_clips([clip], self._task.shape.columns)
        if isinstance(self._task, Segmentation):
            return self._segment_window(self._task, pack, final_rows)
        assert isinstance(self._task, Recognition)
        return self._recognize_window(self._task, pack, final_rows)

    def _finalize_frames(self, final_count: int) -> list[FrameLabel]:
        """Return the labels of the oldest `final_count` unlabelled frames, and discard those outside the context."""
        buffer = self._buffer
        assert buffer
        times = buffer.get_times()
        start_row = len(times) - len(self._unlabelled_times)
        first_frame_index = self._frame_count - len(self._unlabelled_times)
        try:
            labels, probabilities = self._decode_window(buffer, slice(start_row, start_row + final_count))
        except BaseException:
            self._reset()  # The detections may cover only some of the retained frames.
            raise
        final_times = self._unlabelled_times[:final_count]
        del self._unlabelled_times[:final_count]
        buffer.discard_frames(int(np.searchsorted(times, final_times[-1] - self.context)))
        return [
            FrameLabel(
                frame=first_frame_index + row,
                time=round(final_times[row], 6),
                track=self._label_tracks[track_index],
                label=self._task.shape.classes[class_index] if class_index >= 0 else None,
                probability=float(probabilities[row, track_index, class_index]) if class_index >= 0 else None,
            )
            for (row, track_index), class_index in np.ndenumerate(labels)
        ]
