"""Indexing and concatenation for dataclasses whose arrays share their first axis."""

import dataclasses
from collections.abc import Sequence
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray


@dataclasses.dataclass(frozen=True, slots=True)
class ColumnRecord:
    """A record in which every array field is a column, so that a new field needs no further code.

    An optional column declares its value for missing rows with `field(metadata={"fill_value": ...})`.
    """

    non_column_fields: ClassVar[tuple[str, ...]] = ()
    """The array fields whose first axis is not the row axis."""

    def get_columns(self) -> dict[str, Any]:
        """Return the columns that are not None, by field name."""
        return {
            field.name: value
            for field in dataclasses.fields(self)
            if isinstance(value := getattr(self, field.name), np.ndarray) and field.name not in self.non_column_fields
        }

    def __getitem__(self, rows: Any) -> Self:
        return dataclasses.replace(self, **{name: column[rows] for name, column in self.get_columns().items()})

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        """Concatenate the rows of `parts`. Fields that are not columns are taken from the last part."""
        part_columns = [part.get_columns() for part in parts]
        columns: dict[str, Any] = {
            field.name: _concatenate_column(field, part_columns)
            for field in dataclasses.fields(parts[-1])
            if any(field.name in arrays for arrays in part_columns)
        }
        return dataclasses.replace(parts[-1], **columns)


def _concatenate_column(field: dataclasses.Field[Any], part_columns: Sequence[dict[str, Any]]) -> NDArray[Any]:
    template = next(columns[field.name] for columns in part_columns if field.name in columns)
    arrays = []
    for columns in part_columns:
        if field.name in columns:
            arrays.append(columns[field.name])
        elif row_count := len(next(iter(columns.values()))):
            if "fill_value" not in field.metadata:
                raise ValueError(f"Column `{field.name}` is None in some parts and has no fill_value.")
            arrays.append(np.full((row_count, *template.shape[1:]), field.metadata["fill_value"], template.dtype))
    return np.concatenate(arrays)
