"""The report's HTML page, and its table and figure files."""

import base64
import functools
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jinja2

from hoi_pipeline.pipeline.reporting.charts import EncodedFigure
from hoi_pipeline.pipeline.reporting.tables import format_cell, format_csv, format_latex

TABLE_SUFFIXES = (".csv", ".tex")


@dataclass(frozen=True, slots=True)
class Table:
    """`name` is the stem of the table's files, and `rows[0]` is its header.

    `decimal_count` is the precision of floats on the page and in LaTeX. CSV keeps their full precision.
    """

    name: str
    rows: list[list[Any]]
    decimal_count: int = 1

    def encode_file(self, suffix: str) -> bytes:
        return format_csv(self.rows) if suffix == ".csv" else format_latex(self.rows, self.decimal_count)

    def encode_data_url(self, suffix: str) -> str:
        return f"data:text/plain;base64,{base64.b64encode(self.encode_file(suffix)).decode()}"


@dataclass(frozen=True)
class Chart:
    """`name` is the stem of the chart's SVG file. `plot` is called once, on the first access to `figure`."""

    name: str
    plot: Callable[[], EncodedFigure]

    @functools.cached_property
    def figure(self) -> EncodedFigure:
        return self.plot()


def render_page(**context: object) -> bytes:
    loader = jinja2.FileSystemLoader(Path(__file__).parent)
    environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True)
    environment.filters["format_cell"] = format_cell
    return environment.get_template("report.html").render(**context).encode()
