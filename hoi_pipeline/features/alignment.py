"""Aligns pose samples with video frames."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hoi_pipeline.data.dataset import Clip
from hoi_pipeline.data.io.video import DEFAULT_FPS, Timeline
from hoi_pipeline.data.limits import check_extent
from hoi_pipeline.data.structures.skeleton import Skeleton
from hoi_pipeline.errors import InputError

_MIN_OVERLAP_FRACTION = 0.5


@dataclass(frozen=True, slots=True)
class Alignment:
    """Maps T pose samples to the recording's frames, by which boxes and segments are indexed.

    Attributes:
        times: (T,) seconds.
        frames: (T,) the frame index of each sample, or -1 outside the recording.
        frame_times: the timestamp in seconds of each frame of the recording.
        has_frame_indices: False if the recording's frame rate is unknown, so that `frames` only counts the samples.
    """

    skeleton: Skeleton
    times: NDArray[np.float64]
    frames: NDArray[np.int32]
    frame_times: NDArray[np.float64]
    has_frame_indices: bool = True

    @property
    def frame_count(self) -> int:
        return len(self.frame_times)


def find_nearest_indices(times: NDArray[Any], query_times: NDArray[Any]) -> NDArray[np.int64]:
    """Return the index of the nearest of the ascending `times` for each of `query_times`."""
    midpoints = (times[1:] + times[:-1]) / 2
    return np.searchsorted(midpoints, query_times)


def _get_pose_source(clip: Clip) -> Path | str:
    return clip.poses[0] if clip.poses else clip.id


def _get_frame_count(clip: Clip, timeline: Timeline | None) -> int | None:
    return len(timeline.times) if timeline else clip.frames


def _align_by_index(clip: Clip, skeleton: Skeleton, timeline: Timeline | None, fps: float) -> Alignment:
    """Map sample i to frame i. If the frame count is known, a table may omit its trailing empty frames."""
    source = _get_pose_source(clip)
    frame_count = _get_frame_count(clip, timeline)
    can_pad = skeleton.open_ended and (clip.frames or not skeleton.may_be_truncated)
    if can_pad and frame_count and frame_count > len(skeleton):
        check_extent(source, frames=frame_count, people=skeleton.valid.shape[1], joints=skeleton.valid.shape[2])
        skeleton = skeleton.pad_frames(frame_count)
    if frame_count not in (None, len(skeleton)):
        raise InputError(
            f"{source} has {len(skeleton)} frames, but {clip.video if timeline else clip.id} has {frame_count}. "
            "Use poses made from this video, or align them with a `time` or `pose_fps` column. If the last "
            "frames are empty, state the length in a `frames` column of clips.csv, or end the table with "
            "a row that has only the last frame's number."
        )
    times = timeline.times if timeline else np.arange(len(skeleton)) / fps
    return Alignment(skeleton, times, np.arange(len(times), dtype=np.int32), times)


def _align_by_time(
    clip: Clip, skeleton: Skeleton, timeline: Timeline | None, fps: float, times: NDArray[np.float64]
) -> Alignment:
    """Map each sample to the frame that is nearest to its entry in `times`."""
    source = _get_pose_source(clip)
    last_frame_index = round(times[-1] * fps)
    check_extent(source, frames=last_frame_index)
    frame_times = timeline.times if timeline else np.arange(clip.frames or last_frame_index + 1) / fps
    duration = frame_times[-1]
    frame_interval = duration / (len(frame_times) - 1) if len(frame_times) > 1 else 1 / fps
    is_in_recording = (times > -frame_interval) & (times < duration + frame_interval)
    if is_in_recording.mean() < _MIN_OVERLAP_FRACTION:
        raise InputError(
            f"{source} runs from {times[0]:.2f} to {times[-1]:.2f} s, but the recording lasts {duration:.2f} s. "
            "Give times in seconds from its first frame, or correct `pose_fps`."
        )
    frame_indices = np.where(is_in_recording, find_nearest_indices(frame_times, times), -1)
    return Alignment(skeleton, times, frame_indices.astype(np.int32), frame_times)


def align_skeleton(clip: Clip, skeleton: Skeleton, timeline: Timeline | None) -> Alignment:
    """Align by timestamp if both the poses and the frames have timestamps or rates, and otherwise by index."""
    fps = clip.fps or (None if timeline else clip.pose_fps) or DEFAULT_FPS
    frame_count = _get_frame_count(clip, timeline)
    if timeline and clip.frames not in (None, frame_count):
        raise InputError(
            f"{clip.video} has {frame_count} frames, but {clip.id} is listed with {clip.frames}. Correct `frames`."
        )
    if skeleton.paired_by_index and timeline:
        sample_indices = np.arange(len(skeleton), dtype=np.int32)
        frame_indices = np.where(sample_indices < len(timeline.times), sample_indices, -1)
        return Alignment(skeleton, sample_indices / fps, frame_indices, timeline.times)
    times = skeleton.times
    if times is None and clip.pose_fps:
        times = np.arange(len(skeleton)) / clip.pose_fps
    if times is None:
        return _align_by_index(clip, skeleton, timeline, fps)
    if timeline or clip.fps:
        return _align_by_time(clip, skeleton, timeline, fps, times)
    return Alignment(skeleton, times, np.arange(len(times), dtype=np.int32), times, has_frame_indices=False)
