"""Draws a clip's skeletons and boxes on its frames."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image as PillowImage
from PIL import ImageDraw

from hoi_pipeline.data.io.video import read_frames
from hoi_pipeline.data.structures.boxes import compute_iou
from hoi_pipeline.features.object_filter import DUPLICATE_IOU, filter_clip_objects
from hoi_pipeline.features.slots import fill_slots
from hoi_pipeline.features.storage import CachedClip
from hoi_pipeline.pipeline.reporting.text_layout import TextLabel, draw_labels, load_font

_LEFT_COLOR = "#3fa7ff"
_RIGHT_COLOR = "#ff9f1c"
_DEFAULT_COLOR = "#ffffff"
_BOX_COLOR = "#8d99ae"
_BACKGROUND_COLOR = "#22262e"
_DEFAULT_IMAGE_SIZE = (640, 480)
_MAX_NAMED_JOINTS = 33
_MIN_FONT_SIZE = 10
_LINE_SPACING = 1.4
MAX_RAW_BOXES = 15
"""The unfiltered boxes drawn per frame. A detector at a low threshold returns up to a hundred."""


class HighlightedBox(NamedTuple):
    """`corners` are x1, y1, x2, y2 as fractions of the image."""

    corners: NDArray[Any]
    caption: str
    color: str


class PersonCaption(NamedTuple):
    """The `lines` to draw above the person at `person_index` of the skeleton."""

    person_index: int
    lines: Sequence[str]
    color: str


def format_frame_caption(clip: CachedClip, frame_index: int) -> str:
    """Return `frame_index` and the ground-truth labels of that frame."""
    class_names = [clip.classes[label] for label in clip.labels[frame_index] if label >= 0]
    return ", ".join([f"frame {frame_index}", *class_names])


class FrameRenderer:
    """Renders the frames of a cached clip, scaled to a height from `min_height` to `max_height` pixels.

    Boxes are filtered as for a model. With `show_raw_boxes`, the top-scoring unfiltered boxes are drawn, with scores.
    """

    def __init__(
        self,
        clip: CachedClip,
        video_path: Path | None,
        *,
        min_height: int = 480,
        max_height: int = 1080,
        show_raw_boxes: bool = False,
    ) -> None:
        if show_raw_boxes:
            self._clip = replace(clip, objects=fill_slots(clip.instances, len(clip.times), MAX_RAW_BOXES))
        else:
            self._clip = filter_clip_objects(clip)
        self._shows_scores = show_raw_boxes
        self._video_path = video_path
        layout = clip.skeleton.layout
        pixels = clip.skeleton.pixels if clip.size else None
        source_size = np.array(clip.size if clip.size and (pixels is not None or video_path) else _DEFAULT_IMAGE_SIZE)
        scale = np.clip(source_size[1], min_height, max_height) / source_size[1]
        self._image_size = (source_size * scale).round().astype(int)
        self._line_width = max(round(self._image_size[1] / 240), 1)
        self._joint_positions = self._project_joints() if pixels is None else pixels * scale
        self._joint_colors = [_DEFAULT_COLOR] * len(layout.names)
        for left_joint, right_joint in layout.pairs:
            self._joint_colors[left_joint] = _LEFT_COLOR
            self._joint_colors[right_joint] = _RIGHT_COLOR

    @property
    def image_size(self) -> tuple[int, int]:
        return int(self._image_size[0]), int(self._image_size[1])

    def _project_joints(self) -> NDArray[Any]:
        """Return an orthographic front view that fits the image, for joints that have no pixel coordinates."""
        skeleton = self._clip.skeleton
        vertical_axis = "xyz".index(skeleton.up[-1])
        horizontal_axis = 1 if vertical_axis == 0 else 0
        vertical_sign = 1 if skeleton.up.startswith("-") else -1
        positions = skeleton.joints[..., [horizontal_axis, vertical_axis]] * [1, vertical_sign]
        if not skeleton.valid.any():
            return positions
        min_corner = positions[skeleton.valid].min(0)
        max_corner = positions[skeleton.valid].max(0)
        scale = 0.8 * (self._image_size / np.maximum(max_corner - min_corner, 1e-9)).min()
        return (positions - (min_corner + max_corner) / 2) * scale + self._image_size / 2

    def read_backgrounds(self, frame_indices: Sequence[int]) -> Iterator[PillowImage.Image]:
        """Yield the video frame for each of the ascending `frame_indices`, or a solid color where there is none."""
        image_size = tuple(self._image_size)
        video_frames = read_frames(self._video_path) if self._video_path and self._video_path.exists() else iter(())
        frame = None
        for video_index in self._clip.frames[list(frame_indices)]:
            while (frame is None or frame.index < video_index) and (next_frame := next(video_frames, None)):
                frame = next_frame
            if frame is not None and frame.index == video_index:
                yield PillowImage.fromarray(frame.to_image()).resize(image_size, PillowImage.Resampling.BILINEAR)
            else:
                yield PillowImage.new("RGB", image_size, _BACKGROUND_COLOR)

    def render_frame(
        self,
        image: PillowImage.Image,
        frame_index: int,
        caption_lines: Sequence[str] = (),
        active_boxes: Sequence[HighlightedBox] = (),
        person_captions: Sequence[PersonCaption] = (),
        *,
        show_joint_names: bool = False,
    ) -> PillowImage.Image:
        """Draw on `image` in place, and return it."""
        canvas = ImageDraw.Draw(image)
        labels = self._build_caption_labels(caption_lines)
        for person_caption in person_captions:
            labels += self._build_person_labels(frame_index, person_caption)
        labels += self._draw_boxes(canvas, frame_index, active_boxes)
        joint_labels = self._draw_skeletons(canvas, frame_index)
        if show_joint_names and len(self._clip.skeleton.layout.names) <= _MAX_NAMED_JOINTS:
            labels += joint_labels
        draw_labels(image, labels)
        return image

    def render_strip(
        self, frame_count: int, *, show_joint_names: bool = False, candidate_frames: NDArray[Any] | None = None
    ) -> PillowImage.Image:
        """Render `frame_count` evenly spaced `candidate_frames` in a row; by default, frames that have a person."""
        clip = self._clip
        if candidate_frames is None:
            candidate_frames = np.flatnonzero(clip.skeleton.valid.any((1, 2)))
        if not len(candidate_frames):
            candidate_frames = np.arange(len(clip.times))
        positions = (np.arange(frame_count) + 0.5) * len(candidate_frames) / frame_count
        frame_indices = candidate_frames[positions.astype(int)].tolist()
        width, height = self._image_size
        strip = PillowImage.new("RGB", (frame_count * width, height))
        for column, image in enumerate(self.read_backgrounds(frame_indices)):
            frame_index = frame_indices[column]
            caption = format_frame_caption(clip, frame_index)
            self.render_frame(image, frame_index, [caption], show_joint_names=show_joint_names and column == 0)
            strip.paste(image, (column * width, 0))
        return strip

    def _scale_font_size(self, relative_size: int) -> int:
        """Convert `relative_size` from line widths to pixels."""
        return max(relative_size * self._line_width, _MIN_FONT_SIZE)

    def _build_caption_labels(self, lines: Sequence[str]) -> list[TextLabel]:
        font_size = self._scale_font_size(11)
        left = 4 * self._line_width
        return [
            TextLabel(
                line, (left, number * _LINE_SPACING * font_size), _DEFAULT_COLOR, font_size, has_leader_line=False
            )
            for number, line in enumerate(lines, 1)
        ]

    def _build_person_labels(self, frame_index: int, caption: PersonCaption) -> list[TextLabel]:
        is_valid = self._clip.skeleton.valid[frame_index, caption.person_index]
        if not is_valid.any():
            return []
        positions = self._joint_positions[frame_index, caption.person_index, is_valid]
        font_size = self._scale_font_size(9)
        labels = []
        for index, line in enumerate(caption.lines):
            left = np.median(positions[:, 0]) - load_font(font_size).getlength(line) / 2
            bottom = positions[:, 1].min() - (len(caption.lines) - index) * _LINE_SPACING * font_size
            labels.append(TextLabel(line, (float(left), float(bottom)), caption.color, font_size))
        return labels

    def _draw_boxes(
        self, canvas: ImageDraw.ImageDraw, frame_index: int, active_boxes: Sequence[HighlightedBox]
    ) -> list[TextLabel]:
        """Draw the outlines, and return the labels: those of `active_boxes`, then the others by descending score."""
        slots = self._clip.objects
        is_drawn = slots.valid[frame_index]
        for active_box in active_boxes:
            is_drawn = is_drawn & (compute_iou(slots.boxes[frame_index], active_box.corners) <= DUPLICATE_IOU)
        labels = []
        for slot in np.flatnonzero(is_drawn):
            caption = self._clip.instances.vocabulary[slots.categories[frame_index, slot]]
            if self._shows_scores:
                caption += f" {slots.scores[frame_index, slot]:.0%}"
            anchor = self._draw_outline(canvas, slots.boxes[frame_index, slot], _BOX_COLOR, self._line_width)
            labels.append(TextLabel(caption, anchor, _DEFAULT_COLOR, self._scale_font_size(7)))
        active_labels = []
        for active_box in active_boxes:
            anchor = self._draw_outline(canvas, active_box.corners, active_box.color, 2 * self._line_width)
            active_labels.append(TextLabel(active_box.caption, anchor, active_box.color, self._scale_font_size(7)))
        return active_labels + labels

    def _draw_outline(
        self, canvas: ImageDraw.ImageDraw, corners: NDArray[Any], color: str, width: int
    ) -> tuple[float, float]:
        """Draw a box, and return its top left corner in pixels."""
        box = (corners * np.tile(self._image_size, 2)).tolist()
        canvas.rectangle(box, outline=color, width=width)
        return box[0], box[1]

    def _draw_skeletons(self, canvas: ImageDraw.ImageDraw, frame_index: int) -> list[TextLabel]:
        """Draw every person, and return a label with the name of each joint."""
        skeleton = self._clip.skeleton
        layout = skeleton.layout
        frame_positions = self._joint_positions[frame_index].clip(-1e4, 1e4)
        labels = []
        for positions, is_valid in zip(frame_positions, skeleton.valid[frame_index], strict=True):
            for joint in np.flatnonzero(is_valid):
                color = self._joint_colors[joint]
                parent = layout.parents[joint]
                if parent >= 0 and is_valid[parent]:
                    canvas.line([*positions[joint], *positions[parent]], color, self._line_width + 1)
                canvas.circle(tuple(positions[joint]), 1.5 * self._line_width, color)
                labels.append(TextLabel(layout.names[joint], tuple(positions[joint]), color, self._scale_font_size(5)))
        return labels
