"""Splits delimited text into Arrow columns of strings, one block of lines at a time."""

import csv
import io
import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from numpy.typing import NDArray

from hoi_pipeline.configs.resources import normalize_text
from hoi_pipeline.errors import InputError

_BLOCK_LENGTH = 1 << 22
"""In characters."""


class Rows(NamedTuple):
    """The cells of each column without surrounding whitespace, and the line number at which each row ends."""

    columns: Sequence[pa.ChunkedArray]
    line_numbers: NDArray[np.int32]


def create_reader(lines: Iterable[str], separator: str) -> Any:
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def split_line(line: str, separator: str) -> list[str]:
    return next(create_reader([line], separator), [])


def compare_cells(column: pa.ChunkedArray, value: str) -> NDArray[np.bool_]:
    """Return which cells of `column` equal `value`."""
    return np.asarray(pc.equal(column, value), np.bool_)


def release_column_memory() -> None:
    """Return the memory of discarded columns to the operating system, since NumPy cannot reuse Arrow's pool."""
    pa.default_memory_pool().release_unused()


@dataclass(slots=True)
class RowParser:
    """Parses the rest of `stream`, which is the content of `path`.

    Attributes:
        line_count: the number of lines that have been read from `stream`.
        has_header: without a header to give the row length, a short last row is no sign of truncation.
    """

    path: Path
    stream: TextIO
    separator: str
    column_count: int
    line_count: int
    has_header: bool

    def parse_rows(self) -> Rows:
        chunks_by_column: list[list[pa.Array]] = [[] for _ in range(self.column_count)]
        line_numbers = [np.empty(0, np.int32)]
        while block := self.stream.read(_BLOCK_LENGTH) + self.stream.readline():
            block = self._normalize_lines(block, self.line_count)
            rows = self._parse_rectangular_block(block) or self._parse_irregular_block(block)
            for chunks, column in zip(chunks_by_column, rows.columns, strict=True):
                chunks += pc.utf8_trim_whitespace(column).chunks
            line_numbers.append(rows.line_numbers)
        columns = [pa.chunked_array(chunks, pa.string()) for chunks in chunks_by_column]
        return Rows(columns, np.concatenate(line_numbers))

    def _normalize_lines(self, text: str, preceding_line_count: int) -> str:
        if "\0" in text:
            line_number = preceding_line_count + text.count("\n", 0, text.index("\0")) + 1
            raise InputError(
                f"{self.path}, line {line_number}: the control character U+0000 (NUL) is not valid in a table. "
                "Remove it, or export the file again as UTF-8."
            )
        return normalize_text(text)

    def _parse_rectangular_block(self, block: str) -> Rows | None:
        """Parse `block` if each of its lines is one complete row, and otherwise return None."""
        # Arrow cannot skip spaces before a quote, and accepts a quote that the block leaves open.
        if '"' in block and (' "' in block or block.count('"') % 2):
            return None
        content = block.encode()
        column_names = [str(index) for index in range(self.column_count)]
        try:
            table = pyarrow.csv.read_csv(
                pa.BufferReader(content),
                pyarrow.csv.ReadOptions(column_names=column_names, use_threads=False, block_size=len(content) + 1),
                pyarrow.csv.ParseOptions(delimiter=self.separator),
                pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(column_names, pa.string()), check_utf8=False),
            )
        except pa.ArrowInvalid:
            return None
        block_line_count = block.count("\n") + (not block.endswith("\n"))
        if len(table) != block_line_count:
            return None
        line_numbers = np.arange(1, block_line_count + 1, dtype=np.int32) + self.line_count
        self.line_count += block_line_count
        return Rows(table.columns, line_numbers)

    def _parse_irregular_block(self, block: str) -> Rows:
        """Parse blank lines, short rows and multi-line cells. A quoted cell may continue after `block`."""
        block_lines = io.StringIO(block).readlines()
        last_line = ""

        def iterate_lines() -> Iterator[str]:
            nonlocal last_line
            following_lines = (self._normalize_lines(line, self.line_count) for line in iter(self.stream.readline, ""))
            for line in itertools.chain(block_lines, following_lines):
                last_line = line
                self.line_count += 1
                yield line

        reader = create_reader(iterate_lines(), self.separator)
        rows = []
        line_numbers = []
        try:
            for row in reader:
                if len(row) == self.column_count or "".join(row).strip():
                    rows.append(self._resize_row(row, is_terminated=last_line.endswith("\n")))
                    line_numbers.append(self.line_count)
                if reader.line_num >= len(block_lines):
                    break
        except csv.Error as error:
            raise InputError(f"{self.path}, line {self.line_count}: {error}. Close any open quote.") from error
        columns = [pa.chunked_array([[row[index] for row in rows]], pa.string()) for index in range(self.column_count)]
        return Rows(columns, np.array(line_numbers, np.int32))

    def _resize_row(self, row: list[str], *, is_terminated: bool) -> list[str]:
        column_count = self.column_count
        if len(row) == column_count:
            return row
        if "".join(row[column_count:]).strip():
            raise InputError(
                f"{self.path}, line {self.line_count}: {len(row)} cells under {column_count} columns. "
                f"Put quotes around cells that hold {self.separator!r}."
            )
        if len(row) < column_count and self.has_header and not is_terminated:
            raise InputError(
                f"{self.path} is truncated: its last line stops after {len(row)} of {column_count} cells. "
                "Copy it again."
            )
        return (row + [""] * column_count)[:column_count]
