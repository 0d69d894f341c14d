"""Reports the device and the frame rate of a stage that processes videos."""

import time
from collections.abc import Callable, Sequence

from hoi_pipeline.data.dataset import Clip
from hoi_pipeline.data.io.video import estimate_frame_count
from hoi_pipeline.pipeline.execution.progress import format_duration, log

type FrameReporter = Callable[[Clip, int], None]
"""Receives a clip and the number of its frames that are done."""

_MAX_DECODING_THREAD_COUNT = 8


def describe_devices(devices: Sequence[str]) -> str:
    """Name the distinct `devices`, with `auto` resolved, and the model of each GPU."""
    import torch

    from hoi_pipeline.devices import select_device

    descriptions = []
    for name in dict.fromkeys(devices):
        # `select_device` would allocate a context on each worker's GPU.
        device = select_device(name) if name == "auto" else torch.device(name)
        descriptions.append(
            f"{device} ({torch.cuda.get_device_name(device)})" if device.type == "cuda" else str(device)
        )
    return ", ".join(descriptions)


def choose_decoding_thread_count(model: object, worker_count: int) -> int:
    """Return 1 if `model` runs on the CPU and needs its cores, and otherwise this worker's share of the cores."""
    device = getattr(model, "device", None)
    if getattr(device, "type", "cpu") == "cpu":
        return 1
    import joblib

    return max(min(joblib.cpu_count() // worker_count, _MAX_DECODING_THREAD_COUNT), 1)


def log_throughput(title: str, frame_count: int, seconds: float, device_description: str) -> None:
    rate = f"{frame_count / seconds:,.1f} frames/s"
    log.info(
        "%s: %s frames in %s, %s on %s.", title, f"{frame_count:,}", format_duration(seconds), rate, device_description
    )


class FrameProgress:
    """Shows the position in the current video and the frame rate as the note of a stage's progress."""

    def __init__(self, advance_progress: Callable[..., None]) -> None:
        self._advance_progress = advance_progress
        self._start_time = time.perf_counter()
        self._frame_count = 0
        self._positions: dict[str, int] = {}
        self._lengths: dict[str, int] = {}

    def report_frames(self, clip: Clip, position: int) -> None:
        """The first report of a clip sets the baseline, because a resumed video does not start at frame 0."""
        if clip.id not in self._lengths:
            self._lengths[clip.id] = clip.frames or (estimate_frame_count(clip.video) if clip.video else 0)
        self._frame_count += position - self._positions.get(clip.id, position)
        self._positions[clip.id] = position
        length = max(self._lengths[clip.id], position)
        rate = self._frame_count / (time.perf_counter() - self._start_time)
        self._advance_progress(0, f"{clip.id} frame {position:,}/{length:,}, {rate:,.1f} frames/s")
