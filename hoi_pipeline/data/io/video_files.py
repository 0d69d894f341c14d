"""Decides which files are videos, and opens them so that FFmpeg reads no other file or address."""

import functools
import itertools
import re
from pathlib import Path

import av
from av.codec.hwaccel import HWAccel
from av.stream import Disposition

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".webp", ".tif", ".tiff")
"""The suffixes of the files in a directory of frames."""
PREFERRED_VIDEO_SUFFIXES = (".mp4", ".avi", ".mov", ".mkv", ".webm", ".m4v", ".mpg", ".mpeg", ".wmv", ".mts", ".flv")
"""These take precedence over another video of the same name, such as a raw stream or an animated preview."""
_UNAMBIGUOUS_VIDEO_SUFFIXES = (
    *PREFERRED_VIDEO_SUFFIXES,
    *(".h264", ".h265", ".hevc", ".m2ts", ".m2v", ".mxf", ".ogv", ".vob", ".dv", ".y4m", ".ivf"),
    *(".mjpeg", ".mjpg", ".f4v", ".divx"),
)
VIDEO_SUFFIXES = (*_UNAMBIGUOUS_VIDEO_SUFFIXES, ".ts", ".gif", ".apng", ".3gp", ".3g2", ".asf", ".ogg", ".nut", ".dav")
"""Removed from a video's name where another file refers to it. `.264` is omitted, since `take.264` can be a clip."""
_NON_VIDEO_SUFFIXES = (
    *IMAGE_SUFFIXES,
    *(".pgm", ".ppm", ".exr", ".jp2", ".heic", ".dng", ".thm", ".wav", ".mp3", ".srt", ".vtt", ".m3u", ".m3u8"),
    *(".txt", ".csv", ".tsv", ".xlsx", ".json", ".xml", ".yaml", ".eaf", ".pfsx", ".h5", ".pickle", ".pkl", ".npy"),
    *(".zip", ".tar", ".gz", ".part", ".crdownload"),
)
_SUFFIX = re.compile(r"\.(?:26[456]|(?=\d*[a-z])[a-z0-9]{1,5})", re.IGNORECASE)
_EXCLUDED_DEMUXERS = {
    # These open the files or addresses that their input names.
    *("concat", "hls", "dash", "imf", "webm_dash_manifest", "sdp", "rtp", "rtsp", "sap", "vobsub", "image2", "mlv"),
    *("avisynth", "vapoursynth", "lavfi"),
    # These render text as video.
    *("tty", "bin", "xbin", "adf", "idf"),
}


@functools.cache
def _build_demuxer_whitelist() -> str:
    return ",".join(sorted(av.formats_available - _EXCLUDED_DEMUXERS))


def open_video(path: Path, hwaccel: HWAccel | None = None) -> av.container.InputContainer:
    """Raise `av.ArgumentError` for a playlist or text, which FFmpeg rejects before it parses the header."""
    options = {"protocol_whitelist": "file", "format_whitelist": _build_demuxer_whitelist()}
    return av.open(str(path.absolute()), container_options=options, hwaccel=hwaccel)


def is_video_file(path: Path) -> bool:
    """Probe `path` unless its suffix decides. A damaged `.mp4` is thus a video, and fails when it is decoded."""
    suffix = path.suffix.lower()
    if suffix in _UNAMBIGUOUS_VIDEO_SUFFIXES:
        return True
    if suffix in _NON_VIDEO_SUFFIXES or not path.is_file():
        return False
    try:
        with open_video(path) as container:
            stream = container.streams.video[0]
            if Disposition.attached_pic in stream.disposition:
                return False
            packets = (packet for packet in container.demux(stream) if packet.size)
            # A still image is a video stream of one packet.
            return len(list(itertools.islice(packets, 2))) == 2
    except (av.FFmpegError, IndexError):
        return False


def get_video_stem(path: Path) -> str:
    """Return the file name without its suffix. `2024.01.05` has no suffix."""
    return path.stem if _SUFFIX.fullmatch(path.suffix) else path.name
