"""Reads a numeric data frame with multi-level column names from pandas' `table` or `fixed` HDF5 layout.

`pandas.read_hdf` unpickles attributes and object columns, so it could execute code from the file.
"""

from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np
from numpy.typing import NDArray

from hoi_pipeline.data.io.pickles import load_restricted_pickle
from hoi_pipeline.data.limits import check_extent, check_point_count
from hoi_pipeline.errors import InputError

_VALUES_PER_JOINT = 4
"""x, y, z and a score."""


class DataFrame(NamedTuple):
    """`values` (rows, columns). `row_labels` is None unless they are numbers."""

    row_labels: NDArray[np.int64] | None
    column_names: list[tuple[str, ...]]
    values: NDArray[Any]


def read_data_frame(path: Path, file: h5py.File) -> DataFrame | None:
    """Return the first data frame in `file`, or None if it has none."""
    for group in file.values():
        if isinstance(group, h5py.Group) and "table" in group:
            return _read_table_layout(path, group["table"])
        if isinstance(group, h5py.Group) and "block0_values" in group:
            return _read_fixed_layout(path, group)
    return None


def _check_block(path: Path, row_count: int, column_count: int, dtype: np.dtype[Any]) -> None:
    """Validate a block of columns before it is read, since compression hides its size."""
    if dtype.kind not in "fiu":
        raise InputError(
            f"{path} has columns of text or pickled objects, which are not read. Convert them to numbers, "
            "or export the file as CSV."
        )
    check_extent(path, frames=row_count)
    check_point_count(path, row_count * column_count // _VALUES_PER_JOINT)


def _read_index(index: Any) -> NDArray[np.int64] | None:
    return index[:].astype(np.int64) if index is not None and index.dtype.kind in "fiu" else None


def _read_table_layout(path: Path, table: h5py.Dataset) -> DataFrame:
    column_names: list[tuple[str, ...]] = []
    blocks = []
    if any(not name.startswith(("index", "values_block_")) for name in table.dtype.names):
        # The other fields are the levels of a multi-level index.
        return DataFrame(None, [], np.empty((0, 0)))
    for name in table.dtype.names[1:]:
        _check_block(path, len(table), int(np.prod(table.dtype[name].shape)), table.dtype[name].base)
        keys = load_restricted_pickle(bytes(table.attrs[f"{name}_kind"]), path)
        column_names += [tuple(map(str, key)) if isinstance(key, tuple | list) else (str(key),) for key in keys]
        blocks.append(table[name])
    return DataFrame(_read_index(table["index"]), column_names, np.column_stack(blocks))


def _read_level(group: h5py.Group, prefix: str, level_index: int) -> list[str]:
    """Return each column's name at one level, which is stored as the distinct names and indices into them."""
    distinct_names = np.strings.decode(group[f"{prefix}_level{level_index}"][:].astype(np.bytes_), "utf-8")
    return [str(distinct_names[index]) for index in group[f"{prefix}_label{level_index}"][:]]


def _read_fixed_layout(path: Path, group: h5py.Group) -> DataFrame:
    """Read the blocks, which hold the columns of one dtype each."""
    column_names: list[tuple[str, ...]] = []
    blocks = []
    for block_index in range(int(group.attrs["nblocks"])):
        values = group[f"block{block_index}_values"]
        _check_block(path, len(values), values.shape[-1], values.dtype)
        prefix = f"block{block_index}_items"
        level_count = int(group.attrs.get(f"{prefix}_nlevels", 0))
        levels = [_read_level(group, prefix, level_index) for level_index in range(level_count)]
        column_names += zip(*levels, strict=True)
        blocks.append(values[:])
    return DataFrame(_read_index(group.get("axis1")), column_names, np.column_stack(blocks))
