"""Workspaces that overlap a dataset."""

from pathlib import Path

import pytest

import hoi_pipeline as hoi
from tests.factories import write_file

SMALL_SETTINGS = ("epochs=1", "members=1", "width=8")


@pytest.fixture
def cached_dataset(table_dataset):
    hoi.build_cache(table_dataset)
    return table_dataset


@pytest.mark.parametrize("work", ["tabled/poses", "tabled/objects/work", "tabled/videos", "link"])
def test_workspace_inside_a_source_directory_is_refused(table_dataset, cli, work):
    Path("link").symlink_to(table_dataset / "poses")
    expected_paths = set(table_dataset.rglob("*"))
    assert "source directory" in cli("build-cache", "--dataset", table_dataset, "--work", work, status=2)
    assert set(table_dataset.rglob("*")) == expected_paths


@pytest.mark.parametrize("work", [".", "tabled"])
def test_workspace_beside_the_source_directories_is_not_scanned(table_dataset, work):
    expected = hoi.check(table_dataset)
    assert hoi.build_cache(table_dataset, work=work).done == 12
    assert hoi.check(table_dataset, work=work) == expected


def test_workspace_does_not_overwrite_a_directory_of_the_dataset(table_dataset, cli):
    user_file = write_file(table_dataset / "cache/000.h5", b"user data")
    assert "Pass another --work" in cli("build-cache", "--dataset", table_dataset, "--work", ".", status=2)
    assert user_file.read_bytes() == b"user data"


def test_stored_dataset_takes_precedence_over_a_directory_of_its_name(cached_dataset, cli, monkeypatch):
    cli("train", *SMALL_SETTINGS, "--name", "a")
    work_directory = Path("hoi-work").absolute()
    Path("other/tabled").mkdir(parents=True)
    monkeypatch.chdir("other")
    assert hoi.status(work=work_directory)["datasets"]["tabled"]["clips"] == 12
    assert hoi.evaluate("a", work=work_directory).left_out == []
