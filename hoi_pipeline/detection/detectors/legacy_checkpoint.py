"""Reads torch's pre-zip checkpoint format without importing or calling anything that the file names.

`torch.load(weights_only=True)` rejects this format, which mmdet's `publish_model.py` writes. As in
`torch.serialization._legacy_save`, a file is five pickles (magic number, format version, system information, content,
storage keys), followed by each storage's element count and little-endian data.
"""

import os
import pickle
from collections import OrderedDict
from collections.abc import Callable
from typing import Any, BinaryIO

import torch
from torch import Tensor

_STORAGE_DTYPES = {
    "DoubleStorage": torch.float64,
    "FloatStorage": torch.float32,
    "HalfStorage": torch.float16,
    "BFloat16Storage": torch.bfloat16,
    "LongStorage": torch.int64,
    "IntStorage": torch.int32,
    "ShortStorage": torch.int16,
    "CharStorage": torch.int8,
    "ByteStorage": torch.uint8,
    "UntypedStorage": torch.uint8,
    "BoolStorage": torch.bool,
    "ComplexFloatStorage": torch.complex64,
    "ComplexDoubleStorage": torch.complex128,
}
_ELEMENT_COUNT_BYTES = 8


class _Placeholder(dict[Any, Any]):
    """Replaces any other class or function. Keeps the items of a mapping and discards all other state."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        if args and isinstance(args[0], dict):  # mmengine's ConfigDict passes its items to the constructor
            self.update(args[0])

    def __setstate__(self, state: Any) -> None:
        pass

    def __hash__(self) -> int:  # type: ignore[override]
        return id(self)

    def __bool__(self) -> bool:
        return True

    def __call__(self, *args: Any) -> "_Placeholder":
        return _Placeholder()

    def extend(self, items: Any) -> None:
        pass


def _rebuild_tensor(storage: Tensor, offset: int, shape: Any, strides: Any, *_: Any) -> Tensor:
    return storage.as_strided(shape, strides, storage.storage_offset() + offset)


def _rebuild_parameter(tensor: Tensor, *_: Any) -> Tensor:
    return tensor


_CONSTRUCTORS: dict[str, Callable[..., Any]] = {
    "collections.OrderedDict": OrderedDict,
    "torch._utils._rebuild_tensor": _rebuild_tensor,
    "torch._utils._rebuild_tensor_v2": _rebuild_tensor,
    "torch._utils._rebuild_parameter": _rebuild_parameter,
    "torch._utils._rebuild_parameter_with_state": _rebuild_parameter,
}


# The C unpickler allocates its memo by an index read from the file, so a corrupt index can exhaust memory.
class _CheckpointUnpickler(pickle._Unpickler):
    """Allocates `storages` uninitialized, since their data follows the pickles."""

    def __init__(self, file: BinaryIO) -> None:
        # A Python 2 `str` holds either text or an array's bytes.
        super().__init__(file, encoding="utf-8", errors="surrogateescape")
        self.storages: dict[str, Tensor] = {}
        self.unallocated_bytes = os.fstat(file.fileno()).st_size

    def find_class(self, module: str, name: str) -> Any:
        if module in ("torch", "torch.cuda", "torch.storage") and name in _STORAGE_DTYPES:
            return _STORAGE_DTYPES[name]
        # A new object for each lookup, so that the file cannot set attributes on a shared one.
        if constructor := _CONSTRUCTORS.get(f"{module}.{name}"):
            return lambda *args: constructor(*args)
        return type("Placeholder", (_Placeholder,), {})

    def persistent_load(self, persistent_id: Any) -> Any:
        if persistent_id[0] == "module":
            return persistent_id[1]
        _, dtype, key, _device, element_count, view = persistent_id
        if key not in self.storages:
            self.unallocated_bytes -= element_count * dtype.itemsize
            if self.unallocated_bytes < 0:
                raise EOFError("the storages are larger than the file")
            self.storages[key] = torch.empty(element_count, dtype=dtype)
        if view is None:
            return self.storages[key]
        _, offset, length = view
        return self.storages[key].narrow(0, offset, length)


def _read_storage(file: BinaryIO, storage: Tensor) -> None:
    element_count = int.from_bytes(file.read(_ELEMENT_COUNT_BYTES), "little")
    data = file.read(storage.nbytes)
    if element_count != storage.numel() or len(data) != storage.nbytes:
        raise EOFError("a storage is incomplete")
    if data:
        storage.view(torch.uint8).numpy().data[:] = data


def read_legacy_checkpoint(file: BinaryIO) -> Any:
    """Return the saved object with its tensors on the CPU, and placeholders for instances of other classes."""
    if _CheckpointUnpickler(file).load() != torch.serialization.MAGIC_NUMBER:
        raise pickle.UnpicklingError("torch's magic number is missing")
    if _CheckpointUnpickler(file).load() != torch.serialization.PROTOCOL_VERSION:
        raise pickle.UnpicklingError("the format version is unknown")
    _CheckpointUnpickler(file).load()  # system information, which torch also ignores
    unpickler = _CheckpointUnpickler(file)
    content = unpickler.load()
    storage_keys = _CheckpointUnpickler(file).load()
    if sorted(storage_keys) != sorted(unpickler.storages):
        raise pickle.UnpicklingError("the storage keys do not match the tensors")
    for key in storage_keys:
        _read_storage(file, unpickler.storages[key])
    return content
