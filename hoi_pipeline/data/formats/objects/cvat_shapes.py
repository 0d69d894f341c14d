"""The axis-aligned bounds of the shapes in CVAT's XML."""

from collections.abc import Callable, Iterable
from xml.etree.ElementTree import Element

import numpy as np
from numpy.typing import NDArray

from hoi_pipeline.data.formats.objects.relative import compute_point_bounds, compute_rotated_bounds


def _parse_attributes(shape: Element, names: Iterable[str]) -> list[float]:
    return [float(shape.attrib[name]) for name in names]


def _parse_box(shape: Element) -> NDArray[np.float64]:
    corners = _parse_attributes(shape, ("xtl", "ytl", "xbr", "ybr"))
    return compute_rotated_bounds(corners, float(shape.get("rotation", 0)))


def _parse_points(shape: Element) -> NDArray[np.float64]:
    return compute_point_bounds([float(value) for value in shape.attrib["points"].replace(";", ",").split(",")])


def _parse_ellipse(shape: Element) -> NDArray[np.float64]:
    center_x, center_y, radius_x, radius_y = _parse_attributes(shape, ("cx", "cy", "rx", "ry"))
    angle = np.radians(float(shape.get("rotation", 0)))
    half_width = np.hypot(radius_x * np.cos(angle), radius_y * np.sin(angle))
    half_height = np.hypot(radius_x * np.sin(angle), radius_y * np.cos(angle))
    return np.array([center_x - half_width, center_y - half_height, center_x + half_width, center_y + half_height])


def _parse_mask(shape: Element) -> NDArray[np.float64]:
    left, top, width, height = _parse_attributes(shape, ("left", "top", "width", "height"))
    return np.array([left, top, left + width, top + height])


def _parse_cuboid(shape: Element) -> NDArray[np.float64]:
    names = [f"{axis}{corner}{face}" for face in "12" for corner in ("tl", "bl", "tr", "br") for axis in "xy"]
    return compute_point_bounds(_parse_attributes(shape, names))


BOUNDS_PARSERS: dict[str, Callable[[Element], NDArray[np.float64]]] = {
    "box": _parse_box,
    "polygon": _parse_points,
    "polyline": _parse_points,
    "points": _parse_points,
    "ellipse": _parse_ellipse,
    "mask": _parse_mask,
    "cuboid": _parse_cuboid,
}
"""By element tag. Skeletons and tags are not objects."""
