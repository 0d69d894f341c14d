"""Writes video in a format that browsers play."""

from collections.abc import Iterable
from fractions import Fraction
from pathlib import Path

import av

from hoi_pipeline.data.io.files import create_file_atomically
from hoi_pipeline.data.io.video import Image

_TIME_BASE = Fraction(1, 90_000)


def write_video(path: Path, frames: Iterable[tuple[float, Image]]) -> None:
    """Encode `frames`, pairs of a timestamp in seconds and an RGB image, as H.264 in MP4. The write is atomic."""
    with (
        create_file_atomically(path.absolute()) as temporary_path,
        av.open(str(temporary_path), "w", format="mp4", options={"movflags": "faststart"}) as container,
    ):
        stream = container.add_stream("libx264", options={"preset": "veryfast", "crf": "20"})
        stream.pix_fmt = "yuv420p"
        stream.time_base = _TIME_BASE
        stream.codec_context.time_base = _TIME_BASE
        for index, (timestamp, image) in enumerate(frames):
            if index == 0:
                # 4:2:0 chroma subsampling requires an even width and height.
                stream.height = image.shape[0] // 2 * 2
                stream.width = image.shape[1] // 2 * 2
            frame = av.VideoFrame.from_ndarray(image[: stream.height, : stream.width], format="rgb24")
            frame.pts = round(timestamp / _TIME_BASE)
            frame.time_base = _TIME_BASE
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
