"""An index of an HDF5 file's contents in its user block, which HDF5 tools skip.

Reading a cache file through the index takes about 0.15 ms of CPU time, against 3.5 ms through h5py.
"""

import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

_SIGNATURE = b"hoi-pipeline contents\n"
_HASH_BYTES = 16
_INDEX_OFFSET = len(_SIGNATURE) + _HASH_BYTES


def _compute_block_size(index_length: int) -> int:
    """Round up to a power of two from 512, where HDF5 searches for its superblock. A NUL terminates the index."""
    return max(512, 1 << (_INDEX_OFFSET + index_length).bit_length())


def build_user_block(
    file_image: bytes, arrays: Mapping[str, np.ndarray], offsets: Mapping[str, int], attributes: Mapping[str, Any]
) -> bytes:
    """Return the block that precedes `file_image`: an index of `attributes` and of `arrays`, which are at `offsets`."""
    index = {
        "attributes": attributes,
        "names": {name: array.tolist() for name, array in arrays.items() if array.dtype == object},
        "numbers": {
            name: [array.shape, array.dtype.str, offsets[name]]
            for name, array in arrays.items()
            if array.dtype != object
        },
    }
    encoded_index = json.dumps(index).encode()
    padded_index = encoded_index.ljust(_compute_block_size(len(encoded_index)) - _INDEX_OFFSET, b"\0")
    hasher = xxhash.xxh3_64(padded_index)
    hasher.update(file_image)
    return _SIGNATURE + hasher.hexdigest().encode() + padded_index


def read_indexed_file(path: Path) -> tuple[dict[str, Any], dict[str, Any]] | None:
    """Return the attributes and fields, or None if the file has no index or was modified after indexing."""
    with path.open("rb") as file:
        if file.read(len(_SIGNATURE)) != _SIGNATURE:
            return None
        stored_hash = file.read(_HASH_BYTES)
        body = file.read()
    if xxhash.xxh3_64_hexdigest(body).encode() != stored_hash:
        return None
    index_length = body.index(0)
    index = json.loads(body[:index_length])
    image_offset = _compute_block_size(index_length) - _INDEX_OFFSET
    fields: dict[str, Any] = {name: tuple(names) for name, names in index["names"].items()}
    for name, (shape, dtype, offset) in index["numbers"].items():
        # A copy is aligned and writable.
        fields[name] = np.frombuffer(body, dtype, math.prod(shape), image_offset + offset).reshape(shape).copy()
    return index["attributes"], fields
