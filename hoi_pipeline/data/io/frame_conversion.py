"""Converts a decoded video frame to what a player displays: 8-bit SDR RGB, upright, with square pixels."""

import functools
import struct
import threading
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple

import av
import av.filter
import numpy as np
from av.sidedata.sidedata import SideDataContainer
from av.video.reformatter import ColorTrc, VideoReformatter
from numpy.typing import NDArray

from hoi_pipeline.errors import InputError

_SQUARE_PIXEL_TOLERANCE = 0.01
"""Encoders write sample aspect ratios such as 1280:1281 to compensate for an even frame width."""
_MAX_SAMPLE_ASPECT_RATIO = 8
HDR_TRANSFERS = (ColorTrc.SMPTE2084, ColorTrc.ARIB_STD_B67)
_TONE_MAPPING_OPTIONS = "out_transfer=iec61966-2-1:out_primaries=bt709:intent=perceptual"
_TONE_MAPPING_LOCK = threading.Lock()
_UNSUPPORTED_MATRICES = {
    3: "reserved",
    8: "YCgCo",
    10: "BT.2020 constant luminance",
    11: "SMPTE 2085",
    12: "chromaticity-derived",
    13: "chromaticity-derived constant luminance",
    14: "ICtCp",
    15: "IPT-C2",
    16: "YCgCo-Re",
    17: "YCgCo-Ro",
}
"""Matrix coefficients of ITU-T H.273 that libswscale rejects."""


@dataclass(frozen=True, slots=True)
class Orientation:
    """One of the eight orientations: an optional transposition, followed by flips."""

    is_transposed: bool = False
    flips_x: bool = False
    flips_y: bool = False

    @property
    def is_mirrored(self) -> bool:
        return self.is_transposed ^ self.flips_x ^ self.flips_y

    def transform_image(self, image: NDArray[Any]) -> NDArray[np.uint8]:
        if self.is_transposed:
            image = image.swapaxes(0, 1)
        if self.flips_x:
            image = image[:, ::-1]
        if self.flips_y:
            image = image[::-1]
        return np.ascontiguousarray(image, np.uint8)


def read_orientation(frame: av.VideoFrame) -> Orientation:
    # `frame.side_data` creates a reference cycle, which keeps the pixels until the next garbage collection.
    matrix = SideDataContainer(frame).get("DISPLAYMATRIX")  # type: ignore[call-arg]  # the stub lacks __init__
    if matrix is None:
        return Orientation()
    # libavutil/display.h: (x, y) is displayed at (a * x + c * y, b * x + d * y).
    a, b, _, c, d = struct.unpack_from("5i", bytes(matrix))
    if abs(b) > abs(a):
        return Orientation(is_transposed=True, flips_x=c < 0, flips_y=b < 0)
    return Orientation(flips_x=a < 0, flips_y=d < 0)


def read_sample_aspect_ratio(path: Path, stream: av.VideoStream) -> Fraction:
    """Return the width of a stored pixel over its height, or 1 if the pixels are nearly square."""
    ratio = stream.sample_aspect_ratio
    if not ratio or abs(float(ratio) - 1) <= _SQUARE_PIXEL_TOLERANCE:
        return Fraction(1)
    if not 1 / _MAX_SAMPLE_ASPECT_RATIO <= float(ratio) <= _MAX_SAMPLE_ASPECT_RATIO:
        raise InputError(
            f"{path} has a sample aspect ratio of {ratio}, outside 1/{_MAX_SAMPLE_ASPECT_RATIO} to "
            f"{_MAX_SAMPLE_ASPECT_RATIO}. Export the video again with square pixels."
        )
    return Fraction(ratio.numerator, ratio.denominator)


def compute_display_width(stored_width: int, sample_aspect_ratio: Fraction) -> int:
    return max(1, round(stored_width * sample_aspect_ratio))


class _HdrFormat(NamedTuple):
    video_size: str
    pixel_format: str
    colorspace: int
    color_range: int
    transfer: int
    primaries: int


@functools.lru_cache(maxsize=4)
def _build_tone_mapping_graph(hdr_format: _HdrFormat) -> av.filter.Graph:
    """Cached across videos, because libswscale takes seconds to compute the lookup table."""
    graph = av.filter.Graph()
    source = graph.add(
        "buffer",
        video_size=hdr_format.video_size,
        pix_fmt=hdr_format.pixel_format,
        colorspace=str(hdr_format.colorspace),
        range=str(hdr_format.color_range),
        time_base="1/1",
    )
    scale = graph.add("scale", _TONE_MAPPING_OPTIONS)
    graph.link_nodes(source, scale, graph.add("format", "rgb24"), graph.add("buffersink")).configure()
    return graph


def _tone_map_frame(frame: av.VideoFrame) -> av.VideoFrame:
    hdr_format = _HdrFormat(
        video_size=f"{frame.width}x{frame.height}",
        pixel_format=frame.format.name,
        colorspace=frame.colorspace,
        color_range=frame.color_range,
        transfer=frame.color_trc,
        primaries=frame.color_primaries,
    )
    with _TONE_MAPPING_LOCK:
        graph = _build_tone_mapping_graph(hdr_format)
        graph.vpush(frame)
        return graph.vpull()


class FrameConverter:
    """Converts the frames of the video at `path`."""

    def __init__(self, path: Path, stream: av.VideoStream) -> None:
        self._path = path
        self._sample_aspect_ratio = read_sample_aspect_ratio(path, stream)
        self._downscaler = VideoReformatter()
        self._downscaler_lock = threading.Lock()

    def convert_frame(self, frame: av.VideoFrame) -> NDArray[np.uint8]:
        width = compute_display_width(frame.width, self._sample_aspect_ratio)
        image = self._convert_to_rgb(frame, VideoReformatter(), (width, frame.height), "BILINEAR")
        return read_orientation(frame).transform_image(image)

    def downscale_frame(self, frame: av.VideoFrame, width: int, height: int) -> NDArray[np.uint8]:
        orientation = read_orientation(frame)
        size = (height, width) if orientation.is_transposed else (width, height)
        with self._downscaler_lock:
            return orientation.transform_image(self._convert_to_rgb(frame, self._downscaler, size, "AREA"))

    def _convert_to_rgb(
        self, frame: av.VideoFrame, reformatter: VideoReformatter, size: tuple[int, int], interpolation: str
    ) -> NDArray[Any]:
        try:
            sdr_frame = _tone_map_frame(frame) if frame.color_trc in HDR_TRANSFERS else frame
            return reformatter.reformat(sdr_frame, *size, "rgb24", interpolation=interpolation).to_ndarray()
        except (OSError, av.FFmpegError) as error:
            matrix = _UNSUPPORTED_MATRICES.get(frame.colorspace, frame.colorspace)
            raise InputError(
                f"{self._path} cannot be converted to RGB (pixel format {frame.format.name}, colour matrix {matrix}, "
                f"transfer characteristic {frame.color_trc}: {error.strerror}). Export it again as BT.709 video."
            ) from error
