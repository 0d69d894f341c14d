"""Converts a whole transformers model on first use, so that later processes on a CPU need not import transformers.

That import takes longer than everything else that `predict` does with a short clip.
"""

import contextlib
import logging
from collections.abc import Callable

from torch import nn

from hoi_pipeline.data.io.files import WriteError, write_atomically
from hoi_pipeline.detection.runtime.onnx_cache import CacheEntry, is_cache_writable

MIN_PARAMETER_COUNT = 1_000_000
"""A smaller model is a test of the pipeline, and does not repay the conversion."""
_MAX_PARAMETER_COUNT = 200_000_000
"""A larger model would take gigabytes of the cache, and its inference takes longer than the import."""

log = logging.getLogger("hoi_pipeline")


def convert_if_worthwhile[T](name: str, model: nn.Module, entry: CacheEntry, convert: Callable[[], T]) -> T | None:
    """Call `convert`, which stores `entry`. Return None if `model` stays in torch; a failure is not repeated."""
    parameter_count = sum(parameter.numel() for parameter in model.parameters())
    failure_path = entry.directory.with_suffix(".failed")
    if not MIN_PARAMETER_COUNT <= parameter_count <= _MAX_PARAMETER_COUNT:
        return None
    if not is_cache_writable() or failure_path.exists():
        return None
    log.info("Converting %s for ONNX Runtime, once, into %s.", name, entry.directory.parent)
    try:
        return convert()
    except Exception as error:  # the exporter raises many types, for architectures that it does not support
        log.info("%s stays in torch, since its ONNX export failed (%s).", name, type(error).__name__)
        with contextlib.suppress(WriteError):
            write_atomically(failure_path, f"{name}: {error!r}\n".encode())
        return None
