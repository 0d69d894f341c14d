"""Device and precision selection for torch."""

import ctypes
import multiprocessing
import platform

import torch

from hoi_pipeline.errors import InputError
from hoi_pipeline.mig import list_mig_instances

# The mallopt parameters in malloc.h.
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3


def select_device(name: str) -> torch.device:
    """Resolve and initialize the device `name`. `auto` selects the first GPU, or else the CPU."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        device = torch.device(name)
        torch.empty(0, device=device)
    except (RuntimeError, AssertionError, ImportError) as error:
        cause = str(error).splitlines()[0]
        raise InputError(f"Device {name!r} is not available ({cause}). Use auto, cpu or cuda:N.") from error
    if device.type == "cpu":
        _configure_malloc()
    if device.type == "cuda" and device.index is not None and multiprocessing.parent_process():
        # Otherwise a worker's pinned memory and capability queries use cuda:0, and allocate a context there.
        torch.cuda.set_device(device)
    # By default, a GPU's fp32 convolutions keep only 10 bits, and so disagree with a CPU's.
    torch.backends.cudnn.allow_tf32 = False
    return device


def _configure_malloc() -> None:
    """Stop glibc from returning large tensors to the kernel: the page faults take a third of a training step."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(_M_TRIM_THRESHOLD, 1 << 30)
        ctypes.CDLL(None).mallopt(_M_MMAP_THRESHOLD, 1 << 28)


def has_bf16(device: torch.device) -> bool:
    """Whether bf16 is native. Emulated, it is slower than fp32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    features = torch.cpu.get_capabilities() if device.type == "cpu" else {}
    return bool(features.get("avx512_bf16") or features.get("amx_bf16"))


def get_half_dtype(device: torch.device) -> torch.dtype:
    """Return the fastest dtype for inference on `device`."""
    if has_bf16(device):
        return torch.bfloat16
    return torch.float16 if device.type == "cuda" else torch.float32


def to_device(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    """Copy `tensor` to `device`. A copy from pinned memory overlaps with GPU computation."""
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor.to(device)


def list_worker_devices(name: str, cores_per_worker: int = 4) -> list[str]:
    """List one device per worker: each GPU, or the CPU once per `cores_each` cores."""
    # This initialises CUDA, so that device_count() reports the devices that the runtime can use, not NVML's estimate.
    device = select_device(name)
    if device.type == "cpu":
        return [name] * max(torch.get_num_threads() // cores_per_worker, 1)
    if name not in ("auto", "cuda"):
        return [name]
    if instances := list_mig_instances():
        return [name] * len(instances)  # `select_mig_instance` makes each worker's own instance its default device.
    device_count = torch.cuda.device_count()
    return [f"cuda:{index}" for index in range(device_count)] if device_count > 1 else [name]
