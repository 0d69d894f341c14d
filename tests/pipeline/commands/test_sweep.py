"""Sweep files and packaged sweeps."""

import json
from pathlib import Path

import pytest

import hoi_pipeline as hoi
from hoi_pipeline.configs.resources import list_resource_names
from hoi_pipeline.configs.sweep import load_sweep
from hoi_pipeline.training.recipes import load_recipe
from tests.factories import write_file


@pytest.fixture
def cached_dataset(table_dataset):
    hoi.build_cache(table_dataset)
    return table_dataset


def test_sweep_trains_unfinished_folds_and_prints_published_metrics(cached_dataset, cli):
    sweep = {"fold": "all", "seeds": [0, 1], "settings": {"epochs": 1, "members": 1, "width": 8}}
    write_file(
        Path("s.yaml"),
        json.dumps(
            sweep
            | {
                "rows": [{"name": "ours", "published": {"accuracy": 88.5}}],
                "grid": {"objects": [True, False]},
            }
        ),
    )
    assert [
        row["finished"] for row in cli("train", "--sweep", "s.yaml", "--shard", "0/2", "--jobs", 1, "--json")["rows"]
    ] == [3, 3]
    output = cli("train", "--sweep", "s.yaml", "--jobs", 2)
    assert "ours objects=false (6 of 6 runs)" in output
    assert "published 88.5" in output


@pytest.mark.parametrize("name", list_resource_names("sweeps"))
def test_each_packaged_sweep_has_valid_rows(name):
    sweep, rows = load_sweep(name)
    for row in rows:
        assert row.published
        load_recipe(sweep.task or "recognition", row.recipe, sweep.dataset, row.protocol or "", row.settings)
