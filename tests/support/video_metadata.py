"""Writes one-frame videos with display metadata."""

import av
import numpy as np

CORNER_IMAGE = np.zeros((48, 64, 3), np.uint8)
CORNER_IMAGE[:16, :32] = 255


def write_video(path, frame=None, *, codec="libx264", rotation=0, hflip=False, **codec_attributes):
    frame = frame or av.VideoFrame.from_ndarray(CORNER_IMAGE, "rgb24").reformat(format="yuv420p")
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, rate=30, width=frame.width, height=frame.height)
        stream.pix_fmt = frame.format.name
        stream.set_display_rotation(rotation, hflip=hflip)
        for name, value in codec_attributes.items():
            setattr(stream.codec_context, name, value)
            if name.startswith("color"):
                setattr(frame, name, value)
        container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path
