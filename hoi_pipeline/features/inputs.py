"""Reads one clip's skeleton, boxes and timeline, for `build-cache`, `check` and `predict`."""

import contextlib
import dataclasses
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from hoi_pipeline.data.dataset import Clip, Dataset
from hoi_pipeline.data.io.video import Timeline, apply_frame_rate, measure_timeline
from hoi_pipeline.data.structures.boxes import Boxes
from hoi_pipeline.data.structures.skeleton import Skeleton
from hoi_pipeline.detection.storage import Detections, check_anamorphic_video_exists, read_detections
from hoi_pipeline.errors import InputError
from hoi_pipeline.features.pose_filter import build_filtered_skeleton


class ClipInputs(NamedTuple):
    """The arguments of `build_clip`. `assumed_fps` is `default_fps` if that was used."""

    skeleton: Skeleton | None
    boxes: Boxes
    timeline: Timeline | None
    assumed_fps: float | None = None


@contextlib.contextmanager
def _collect_errors(problems: list[str] | None) -> Iterator[None]:
    """Append an `InputError` to `problems`, or propagate it if `problems` is None."""
    try:
        yield
    except InputError as error:
        if problems is None:
            raise
        problems.append(str(error))


def _load_detections(clip: Clip, source: Path | Detections) -> Detections:
    if not isinstance(source, Path):
        return source
    detections = read_detections(source)
    check_anamorphic_video_exists(clip, source)
    return detections


def read_inputs(
    dataset: Dataset,
    clip: Clip,
    objects: str,
    detections: Path | Detections | None,
    *,
    problems: list[str] | None = None,
    poses: bool = True,
    default_fps: float | None = None,
) -> ClipInputs:
    """Read the inputs of `clip` from its files and its detections.

    Args:
        objects: the source of the boxes: "detected", "provided" or "none".
        detections: the clip's detections, or the path of their file.
        problems: if not None, errors are appended to it instead of raised, and the video is always opened.
        poses: whether to read the clip's pose files.
        default_fps: the frame rate of a clip that has no video, stated rate or timestamps.
    """
    clip_detections = None
    timeline = None
    with _collect_errors(problems):
        if detections is not None:
            clip_detections = _load_detections(clip, detections)
            timeline = apply_frame_rate(clip_detections.timeline, clip.video, clip.fps)
        elif clip.video and (dataset.measure_videos or problems is not None):
            timeline = measure_timeline(clip.video, clip.fps)
    if timeline:
        clip = dataclasses.replace(clip, size=timeline.size, frames=len(timeline.times))

    skeleton = None
    with _collect_errors(problems):
        if clip_detections and clip_detections.poses and not clip.poses:
            skeleton = build_filtered_skeleton(clip_detections, clip.video or clip.id)
        elif poses:
            skeleton = dataset.read_skeleton(clip)

    assumed_fps = None
    has_timestamps = skeleton is not None and skeleton.times is not None
    if not (timeline or clip.fps or clip.pose_fps or has_timestamps):
        assumed_fps = default_fps
        clip = dataclasses.replace(clip, fps=default_fps)

    boxes = Boxes.of()
    with _collect_errors(problems):
        if objects == "detected" and clip_detections:
            boxes = clip_detections.boxes
        elif objects == "provided" and clip.objects:
            sample_count = len(skeleton) if skeleton else None
            boxes = dataset.read_objects(dataclasses.replace(clip, frames=clip.frames or sample_count))
    return ClipInputs(skeleton, boxes, timeline, assumed_fps)
