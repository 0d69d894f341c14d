"""Reads pickles of plain values and numeric arrays. Nothing that the file names is imported or run."""

import collections
import io
import pickle
from pathlib import Path
from typing import Any

import numpy as np

from hoi_pipeline.errors import InputError


class _DtypeProxy:
    """Replaces numpy's dtype, whose unpickling can turn bytes into object pointers."""

    def __init__(self, type_code: str, *_: Any) -> None:
        self.dtype = np.dtype(type_code)
        if self.dtype.kind not in "biufU":
            raise pickle.UnpicklingError(f"it holds an array of type {type_code}")

    def __setstate__(self, state: Any) -> None:
        self.dtype = np.dtype(f"{state[1]}U{state[5] // 4}" if self.dtype.kind == "U" else self.dtype)
        self.dtype = self.dtype.newbyteorder(state[1])


class _ArrayProxy:
    """Replaces an array, which a pickle creates empty and then fills. `np.asarray` returns the array."""

    def __init__(self, *_: Any) -> None:
        self.array = np.empty(0)

    def __setstate__(self, state: Any) -> None:
        _, shape, dtype_proxy, is_fortran_order, data = state
        self.array = _create_array(data, dtype_proxy, shape, "F" if is_fortran_order else "C")

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return np.array(self.array, dtype, copy=copy)


def _create_array(data: Any, dtype_proxy: _DtypeProxy, shape: Any, order: Any, axes: Any = None) -> np.ndarray:
    array = np.frombuffer(data.encode("latin-1") if isinstance(data, str) else data, dtype_proxy.dtype)
    return array.reshape(shape).transpose(axes) if axes else array.reshape(shape, order=order)


_ALLOWED_GLOBALS: dict[tuple[str, str], Any] = {
    ("numpy", "dtype"): _DtypeProxy,
    ("numpy", "ndarray"): _ArrayProxy,
    ("numpy", "_reconstruct"): _ArrayProxy,
    ("numpy", "_frombuffer"): _create_array,
    ("numpy", "scalar"): lambda dtype_proxy, data: _create_array(data, dtype_proxy, (), "C").item(),
    ("_codecs", "encode"): lambda text, _: text.encode("latin-1"),
    ("collections", "OrderedDict"): collections.OrderedDict,
}


# The C unpickler sizes its memo by an index from the file, so six bytes can take all memory.
class _RestrictedUnpickler(pickle._Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (key := (module.partition(".")[0], name)) not in _ALLOWED_GLOBALS:
            raise pickle.UnpicklingError(f"it asks for {module}.{name}, and loading that could run code")
        # A fresh function each time, so that the file cannot set attributes on a shared object.
        return lambda *args: _ALLOWED_GLOBALS[key](*args)


def load_restricted_pickle(data: bytes, source: Path) -> Any:
    try:
        return _RestrictedUnpickler(io.BytesIO(data), encoding="latin-1").load()
    except Exception as error:  # a damaged pickle can raise nearly anything
        raise InputError(
            f"{source} is not a pickle of plain data ({str(error)[:200] or type(error).__name__}). "
            "Save it with only dicts, lists, text, numbers and numeric arrays."
        ) from error
