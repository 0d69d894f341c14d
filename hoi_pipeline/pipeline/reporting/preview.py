"""Preview images and videos of a clip, which reveal a wrong joint layout, a frame offset or a poor detector."""

import io
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hoi_pipeline.data.io.files import write_atomically
from hoi_pipeline.data.io.video import Image
from hoi_pipeline.features.storage import CachedClip
from hoi_pipeline.pipeline.reporting.drawing import MAX_RAW_BOXES, FrameRenderer, format_frame_caption
from hoi_pipeline.pipeline.reporting.timeline_panel import TimelinePanel, TimelineSegment
from hoi_pipeline.pipeline.reporting.video_writer import write_video


def render_preview(
    clip: CachedClip,
    video_path: Path | None,
    *,
    height: int,
    show_joint_names: bool = False,
    candidate_frames: NDArray[Any] | None = None,
) -> bytes:
    """Return a JPEG of three of `candidate_frames`. Left joints are blue, and right joints are orange."""
    renderer = FrameRenderer(clip, video_path, min_height=height, max_height=height)
    strip = renderer.render_strip(3, show_joint_names=show_joint_names, candidate_frames=candidate_frames)
    buffer = io.BytesIO()
    strip.save(buffer, "JPEG", quality=85)
    return buffer.getvalue()


def write_preview(path: Path, clip: CachedClip, video_path: Path | None) -> None:
    write_atomically(path, render_preview(clip, video_path, height=540, show_joint_names=True))


def write_preview_video(path: Path, clip: CachedClip, video_path: Path | None) -> None:
    """Write every sample of `clip` with its unfiltered boxes and their scores, above a timeline of its labels."""
    renderer = FrameRenderer(clip, video_path, show_raw_boxes=True)
    panel = TimelinePanel(_build_label_rows(clip), len(clip.times), renderer.image_size)
    box_counts = np.bincount(clip.instances.frame, minlength=len(clip.times))

    def render_frames() -> Iterator[tuple[float, Image]]:
        for frame_index, image in enumerate(renderer.read_backgrounds(range(len(clip.times)))):
            caption = format_frame_caption(clip, frame_index)
            if box_counts[frame_index] > MAX_RAW_BOXES:
                caption += f", top {MAX_RAW_BOXES} of {box_counts[frame_index]} boxes"
            renderer.render_frame(image, frame_index, [caption])
            yield clip.times[frame_index] - clip.times[0], np.asarray(panel.attach_to_frame(image, frame_index))

    write_video(path, render_frames())


def _build_label_rows(clip: CachedClip) -> dict[str, list[TimelineSegment]]:
    rows = {"": [TimelineSegment(0, len(clip.times), clip.label)]} if clip.label else {}
    for start, end, class_index, track_index in clip.segments.tolist():
        rows.setdefault(clip.tracks[track_index], []).append(TimelineSegment(start, end, clip.classes[class_index]))
    return rows
