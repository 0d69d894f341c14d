"""Assigns a sweep's workers to devices. A small run is bound by kernel launches, so several share a GPU."""

from collections.abc import Iterable

import joblib
import torch

from hoi_pipeline import devices
from hoi_pipeline.configs.training import RecognitionSettings, TrainSettings

_MAX_WORKERS_PER_GPU = 4
_WORKER_OVERHEAD_BYTES = 4 << 30
"""The GPU memory budgeted for a worker's CUDA context and a small network's activations."""


def is_small_model(settings: TrainSettings) -> bool:
    """False for the graph convolutional networks, which can saturate a GPU, and for plug-ins, whose size is unknown."""
    if isinstance(settings, RecognitionSettings) and settings.model == "joint":
        return settings.backbone == "sgn"
    return settings.model == "compact"


def list_sweep_devices(device_name: str, run_settings: Iterable[TrainSettings], pack_bytes: int) -> list[str]:
    """Return one device name for each worker. `pack_bytes` is the size of the largest pack of the runs."""
    device_names = devices.list_worker_devices(device_name, 1)
    if devices.select_device(device_name).type != "cuda" or not all(map(is_small_model, run_settings)):
        return device_names
    # Reading the properties creates no CUDA context. Index 0 is the default device, which `auto` selects.
    gpu_indices = [0 if name == "auto" else torch.device(name).index or 0 for name in device_names]
    gpu_bytes = min(torch.cuda.get_device_properties(index).total_memory for index in gpu_indices)
    memory_limit = gpu_bytes // (pack_bytes + _WORKER_OVERHEAD_BYTES)
    core_limit = joblib.cpu_count() // len(device_names)
    workers_per_gpu = max(min(memory_limit, core_limit, _MAX_WORKERS_PER_GPU), 1)
    return device_names * workers_per_gpu
