"""Draws text labels on an image so that they neither overlap nor leave the image."""

import functools
import importlib.util
import math
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image as PillowImage
from PIL import ImageDraw, ImageFont

type Rectangle = tuple[int, int, int, int]

_MAX_TEXT_LENGTH = 200


class TextLabel(NamedTuple):
    """One line of `text`. `anchor` is the preferred position of its bottom left corner, in pixels."""

    text: str
    anchor: tuple[float, float]
    color: str
    font_size: int
    has_leader_line: bool = True


@functools.cache
def load_font(size: int) -> ImageFont.FreeTypeFont:
    """Load matplotlib's DejaVu Sans. It has accents, Greek and Cyrillic, which Pillow's default font lacks."""
    spec = importlib.util.find_spec("matplotlib")
    assert spec
    assert spec.origin
    return ImageFont.truetype(Path(spec.origin).parent / "mpl-data" / "fonts" / "ttf" / "DejaVuSans.ttf", size)


@functools.lru_cache(maxsize=1024)
def truncate_text(text: str, font_size: int, max_width: int) -> str:
    """Return `text` as one line, ending in an ellipsis if it would be wider than `max_width` pixels."""
    font = load_font(font_size)
    line = " ".join(text.split())
    if font.getlength(line) <= max_width:
        return line
    line = line[:_MAX_TEXT_LENGTH]
    while line and font.getlength(f"{line}…") > max_width:
        line = line[:-1]
    return f"{line}…"


def find_free_rectangle(
    preferred: Rectangle, occupied: list[Rectangle], image_size: tuple[int, int]
) -> Rectangle | None:
    """Return the nearest translation of `preferred` that is inside the image and intersects none of `occupied`."""
    top_left = np.array(preferred[:2])
    size: NDArray[Any] = preferred[2:] - top_left
    max_top_left: NDArray[Any] = image_size - size
    if (max_top_left < 0).any():
        return None
    obstacles: NDArray[Any] = np.array(occupied, int).reshape(-1, 4)
    # On each axis, the optimum has the preferred coordinate, or is adjacent to an obstacle or to the image border.
    coordinates: NDArray[Any] = np.vstack([top_left, obstacles[:, 2:], obstacles[:, :2] - size]).clip(0, max_top_left)
    overlaps: NDArray[Any] = (coordinates[:, None] < obstacles[:, 2:]) & (
        coordinates[:, None] + size > obstacles[:, :2]
    )
    is_blocked: NDArray[Any] = overlaps[..., 0] @ overlaps[..., 1].T
    if is_blocked.all():
        return None
    squared_offsets: NDArray[Any] = (coordinates - top_left) ** 2
    distances: NDArray[Any] = np.where(is_blocked, np.inf, np.add.outer(*squared_offsets.T))
    x_index, y_index = np.unravel_index(distances.argmin(), distances.shape)
    left = int(coordinates[x_index, 0])
    top = int(coordinates[y_index, 1])
    return left, top, left + int(size[0]), top + int(size[1])


def draw_labels(image: PillowImage.Image, labels: list[TextLabel]) -> None:
    """Draw `labels`, in descending priority. A displaced label gets a leader line; one with no free area is omitted."""
    canvas = ImageDraw.Draw(image)
    rectangles: list[Rectangle] = []
    visible_labels = []
    for label in labels:
        padding = _get_stroke_width(label)
        text = truncate_text(label.text, label.font_size, image.width - 2 * padding)
        font = load_font(label.font_size)
        width = math.ceil(font.getlength(text)) + 2 * padding
        height = sum(font.getmetrics()) + padding
        left = round(min(max(label.anchor[0], 0), image.width))
        bottom = round(min(max(label.anchor[1], 0), image.height))
        rectangle = find_free_rectangle((left, bottom - height, left + width, bottom), rectangles, image.size)
        if rectangle is None:
            continue
        if label.has_leader_line:
            nearest_point = np.clip((left, bottom), rectangle[:2], rectangle[2:])
            canvas.line([left, bottom, *nearest_point.tolist()], label.color)
        rectangles.append(rectangle)
        visible_labels.append(label._replace(text=text))
    for label, rectangle in zip(visible_labels, rectangles, strict=True):
        stroke_width = _get_stroke_width(label)
        position = (rectangle[0] + stroke_width, rectangle[1])
        font = load_font(label.font_size)
        canvas.text(position, label.text, label.color, font, stroke_width=stroke_width, stroke_fill="black")


def _get_stroke_width(label: TextLabel) -> int:
    return max(label.font_size // 7, 1)
