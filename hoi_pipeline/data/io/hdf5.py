"""Whole-file HDF5 reading and writing, shared by detections and the cache.

h5py's low-level calls are used throughout: a clip's file is small, and the high-level objects would cost
several times more than its data.
"""

import contextlib
import functools
import os
import uuid
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import xxhash
from h5py import h5a, h5d, h5f, h5p, h5s, h5t

from hoi_pipeline.data.io.files import write_atomically
from hoi_pipeline.data.io.user_block import build_user_block, read_indexed_file
from hoi_pipeline.errors import InputError

FORMAT_VERSION = 1
_STRING_DTYPE = h5py.string_dtype()


class CorruptFileError(InputError):
    """A stored file is unreadable or fails its checksum."""


def _compute_checksum(arrays: Mapping[str, np.ndarray]) -> str:
    hasher = xxhash.xxh3_64()
    for name, array in sorted(arrays.items()):
        hasher.update(name.encode())
        hasher.update("\n".join(array).encode() if array.dtype == object else array.reshape(-1).view(np.uint8))
    return hasher.hexdigest()


def _convert_to_array(value: Any) -> np.ndarray:
    is_text = isinstance(value, str) or (isinstance(value, tuple) and all(isinstance(item, str) for item in value))
    return np.array(value, _STRING_DTYPE) if is_text else np.asarray(value, order="C")


@functools.cache
def _create_datatypes(dtype: np.dtype) -> tuple[Any, Any]:
    """Create the HDF5 file and memory datatypes of `dtype`."""
    return h5t.py_create(dtype, logical=True), h5t.py_create(dtype)


@functools.lru_cache(maxsize=256)
def _create_dataspace(shape: tuple[int, ...]) -> Any:
    return h5s.create_simple(shape)


def write_file(path: Path, fields: Mapping[str, Any], attributes: Mapping[str, Any], *, durable: bool = False) -> None:
    """Write `fields` (arrays and tuples of strings) and `attributes` atomically. Omit values that are None."""
    arrays = {name: _convert_to_array(value) for name, value in fields.items() if value is not None}
    attributes = {**attributes, "format_version": FORMAT_VERSION, "checksum": _compute_checksum(arrays)}
    attribute_arrays = {name: _convert_to_array(value) for name, value in attributes.items() if value is not None}
    # Built in memory, the file needs no locks and reaches the disk in one write.
    access_properties = h5p.create(h5p.FILE_ACCESS)
    access_properties.set_fapl_core(backing_store=False)
    link_properties = h5p.create(h5p.LINK_CREATE)
    link_properties.set_create_intermediate_group(True)
    # Without timestamps, the same content gives the same bytes.
    file_properties = h5p.create(h5p.FILE_CREATE)
    dataset_properties = h5p.create(h5p.DATASET_CREATE)
    file_properties.set_obj_track_times(False)
    dataset_properties.set_obj_track_times(False)
    offsets = {}
    with contextlib.closing(
        h5f.create(uuid.uuid4().hex.encode(), fcpl=file_properties, fapl=access_properties)
    ) as file:
        for name, array in arrays.items():
            file_type, memory_type = _create_datatypes(array.dtype)
            dataset = h5d.create(
                file, name.encode(), file_type, _create_dataspace(array.shape), dataset_properties, link_properties
            )
            dataset.write(h5s.ALL, h5s.ALL, array, memory_type)
            offsets[name] = dataset.get_offset() or 0
            dataset.close()
        for name, array in attribute_arrays.items():
            file_type, memory_type = _create_datatypes(array.dtype)
            h5a.create(file, name.encode(), file_type, _create_dataspace(array.shape)).write(array, memory_type)
        h5f.flush(file)
        file_image = file.get_file_image()
    user_block = build_user_block(
        file_image, arrays, offsets, {name: array.tolist() for name, array in attribute_arrays.items()}
    )
    write_atomically(path, user_block, file_image, durable=durable)


def _decode_strings(array: np.ndarray) -> np.ndarray:
    if array.dtype != object:
        return array
    return np.array([item.decode() for item in array.flat], object).reshape(array.shape)


def _read_attribute(file: Any, name: str) -> Any:
    if not h5a.exists(file, name.encode()):
        return None
    attribute = h5a.open(file, name.encode())
    value = np.empty(attribute.shape, attribute.dtype)
    attribute.read(value)
    return _decode_strings(value).tolist()


def _check_version(path: Path, version: int) -> None:
    if version > FORMAT_VERSION:
        raise InputError(
            f"{path} has format version {version}, and this release reads up to {FORMAT_VERSION}. Upgrade hoi-pipeline."
        )


def _read_with_h5py(path: Path, fields: Sequence[str], attributes: Sequence[str]) -> tuple[Any, Any]:
    access_properties = h5p.create(h5p.FILE_ACCESS)
    # Locks fail on NFS and Lustre, and files are only replaced atomically.
    access_properties.set_file_locking(False, True)
    with contextlib.closing(h5f.open(os.fsencode(path), h5f.ACC_RDONLY, access_properties)) as file:
        _check_version(path, _read_attribute(file, "format_version"))
        arrays = {}
        for name in fields:
            with contextlib.suppress(KeyError):
                dataset = h5d.open(file, name.encode())
                array = np.empty(dataset.shape, dataset.dtype)
                dataset.read(h5s.ALL, h5s.ALL, array)
                arrays[name] = _decode_strings(array)
        if fields and _compute_checksum(arrays) != _read_attribute(file, "checksum"):
            raise ValueError("its arrays do not match their checksum")
        field_values = {name: tuple(array) if array.dtype == object else array for name, array in arrays.items()}
        return {name: _read_attribute(file, name) for name in attributes}, field_values


def read_file(path: Path, fields: Sequence[str], attributes: Sequence[str]) -> dict[str, Any]:
    """Read `fields` and `attributes`, with None for missing ones. For the checksum, name all fields or none."""
    try:
        if indexed_content := read_indexed_file(path):
            _check_version(path, indexed_content[0]["format_version"])
        attribute_values, arrays = indexed_content or _read_with_h5py(path, fields, attributes)
    except (OSError, KeyError, ValueError, TypeError, RuntimeError, MemoryError) as error:
        raise CorruptFileError(
            f"{path} is damaged ({error}). Delete it and run the stage that made it again."
        ) from error
    return {name: arrays.get(name) for name in fields} | {name: attribute_values.get(name) for name in attributes}


def read_attributes(path: Path, names: Sequence[str]) -> dict[str, Any]:
    return read_file(path, (), names)
