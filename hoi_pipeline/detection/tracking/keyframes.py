"""Selects the keyframes, on which the detector runs."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hoi_pipeline.data.io.video import Frame
from hoi_pipeline.detection.tracking.optical_flow import OpticalFlow, Thumbnail

MIN_EVENT_SECONDS = 0.5
"""An object that is visible for this long is visible in a keyframe."""
MAX_KEYFRAME_GAP_SECONDS = 3.0
"""The keyframe interval of a static video."""
_SHOT_BOUNDARY_DIFFERENCE = 12
"""The mean absolute pixel difference above which a frame may be a shot boundary."""
_SHOT_BOUNDARY_RESIDUAL = 0.35
_KEYFRAME_RESIDUAL = 0.03
_MAX_HAND_DISPLACEMENT = 0.04
"""As a fraction of the image's shorter side."""
_MIN_RESIDUAL_INTERVAL_FRAMES = 5
_MIN_HAND_INTERVAL_FRAMES = 3


@dataclass(slots=True)
class FrameState:
    """One decoded frame and its motion.

    Attributes:
        flow: the optical flow from the previous frame; None if the image is static.
        hands: (H, 2) pixels, NaN where unknown.
        is_shot_boundary: the frame is the first of a new shot.
    """

    index: int
    time: float
    frame: Frame | None
    thumbnail: Thumbnail | None = None
    flow: NDArray[np.float32] | None = None
    hands: NDArray[Any] | None = None
    is_shot_boundary: bool = False
    is_keyframe: bool = False


def _is_shot_boundary(previous: Thumbnail, current: Thumbnail, optical_flow: OpticalFlow) -> bool:
    if np.abs(previous.astype(np.int16) - current).mean() <= _SHOT_BOUNDARY_DIFFERENCE:
        return False
    return optical_flow.compute_warp_residual(previous, current) > _SHOT_BOUNDARY_RESIDUAL


def _build_frame_states(
    frames: Iterable[Frame], optical_flow: OpticalFlow | None, hands: NDArray[Any] | None
) -> Iterator[FrameState]:
    previous_thumbnail = None
    for frame in frames:
        state = FrameState(frame.index, frame.time, frame)
        if hands is not None:
            state.hands = hands[frame.index] if frame.index < len(hands) else np.full_like(hands[0], np.nan)
        if optical_flow:
            state.thumbnail = optical_flow.make_thumbnail(frame)
            if previous_thumbnail is not None:
                state.flow = optical_flow.compute_flow(previous_thumbnail, state.thumbnail)
                state.is_shot_boundary = _is_shot_boundary(previous_thumbnail, state.thumbnail, optical_flow)
            previous_thumbnail = state.thumbnail
        yield state


def select_keyframes(
    frames: Iterable[Frame], keyframe_interval: int | str, optical_flow: OpticalFlow | None, hands: NDArray[Any] | None
) -> Iterator[FrameState]:
    """Yield every frame, with `is_keyframe` set. The first and the last frame are always keyframes.

    A decision depends only on the frames since the last keyframe, so a video can be resumed at any keyframe.
    """
    keyframe = None
    states = _build_frame_states(frames, optical_flow, hands)
    for state, next_state in itertools.pairwise(itertools.chain(states, [None])):
        assert state is not None
        if keyframe is None or next_state is None:
            state.is_keyframe = True
        elif isinstance(keyframe_interval, int):
            state.is_keyframe = state.index % keyframe_interval == 0
        else:
            assert optical_flow is not None
            state.is_keyframe = _needs_keyframe(keyframe, state, next_state, optical_flow)
        if state.is_keyframe:
            keyframe = state
        yield state


def _needs_keyframe(keyframe: FrameState, state: FrameState, next_state: FrameState, optical_flow: OpticalFlow) -> bool:
    assert keyframe.thumbnail is not None
    assert state.thumbnail is not None
    gap_frames = state.index - keyframe.index
    gap_seconds = next_state.time - keyframe.time
    # The frames on both sides of a shot boundary are keyframes, but not every frame of a flickering video.
    starts_shot = state.is_shot_boundary and not keyframe.is_shot_boundary
    ends_shot = next_state.is_shot_boundary and gap_frames > 2
    if gap_seconds > MAX_KEYFRAME_GAP_SECONDS or starts_shot or ends_shot:
        return True
    # A hand-held object blurs and rotates, so its detections change within a few frames.
    if state.hands is not None and keyframe.hands is not None and gap_frames >= _MIN_HAND_INTERVAL_FRAMES:
        hand_offsets = np.nan_to_num(state.hands - keyframe.hands) * optical_flow.scale[:2]
        if np.abs(hand_offsets).max(initial=0) > _MAX_HAND_DISPLACEMENT * min(optical_flow.thumbnail_size):
            return True
    may_miss_event = gap_seconds > MIN_EVENT_SECONDS + 0.01
    if not may_miss_event and gap_frames < _MIN_RESIDUAL_INTERVAL_FRAMES:
        return False
    max_residual = 0 if may_miss_event else _KEYFRAME_RESIDUAL
    return optical_flow.compute_warp_residual(keyframe.thumbnail, state.thumbnail) > max_residual
