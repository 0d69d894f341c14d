"""Decodes a video file or a directory of images as a stream of upright frames."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import av
import numpy as np
from av.stream import Disposition
from numpy.typing import NDArray
from PIL import Image as Pillow
from PIL import ImageOps

from hoi_pipeline.data.io.files import get_natural_sort_key, walk_files
from hoi_pipeline.data.io.frame_conversion import (
    FrameConverter,
    compute_display_width,
    read_orientation,
    read_sample_aspect_ratio,
)
from hoi_pipeline.data.io.hardware_decoding import (
    HWACCEL_VARIABLE,
    HardwareDecoding,
    create_hardware_decoding,
    get_requested_hwaccel,
)
from hoi_pipeline.data.io.video_files import IMAGE_SUFFIXES, open_video
from hoi_pipeline.data.limits import check_extent
from hoi_pipeline.data.notes import report_unused
from hoi_pipeline.errors import InputError

type Image = NDArray[np.uint8]
"""(height, width, 3) RGB."""

DEFAULT_FPS = 30.0


@dataclass(frozen=True, slots=True)
class Frame:
    """A decoded frame, converted to RGB on demand by `to_image()`.

    `to_thumbnail(width, height)` downscales it without a full-size conversion.
    """

    index: int
    time: float
    to_image: Callable[[], Image]
    to_thumbnail: Callable[[int, int], Image]


@dataclass(frozen=True, slots=True)
class Timeline:
    """The seconds of each frame, from 0, and the upright width and height."""

    times: NDArray[np.float64]
    size: tuple[int, int]


@dataclass(frozen=True, slots=True)
class Geometry:
    """A video's upright width and height, in stored pixels and in the square pixels of `Frame.to_image`."""

    stored_size: tuple[int, int]
    display_size: tuple[int, int]
    is_mirrored: bool


def read_geometry(path: Path) -> Geometry | None:
    """Decode the first frame. Return None for a directory of frames or an unreadable file."""
    if not path.is_file():
        return None
    try:
        with open_video(path) as container:
            stream = container.streams.video[0]
            sample_aspect_ratio = read_sample_aspect_ratio(path, stream)
            frame = next(container.decode(stream))
    except (av.FFmpegError, IndexError, StopIteration, InputError):
        return None
    orientation = read_orientation(frame)
    width = compute_display_width(frame.width, sample_aspect_ratio)
    if orientation.is_transposed:
        return Geometry((frame.height, frame.width), (frame.height, width), orientation.is_mirrored)
    return Geometry((frame.width, frame.height), (width, frame.height), orientation.is_mirrored)


def read_frames(
    path: Path, fps: float | None = None, frame_range: range | None = None, thread_count: int = 1
) -> Iterator[Frame]:
    """Yield the frames of `path`. `fps` applies to a directory of images and to a raw stream, which lack timestamps.

    If `frame_range` is set, yield the frames in that range, reindexed from 0.
    A `thread_count` above 1 decodes that many frames of a file concurrently.
    """
    frame_count = 0
    frames = (
        _read_directory_frames(path, fps or DEFAULT_FPS)
        if path.is_dir()
        else _decode_file_frames(path, fps, thread_count)
    )
    for frame in frames:
        if frame_range is None or frame.index in frame_range:
            frame_count += 1
            check_extent(path, frames=frame_count)
            yield frame if frame_range is None else replace(frame, index=frame_count - 1)
        elif frame.index >= frame_range.stop:
            break
    if not frame_count:
        raise InputError(f"{path} has no frames. Replace it or remove the clip.")


def measure_timeline(path: Path, fps: float | None = None) -> Timeline:
    """Decode all frames for their times, since the frame count in a header is often wrong."""
    frames = read_frames(path, fps)
    first_frame = next(frames)
    height, width = first_frame.to_image().shape[:2]
    return Timeline(np.array([first_frame.time, *(frame.time for frame in frames)]), (width, height))


def apply_frame_rate(timeline: Timeline, path: Path | None, fps: float | None) -> Timeline:
    """Return `timeline` at `fps`, which may have changed since `detect`, if `path` has no timestamps."""
    if path is None or fps is None:
        return timeline
    times = np.arange(len(timeline.times)) / fps
    if np.allclose(times, timeline.times) or _has_timestamps(path):
        return timeline
    return replace(timeline, times=times)


def estimate_frame_count(path: Path) -> int:
    """Estimate the frame count without decoding, for scheduling only. Return 0 if it is unknown."""
    if path.is_dir():
        return sum(entry.name.lower().endswith(IMAGE_SUFFIXES) for entry in walk_files(path))
    try:
        with open_video(path) as container:
            stream = container.streams.video[0]
            return stream.frames or round((container.duration or 0) / av.time_base * (stream.guessed_rate or 0))
    except (av.FFmpegError, IndexError):
        return 0


def read_stated_fps(path: Path, fps: float | None = None) -> float | None:
    """The frame rate in the file's header, or None for a directory of frames or an unreadable file.

    `fps` overrides the rate of a raw stream, as in `read_frames`.
    """
    if path.is_dir():
        return None
    try:
        with open_video(path) as container:
            stream = container.streams.video[0]
            if _is_raw_stream(container):
                return fps or float(stream.guessed_rate or DEFAULT_FPS)
            return float(stream.average_rate or stream.guessed_rate or 0) or None
    except (av.FFmpegError, IndexError):
        return None


def _has_timestamps(path: Path) -> bool:
    if path.is_dir():
        return False
    try:
        with open_video(path) as container:
            return not _is_raw_stream(container)
    except av.FFmpegError:
        return True


def _is_raw_stream(container: av.container.InputContainer) -> bool:
    has_no_timestamps = container.format.flags & av.format.Flags.no_timestamps.value
    return bool(has_no_timestamps) or container.format.name.endswith("_pipe")


def _report_stream_usage(path: Path, container: av.container.InputContainer, assumed_fps: float | None) -> None:
    if assumed_fps:
        report_unused(
            path,
            f"A raw stream has no timestamps, and is read at {assumed_fps:g} fps. "
            "If that is wrong, add an `fps` column to clips.csv.",
        )
    if any(Disposition.attached_pic not in stream.disposition for stream in container.streams.video[1:]):
        report_unused(path, "Only the first video stream is used. Export each other stream as its own file.")


def _read_directory_frames(directory: Path, fps: float) -> Iterator[Frame]:
    paths = sorted(
        (entry.path for entry in walk_files(directory) if entry.name.lower().endswith(IMAGE_SUFFIXES)),
        key=get_natural_sort_key,
    )
    for index, path in enumerate(paths):
        yield Frame(index, index / fps, functools.partial(_read_image, path), functools.partial(_read_thumbnail, path))


def _read_image(path: str) -> Image:
    try:
        with Pillow.open(path) as image:
            if image.mode in ("I", "F"):
                raise InputError(
                    f"{path} has signed or 32-bit samples, whose white level is undefined. "
                    "Save it with unsigned 8-bit or 16-bit samples."
                )
            upright = ImageOps.exif_transpose(image)
            if upright.mode.startswith("I;16"):
                # Pillow's `convert` clips 16-bit values to 255.
                upright = Pillow.fromarray((np.asarray(upright) >> 8).astype(np.uint8))
            return np.array(upright.convert("RGB"))
    except (OSError, ValueError, SyntaxError, Pillow.DecompressionBombError) as error:
        raise InputError(f"{path} is not a readable image ({error}). Replace it.") from error


def _read_thumbnail(path: str, width: int, height: int) -> Image:
    return np.array(Pillow.fromarray(_read_image(path)).resize((width, height), Pillow.Resampling.BOX))


def _build_corrupt_video_error(path: Path, cause: str) -> InputError:
    return InputError(f"{path} is truncated or damaged: {cause}. Copy or export the video again.")


def _open_for_decoding(path: Path) -> tuple[av.container.InputContainer, HardwareDecoding | None]:
    try:
        container = open_video(path)
    except av.error.ArgumentError as error:
        raise InputError(
            f"{path} is a playlist, an image, text or another unsupported format. Export it as one video file."
        ) from error
    requested_hwaccel = get_requested_hwaccel()
    if requested_hwaccel is None:
        return container, None
    with container:
        hardware = create_hardware_decoding(requested_hwaccel, container)
    hwaccel = hardware.hwaccel if hardware else None
    try:
        return open_video(path, hwaccel), hardware
    except (av.FFmpegError, RuntimeError) as error:
        raise InputError(
            f"{path} cannot be opened with {HWACCEL_VARIABLE}={requested_hwaccel} ({error}). "
            "Check the device and its driver, or unset the variable."
        ) from error


def _decode_file_frames(path: Path, fps: float | None, thread_count: int) -> Iterator[Frame]:
    index = 0
    start_time = None
    time = 0.0
    end_time = 0.0
    try:
        container, hardware = _open_for_decoding(path)
        with container:
            if not container.streams.video:
                raise InputError(f"{path} has no video stream. Replace it or remove the clip.")
            stream = container.streams.video[0]
            _check_byte_count(path, stream)
            if thread_count > 1:
                stream.codec_context.thread_type = "AUTO"
                stream.codec_context.thread_count = thread_count
            converter = FrameConverter(path, stream)
            is_raw_stream = _is_raw_stream(container)
            frame_rate = (fps if is_raw_stream else None) or float(stream.guessed_rate or DEFAULT_FPS)
            frame_period = 1 / frame_rate
            _report_stream_usage(path, container, frame_rate if is_raw_stream and not fps else None)
            for packet in container.demux():
                if packet.pts is not None and packet.time_base:
                    end_time = max(end_time, float((packet.pts + (packet.duration or 0)) * packet.time_base))
                if packet.stream is not stream:
                    continue
                frames = stream.decode(packet)
                if packet.is_corrupt or any(frame.is_corrupt for frame in frames):
                    raise _build_corrupt_video_error(path, f"frame {index} is incomplete")
                for frame in frames:
                    if hardware:
                        hardware.restore_color_properties(frame)
                    start_time = (frame.time or 0.0) if start_time is None else start_time
                    timestamp = -1.0 if frame.time is None else frame.time - start_time
                    if is_raw_stream:
                        time = index / frame_rate
                    elif index:
                        # AVI's timestamps can repeat or step back.
                        time = timestamp if timestamp > time else time + frame_period
                    yield Frame(
                        index,
                        time,
                        functools.partial(converter.convert_frame, frame),
                        functools.partial(converter.downscale_frame, frame),
                    )
                    index += 1
            declared_duration = (container.duration or 0) / av.time_base
            if "matroska" in container.format.name and end_time < declared_duration - max(0.1, 2 * frame_period):
                raise _build_corrupt_video_error(path, f"it ends at {end_time:.1f} of {declared_duration:.1f} seconds")
    except av.FFmpegError as error:
        raise _build_corrupt_video_error(path, f"decoding stopped at frame {index} ({error.strerror})") from error


def _check_byte_count(path: Path, stream: av.VideoStream) -> None:
    """Detect truncation by byte count: intact files, such as all of J-HMDB's, overstate their frame count."""
    with path.open("rb") as file:
        header = file.read(8)
    declared_size = int.from_bytes(header[4:], "little") if header.startswith(b"RIFF") else 0
    if declared_size == 0xFFFFFFFF:  # written to a pipe, so the length was never filled in
        declared_size = 0
    if len(stream.index_entries):
        last_entry = stream.index_entries[len(stream.index_entries) - 1]
        declared_size = max(declared_size, last_entry.pos + last_entry.size)
    if (size := path.stat().st_size) < declared_size:
        raise _build_corrupt_video_error(path, f"it has {size:,} of at least {declared_size:,} bytes")
