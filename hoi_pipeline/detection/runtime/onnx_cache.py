"""Stores exported networks in the download cache, in a form that ONNX Runtime loads in a fraction of a second."""

import contextlib
import os
import platform
import tempfile
from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from hoi_pipeline.data.io.files import (
    create_directory_atomically,
    hash_values,
    read_json,
    remove_directory_atomically,
    write_json,
)
from hoi_pipeline.detection.downloads import get_cache_directory

INPUT_NAME = "input"
_REVISION = 3
"""Incremented when an exported graph, its metadata or the calibration changes."""
_LIBRARIES = ("torch", "onnx", "onnxscript", "onnxruntime", "transformers", "timm", "mmdet")
_MODEL_FILE_NAME = "model.onnx"
_WEIGHTS_FILE_NAME = "weights.data"
_METADATA_FILE_NAME = "metadata.json"


def _create_session_options() -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    options.log_severity_level = 4  # Errors are raised as exceptions.
    # Idle threads would spin while torch or another session runs.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    # A memory pattern is allocated per input size, and a dataset may have many sizes.
    options.enable_mem_pattern = False
    return options


def _create_session(model: bytes | Path, options: Any) -> Any:
    import onnxruntime

    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


class OnnxFunction:
    """Maps one tensor to the outputs of `model`, with as many threads as torch uses."""

    def __init__(self, model: bytes | Path, metadata: Mapping[str, Any] | None = None) -> None:
        self.metadata = metadata or {}
        self._session = _create_session(model, _create_session_options())

    def __call__(self, inputs: Tensor) -> list[Tensor]:
        outputs = self._session.run(None, {INPUT_NAME: inputs.contiguous().numpy()})
        return [torch.from_numpy(output) for output in outputs]


def _write_optimized_model(model: bytes, directory: Path) -> None:
    """The weights get a file of their own, which is memory-mapped instead of parsed."""
    import onnxruntime

    options = _create_session_options()
    # The remaining optimizations depend on the instruction set, and nodes with different CPUs may share the cache.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(directory / _MODEL_FILE_NAME)
    options.add_session_config_entry("session.optimized_model_external_initializers_file_name", _WEIGHTS_FILE_NAME)
    _create_session(model, options)
    for path in directory.iterdir():
        with path.open("r+b") as file:
            os.fsync(file.fileno())


def _get_onnx_directory() -> Path:
    return get_cache_directory() / "onnx"


def is_cache_writable() -> bool:
    try:
        _get_onnx_directory().mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=_get_onnx_directory()):
            return True
    except OSError:
        return False


class CacheEntry:
    """One network in the cache. `key_values` must identify its weights, architecture and number format."""

    def __init__(self, *key_values: Any) -> None:
        key = hash_values(_REVISION, platform.machine(), [version(name) for name in _LIBRARIES], key_values)
        self.directory = _get_onnx_directory() / key

    def load_function(self) -> OnnxFunction | None:
        """Return None if the entry is absent, unreadable or corrupt."""
        if not os.path.isdir(self.directory):
            return None
        try:
            return OnnxFunction(self.directory / _MODEL_FILE_NAME, read_json(self.directory / _METADATA_FILE_NAME))
        except Exception:  # ONNX Runtime's exceptions have no common base class
            with contextlib.suppress(OSError):
                remove_directory_atomically(self.directory)
            return None

    def store_model(self, model: bytes, metadata: Mapping[str, Any] | None = None) -> OnnxFunction:
        """Store and load `model`. With a read-only or full cache, it serves this process only."""
        try:
            with create_directory_atomically(self.directory) as directory:
                _write_optimized_model(model, directory)
                write_json(directory / _METADATA_FILE_NAME, metadata or {})
        except Exception:  # as in `load_function`; an invalid `model` fails again below
            return OnnxFunction(model, metadata)
        return self.load_function() or OnnxFunction(model, metadata)
