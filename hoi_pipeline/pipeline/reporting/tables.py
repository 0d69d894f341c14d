"""Encodes tables as CSV and LaTeX, escaping the names that come from users' data."""

import csv
import io
from collections.abc import Iterable, Sequence
from typing import Any

from hoi_pipeline.data.formats.labels.escaping import escape_formula

_LATEX_ESCAPES = str.maketrans(
    {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "[": "{[}",
        "*": "{*}",
        "\n": " ",
        "\r": " ",
        **{character: f"\\{character}" for character in "&%$#_{}"},
    }
)


def format_csv(rows: Iterable[Sequence[Any]]) -> bytes:
    """Encode `rows`. Text that a spreadsheet would evaluate as a formula is prefixed with an apostrophe."""
    buffer = io.StringIO()
    writer = csv.writer(buffer)
    for row in rows:
        writer.writerow(escape_formula(cell) if isinstance(cell, str) else cell for cell in row)
    return buffer.getvalue().encode()


def format_cell(cell: object, decimal_count: int = 1) -> str:
    if cell is None:
        return ""
    return f"{cell:.{decimal_count}f}" if isinstance(cell, float) else str(cell)


def format_latex(rows: Sequence[Sequence[Any]], decimal_count: int = 1) -> bytes:
    escaped_rows = [[format_cell(cell, decimal_count).translate(_LATEX_ESCAPES) for cell in row] for row in rows]
    header, *body = (" & ".join(row) + r" \\" for row in escaped_rows)
    alignments = "".join("l" if isinstance(cell, str) else "r" for cell in rows[-1])
    lines = [rf"\begin{{tabular}}{{{alignments}}}", r"\hline", header, r"\hline", *body, r"\hline", r"\end{tabular}"]
    return "".join(f"{line}\n" for line in lines).encode()
