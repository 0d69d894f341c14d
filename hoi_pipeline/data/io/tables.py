"""Reads tables with any common separator, any letter case, title lines and empty rows."""

import contextlib
import csv
import functools
import io
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self, TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from hoi_pipeline.configs.resources import check_file_size, normalize_name, read_text
from hoi_pipeline.data.io.files import find_child
from hoi_pipeline.data.io.spreadsheets import WORKBOOK_SUFFIXES, read_worksheets
from hoi_pipeline.data.io.table_parsing import RowParser, compare_cells, split_line
from hoi_pipeline.data.notes import report_unused
from hoi_pipeline.errors import InputError, format_truncated_list

TEXT_TABLE_SUFFIXES = (".csv", ".tsv", ".txt")
TABLE_SUFFIXES = (*TEXT_TABLE_SUFFIXES, *WORKBOOK_SUFFIXES)
MAX_COLUMNS = 20_000
_SEPARATORS = ",;\t|"
_MAX_HEADER_LINE = 100
_HEAD_LENGTH = 1 << 20
"""The number of characters in which the header is searched."""
_MISSING_VALUES = ("", "NA", "N/A", "#N/A", "null", "None")
_ROWS_PER_BATCH = 1 << 18
_STRING_DTYPE = np.dtypes.StringDType()
_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]")


def find_table(directory: Path, name: str) -> Path | None:
    """Return the table file called `name`. A text table takes precedence over the workbook it was exported from."""
    return find_child(directory, name, TEXT_TABLE_SUFFIXES) or find_child(directory, name, WORKBOOK_SUFFIXES)


def is_exported_workbook(path: Path) -> bool:
    """Whether `path` is a workbook beside a text table of the same name, which takes precedence."""
    is_workbook = path.suffix.lower() in WORKBOOK_SUFFIXES
    return is_workbook and any(path.with_suffix(suffix).exists() for suffix in TEXT_TABLE_SUFFIXES)


def read_table_text(path: Path, is_table: Callable[[str], object] = str.strip) -> str:
    """Return the text of a table file. For a workbook, that is the one worksheet whose CSV satisfies `is_table`."""
    if path.suffix.lower() not in WORKBOOK_SUFFIXES:
        return read_text(path)
    all_worksheets = read_worksheets(path)
    worksheets = {name: text for name, text in all_worksheets.items() if is_table(text)}
    if len(worksheets) > 1:
        raise InputError(
            f"{path} has a table on several worksheets: {format_truncated_list(worksheets)}. "
            "Merge them, or hide all but one."
        )
    for name, text in all_worksheets.items():
        if worksheets and name not in worksheets and text.strip():
            report_unused(path, f"The worksheet {name!r} is not used, because it lacks the table's header.")
    return next(iter(worksheets.values()), "")


@contextlib.contextmanager
def _open_table_text(path: Path, is_table: Callable[[str], object]) -> Iterator[TextIO]:
    """Open the text that `read_table_text` returns, without reading a whole text file into memory."""
    if path.suffix.lower() in WORKBOOK_SUFFIXES:
        yield io.StringIO(read_table_text(path, is_table))
        return
    check_file_size(path)
    try:
        with path.open(encoding="utf-8-sig") as stream:
            yield stream
    except (OSError, UnicodeDecodeError):
        read_text(path)  # Raises the InputError, with the offset in the file instead of in the stream's buffer.
        raise


def read_table_head(path: Path, is_table: Callable[[str], object] = str.strip) -> str:
    """Return the start of the text that `read_table_text` returns, which is enough to find the header."""
    with _open_table_text(path, is_table) as stream:
        return stream.read(_HEAD_LENGTH)


def normalize_column_name(name: str) -> str:
    """Convert `name` to snake case: `Start (s)` becomes `start_s`."""
    return "_".join(re.findall(r"[^\W_]+", name.casefold()))


@dataclass(frozen=True)
class Table:
    """Columns of strings, and the line number at which each row ends.

    `header` has the canonical column names, `original_header` the normalized aliases in the file, and `titles` the
    unmodified header cells. `row_indices` selects rows of `columns` without copying them; None selects all.
    """

    path: Path
    header: Sequence[str]
    columns: Sequence[pa.ChunkedArray]
    line_numbers: NDArray[np.int32]
    original_header: Sequence[str] = ()
    titles: Sequence[str] = ()
    row_indices: NDArray[np.int32] | None = None

    def __len__(self) -> int:
        return len(self.line_numbers)

    def __contains__(self, name: str) -> bool:
        return name in self.header

    def __getitem__(self, rows: Any) -> Self:
        row_indices = np.arange(len(self), dtype=np.int32) if self.row_indices is None else self.row_indices
        return replace(self, row_indices=row_indices[rows], line_numbers=self.line_numbers[rows])

    @functools.cached_property
    def cells(self) -> NDArray[Any]:
        """A (rows, columns) copy, for small tables."""
        return np.array([self._select_rows(column).to_pylist() for column in self.columns], _STRING_DTYPE).T

    def _select_rows(self, column: pa.ChunkedArray) -> pa.ChunkedArray:
        return column if self.row_indices is None else column.take(self.row_indices)

    def _get_column(self, name: str) -> pa.ChunkedArray:
        if self.header.count(name) > 1:
            raise InputError(f"{self.path} has two columns for `{name}`. Remove or rename one.")
        if name not in self:
            return pa.chunked_array([pa.repeat("", len(self))])
        return self._select_rows(self.columns[self.header.index(name)])

    def replace_column(self, index: int, values: Sequence[str]) -> Self:
        columns = [self._select_rows(column) for column in self.columns]
        columns[index] = pa.chunked_array([values], pa.string())
        return replace(self, columns=columns, row_indices=None)

    def build_error(self, row: Any, cause: str) -> InputError:
        return InputError(f"{self.path}, line {self.line_numbers[row]}: {cause}")

    def get_raw_column(self, name: str) -> NDArray[Any]:
        """Return column `name`, or empty strings if the table lacks it."""
        return np.array(self._get_column(name).to_pylist(), _STRING_DTYPE)

    def get_cell(self, row: Any, name: str) -> str:
        return str(self._get_column(name)[int(row)].as_py())

    def find_empty_cells(self, name: str) -> NDArray[np.bool_]:
        return compare_cells(self._get_column(name), "")

    def get_text_column(self, name: str) -> list[str]:
        names, name_indices = self.encode_column(name)
        return [names[index] for index in name_indices.tolist()]

    def encode_column(self, name: str) -> tuple[list[str], NDArray[np.int64]]:
        """Return the sorted distinct values of column `name`, and each row's index into them."""
        column = self._get_column(name)
        distinct_cells = pc.unique(column)
        cell_indices = np.asarray(pc.index_in(column, distinct_cells), np.int32)
        normalized_cells = []
        for index, cell in enumerate(distinct_cells.to_pylist()):
            if match := _CONTROL_CHARACTER.search(cell):
                cause = f"`{name}` is {cell[:40]!r}, with the control character U+{ord(match[0]):04X}. Retype the cell."
                raise self.build_error((cell_indices == index).argmax(), cause)
            normalized_cells.append(normalize_name(cell))
        names = sorted(set(normalized_cells))
        index_by_name = {name: position for position, name in enumerate(names)}
        return names, np.array([index_by_name[cell] for cell in normalized_cells], np.int64)[cell_indices]

    def require_values(self, *names: str) -> None:
        for name in names:
            if (is_empty := self.find_empty_cells(name)).any():
                raise self.build_error(is_empty.argmax(), f"`{name}` is empty. Fill it in or remove the row.")

    def parse_numbers(self, name: str) -> NDArray[np.float64]:
        """Parse column `name` as floats, with NaN for empty cells."""
        column = self._get_column(name)
        values = np.empty(len(self))
        try:
            for start in range(0, len(self), _ROWS_PER_BATCH):
                cells = column.slice(start, _ROWS_PER_BATCH)
                is_missing = pc.is_in(cells, pa.array(_MISSING_VALUES))
                if pc.any(is_missing).as_py():
                    cells = pc.if_else(is_missing, "nan", cells)
                values[start : start + _ROWS_PER_BATCH] = cells.cast(pa.float64())
        except pa.ArrowInvalid:
            return self._parse_localized_numbers(name, column.to_pylist())
        return values

    def reject_ambiguous_separators(self, *names: str) -> None:
        """Raise InputError for a cell such as 1,250 among integers, which may mean 1250 or 1.25."""
        cells = [
            (row, name, cell) for name in names for row, cell in enumerate(self.get_raw_column(name).tolist()) if cell
        ]
        cells_with_separator = [entry for entry in cells if not entry[2].isdecimal()]
        if 0 < len(cells_with_separator) < len(cells) and all(
            re.fullmatch(r"[1-9]\d{0,2}[.,]\d{3}", cell) for *_, cell in cells_with_separator
        ):
            row, name, cell = cells_with_separator[0]
            raise self.build_error(
                row,
                f"`{name}` is {cell}, which may be thousands or a fraction. "
                "Save numbers without separators, or all with decimals.",
            )

    def _parse_localized_numbers(self, name: str, cells: list[str]) -> NDArray[np.float64]:
        if not any("." in cell for cell in cells):
            self.reject_ambiguous_separators(name)
        cells = [_remove_thousands_separators(cell) for cell in cells]
        # Beside decimal points, a comma could group thousands.
        decimal_separator = "." if any("." in cell for cell in cells) else ","
        values = np.full(len(cells), np.nan)
        for row, cell in enumerate(cells):
            try:
                if cell.casefold() not in ("", "na", "n/a", "#n/a", "null", "none"):
                    values[row] = float(cell.replace(decimal_separator, ".").replace("\N{MINUS SIGN}", "-"))
            except ValueError:
                cause = f"`{name}` is {cell[:40]!r}, not a number. Correct it or remove the row."
                raise self.build_error(row, cause) from None
        return values

    def parse_integers(self, name: str, *, default: int | None = None, minimum: int = 0) -> NDArray[np.int64]:
        values = self.parse_numbers(name)
        is_invalid = ~((values == np.floor(values)) & (values >= minimum) & (values < 2**31))
        # "1,000" is ambiguous: 1 or 1000.
        is_invalid |= np.asarray(pc.ends_with(self._get_column(name), ",000"), np.bool_)
        if default is not None:
            is_invalid &= ~np.isnan(values)
        if is_invalid.any():
            cell = self.get_cell(is_invalid.argmax(), name)
            cause = f"`{name}` is {cell[:40]!r}, not a whole number from {minimum} up."
            raise self.build_error(is_invalid.argmax(), f"{cause} Correct it or remove the row.")
        return np.nan_to_num(values, copy=False, nan=default or 0).astype(np.int64)


def _remove_thousands_separators(cell: str) -> str:
    """Remove thousands separators where they are unambiguous: 1,234.5, 1.234,5 or 1 234."""
    match = re.fullmatch(r"-?\d{1,3}([., ])\d{3}(?:\1\d{3})*((?!\1)[.,]\d+)?", cell)
    return cell.replace(match[1], "") if match and (match[2] or match[1] == " ") else cell


def iterate_header_candidates(text: str) -> Iterator[tuple[int, str, list[str]]]:
    """Yield the line index, separator and normalized column names of each possible header."""
    for line_index, line in enumerate(text[:_HEAD_LENGTH].split("\n", _MAX_HEADER_LINE)[:_MAX_HEADER_LINE]):
        for separator in sorted(_SEPARATORS, key=line.count, reverse=True):
            try:
                yield (
                    line_index,
                    separator,
                    [normalize_column_name(cell) for cell in split_line(line, separator)],
                )
            except csv.Error:
                continue


def _resolve_aliases(keys: list[str], aliases: Mapping[str, str] | None) -> list[str]:
    """Replace each alias unless its canonical name is present: a table may have both `clip` and `video`."""
    return [key if (name := (aliases or {}).get(key, key)) in keys else name for key in keys]


def has_header(text: str, required: Collection[str], aliases: Mapping[str, str] | None = None) -> bool:
    return any(set(required) <= set(_resolve_aliases(keys, aliases)) for _, _, keys in iterate_header_candidates(text))


def read_table(
    path: Path, required: Collection[str], aliases: Mapping[str, str] | None = None, text: str | None = None
) -> Table:
    """Read the rows below the first line that names the `required` columns or their `aliases`.

    Without `text`, a text file is parsed block by block, which takes far less memory.
    """
    is_table = functools.partial(has_header, required=required, aliases=aliases)
    if text is None and path.suffix.lower() in WORKBOOK_SUFFIXES:
        text = read_table_text(path, is_table)
    best_match: list[str] = []
    for line_index, separator, keys in iterate_header_candidates(read_table_head(path) if text is None else text):
        header = _resolve_aliases(keys, aliases)
        matched_columns = [name for name in required if name in header]
        if len(matched_columns) == len(required):
            return replace(parse_rows(path, text, separator, header, skip=line_index + 1), original_header=keys)
        best_match = max(best_match, matched_columns, key=len)
    missing = ", ".join(f"`{name}`" for name in required if name not in best_match)
    raise InputError(f"{path} has no header with {missing}. Start it with the line: {','.join(required)}")


def parse_rows(
    path: Path,
    text: str | None,
    separator: str,
    header: Sequence[str],
    skip: int,
    *,
    is_table: Callable[[str], object] = str.strip,
    keep_empty_rows: bool = False,
) -> Table:
    """Parse the rows after the first `skip` lines of `text`, or of `read_table_text(path, is_table)` if it is None.

    `keep_empty_rows` keeps the rows whose cells are all empty. Blank lines are never rows.
    """
    column_count = len(header)
    if column_count > MAX_COLUMNS:
        raise InputError(f"{path} has {column_count:,} columns, above the limit of {MAX_COLUMNS:,}. Remove some.")
    with _open_table_text(path, is_table) if text is None else io.StringIO(text) as stream:
        skipped_lines = [stream.readline() for _ in range(skip)]
        rows = RowParser(path, stream, separator, column_count, line_count=skip, has_header=skip > 0).parse_rows()
    titles = [cell.strip() for cell in split_line(skipped_lines[-1], separator)] if skip else []
    table = Table(path, header, rows.columns, rows.line_numbers, titles=titles)
    # Concatenated files repeat their header.
    is_excluded = _find_equal_rows(rows.columns, titles)
    if not keep_empty_rows:
        is_excluded |= _find_equal_rows(rows.columns, [""] * column_count)
    return table[~is_excluded] if is_excluded.any() else table


def _find_equal_rows(columns: Sequence[pa.ChunkedArray], cells: Sequence[str]) -> NDArray[np.bool_]:
    is_equal = np.full(len(columns[0]), len(cells) == len(columns))
    for column, cell in zip(columns, cells, strict=False):
        if not is_equal.any():
            break
        is_equal &= compare_cells(column, cell)
    return is_equal
