"""The panel below a rendered video: a row of segments per label track, a legend and a cursor."""

import colorsys
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from PIL import Image as PillowImage
from PIL import ImageDraw

from hoi_pipeline.pipeline.reporting.text_layout import load_font, truncate_text

_BACKGROUND_COLOR = "#14171c"
_UNLABELLED_COLOR = "#343a46"
_TEXT_COLOR = "#ffffff"
_HUE_STEP = 0.618
"""The golden ratio's fractional part, which keeps any number of consecutive hues far apart."""
_MIN_FONT_SIZE = 11


class TimelineSegment(NamedTuple):
    """`start` and the exclusive `end` are sample indices."""

    start: int
    end: int
    label: str


def _compute_class_color(class_index: int) -> tuple[int, ...]:
    hue = (0.58 + class_index * _HUE_STEP) % 1
    return tuple(round(255 * channel) for channel in colorsys.hls_to_rgb(hue, 0.7, 0.75))


class TimelinePanel:
    """`rows` has the segments by row title, and `sample_count` is the length of the clip."""

    def __init__(
        self, rows: Mapping[str, Sequence[TimelineSegment]], sample_count: int, image_size: tuple[int, int]
    ) -> None:
        self._width, image_height = image_size
        self._sample_count = sample_count
        self._font_size = max(image_height // 36, _MIN_FONT_SIZE)
        self._font = load_font(self._font_size)
        self._margin = self._font_size // 2
        self._row_height = self._font_size + 2 * self._margin
        titles = [truncate_text(title, self._font_size, self._width // 4) for title in rows]
        title_width = round(max(map(self._font.getlength, titles), default=0))
        self._bar_left = self._margin + (title_width + self._margin if title_width else 0)
        self._bar_width = max(self._width - self._margin - self._bar_left, 1)
        self._rows_bottom = self._margin + max(len(rows), 1) * self._row_height
        labels = sorted({segment.label for segments in rows.values() for segment in segments})
        self._colors = {label: _compute_class_color(index) for index, label in enumerate(labels)}
        legend_positions = self._compute_legend_positions()
        height = max((top + self._row_height for _, top in legend_positions), default=self._rows_bottom)
        self._image = PillowImage.new("RGB", (self._width, height + self._margin), _BACKGROUND_COLOR)
        canvas = ImageDraw.Draw(self._image)
        for index, (title, segments) in enumerate(zip(titles or [""], rows.values() or [()], strict=True)):
            self._draw_row(canvas, self._margin + index * self._row_height, title, segments)
        self._draw_legend(canvas, legend_positions)

    def attach_to_frame(self, frame: PillowImage.Image, sample_index: int) -> PillowImage.Image:
        """Return `frame` with the panel below it, and the cursor at `sample_index`."""
        image = PillowImage.new("RGB", (self._width, frame.height + self._image.height))
        image.paste(frame)
        image.paste(self._image, (0, frame.height))
        x = self._convert_to_x(sample_index + 0.5)
        cursor = [x - 2, frame.height + self._margin // 2, x + 2, frame.height + self._rows_bottom]
        ImageDraw.Draw(image).rectangle(cursor, _TEXT_COLOR, outline="black")
        return image

    def _convert_to_x(self, sample_index: float) -> int:
        return self._bar_left + round(self._bar_width * sample_index / self._sample_count)

    def _format_legend_text(self, label: str) -> str:
        return truncate_text(label, self._font_size, self._width - 2 * self._row_height)

    def _compute_legend_positions(self) -> list[tuple[int, int]]:
        """Return the top left corner of each class's entry, wrapping at the panel's width."""
        positions = []
        left = self._margin
        top = self._rows_bottom
        for label in self._colors:
            entry_width = self._row_height + round(self._font.getlength(self._format_legend_text(label)))
            if left + entry_width > self._width and left > self._margin:
                left = self._margin
                top += self._row_height
            positions.append((left, top))
            left += entry_width + self._margin
        return positions

    def _draw_legend(self, canvas: ImageDraw.ImageDraw, positions: list[tuple[int, int]]) -> None:
        for (label, color), (left, top) in zip(self._colors.items(), positions, strict=True):
            swatch_top = top + self._margin
            canvas.rectangle([left, swatch_top, left + self._font_size, swatch_top + self._font_size], color)
            text_position = (left + self._font_size + self._margin, top + self._row_height / 2)
            canvas.text(text_position, self._format_legend_text(label), _TEXT_COLOR, self._font, "lm")

    def _draw_row(self, canvas: ImageDraw.ImageDraw, top: int, title: str, segments: Sequence[TimelineSegment]) -> None:
        bottom = top + self._row_height - self._margin // 2
        center_y = (top + bottom) / 2
        canvas.text((self._margin, center_y), title, _TEXT_COLOR, self._font, "lm")
        canvas.rectangle([self._bar_left, top, self._bar_left + self._bar_width - 1, bottom], _UNLABELLED_COLOR)
        for segment in segments:
            left = self._convert_to_x(segment.start)
            right = max(self._convert_to_x(segment.end) - 1, left)
            canvas.rectangle([left, top, right, bottom], self._colors[segment.label])
            text = self._format_legend_text(segment.label)
            if self._font.getlength(text) + self._margin <= right - left:
                canvas.text(((left + right) / 2, center_y), text, "black", self._font, "mm")
