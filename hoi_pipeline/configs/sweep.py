"""Sweeps: rows of training settings, each run on some folds with some seeds."""

import itertools
from typing import Any

from pydantic import Field, NonNegativeInt

from hoi_pipeline.configs.base import Settings
from hoi_pipeline.configs.field_types import CommaSeparated
from hoi_pipeline.configs.resources import find_yaml, read_yaml
from hoi_pipeline.errors import InputError

MAX_ROWS = 1000


class SweepRow(Settings):
    """One configuration. Omitted fields are inherited from the sweep, and then from the command."""

    name: str = ""
    recipe: str | None = None
    protocol: str | None = None
    fold: str | None = None
    settings: dict[str, Any] = Field(default_factory=dict)
    published: dict[str, float] = Field(default_factory=dict)
    """Published metrics, printed beside the measured ones."""


class Sweep(SweepRow):
    dataset: str | None = None
    task: str | None = None
    seeds: CommaSeparated[NonNegativeInt] = ()
    rows: tuple[SweepRow, ...] = ()
    grid: dict[str, list[Any]] = Field(default_factory=dict)
    """Every row is run with every combination of these settings."""


def load_sweep(name: str) -> tuple[Sweep, list[SweepRow]]:
    """Load the sweep, and expand its rows with the grid and the inherited fields."""
    path = find_yaml("sweep", "sweeps", name)
    sweep = Sweep.parse(read_yaml(path), path)
    rows: list[SweepRow] = []
    for row, *values in itertools.product(sweep.rows or [SweepRow()], *sweep.grid.values()):
        if len(rows) == MAX_ROWS:
            raise InputError(f"{path} has over {MAX_ROWS:,} rows. Split it.")
        grid_settings = dict(zip(sweep.grid, values, strict=True))
        label_settings = grid_settings if row.name else row.settings | grid_settings
        label = " ".join([row.name, *(f"{key}={value}" for key, value in label_settings.items())]).strip()
        inherited_fields = {key: getattr(row, key) or getattr(sweep, key) for key in ("recipe", "protocol", "fold")}
        rows.append(
            row.with_values(
                name=label or path.stem, settings=sweep.settings | row.settings | grid_settings, **inherited_fields
            )
        )
    return sweep, rows
