"""Estimates a clip's length without decoding its video."""

from hoi_pipeline.data.dataset import Clip
from hoi_pipeline.data.formats.labels.time_units import ClipLength
from hoi_pipeline.data.formats.poses import read_pose_detections
from hoi_pipeline.data.io.video import DEFAULT_FPS, estimate_frame_count, read_stated_fps
from hoi_pipeline.errors import InputError


def read_stated_length(clip: Clip) -> ClipLength | None:
    """Read the length from `clips.csv` and the video's header. Return None without a frame count and a frame rate."""
    frame_count = clip.frames or (estimate_frame_count(clip.video) if clip.video else 0)
    fps = (read_stated_fps(clip.video, clip.fps) if clip.video else None) or clip.fps
    return ClipLength(frame_count, frame_count / fps) if frame_count and fps else None


def estimate_fps(clip: Clip) -> float:
    return (read_stated_fps(clip.video, clip.fps) if clip.video else None) or clip.fps or clip.pose_fps or DEFAULT_FPS


def estimate_length(clip: Clip) -> ClipLength | None:
    """Return the stated length, or else that of the pose file. The frame rate defaults to `DEFAULT_FPS`."""
    if length := read_stated_length(clip):
        return length
    fps = clip.fps or clip.pose_fps or DEFAULT_FPS
    if frame_count := clip.frames or (estimate_frame_count(clip.video) if clip.video else 0):
        return ClipLength(frame_count, frame_count / fps)
    if not clip.poses:
        return None
    try:
        poses = read_pose_detections(clip.poses, clip.id)
    except InputError:
        return None  # Reported for this clip when it is cached.
    duration = poses.frame_count / (clip.pose_fps or fps)
    if poses.times is not None and len(poses.times):
        duration = float(poses.times[-1])
    return ClipLength(round(duration * clip.fps) if clip.fps else poses.frame_count, duration)
