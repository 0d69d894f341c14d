"""Opt-in hardware video decoding, selected by `$HOI_HWACCEL`."""

import os
from dataclasses import dataclass

import av
from av.codec.hwaccel import HWAccel, hwdevices_available

from hoi_pipeline.data.io.frame_conversion import HDR_TRANSFERS, Orientation, read_orientation
from hoi_pipeline.errors import InputError

HWACCEL_VARIABLE = "HOI_HWACCEL"
_SUPPORTED_PIXEL_FORMAT = "yuv420p"


@dataclass(frozen=True, slots=True)
class HardwareDecoding:
    """The decoder of one video, and the colour properties that PyAV may omit when it downloads a frame."""

    hwaccel: HWAccel
    colorspace: int
    color_range: int

    def restore_color_properties(self, frame: av.VideoFrame) -> None:
        frame.colorspace = self.colorspace
        frame.color_range = self.color_range


def get_requested_hwaccel() -> str | None:
    return os.environ.get(HWACCEL_VARIABLE, "").strip().lower() or None


def create_hardware_decoding(requested: str, container: av.container.InputContainer) -> HardwareDecoding | None:
    """Probe the first frame of `container`. Return None if the video needs frame metadata that a download omits."""
    device_type, _, device = requested.partition(":")
    if device_type not in hwdevices_available():
        raise InputError(
            f"{HWACCEL_VARIABLE}={requested} names no hardware decoder of this FFmpeg build. "
            f"Use one of {hwdevices_available()}, or unset it."
        )
    frame = next(container.decode(video=0), None) if container.streams.video else None
    if frame is None or frame.format.name != _SUPPORTED_PIXEL_FORMAT:
        return None
    if frame.color_trc in HDR_TRANSFERS or read_orientation(frame) != Orientation():
        return None
    return HardwareDecoding(HWAccel(device_type, device or None), frame.colorspace, frame.color_range)
