"""`report` compares only comparable runs, and neither it nor `export` overwrites a file by default."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import hoi_pipeline as hoi
from hoi_pipeline.errors import InputError
from hoi_pipeline.pipeline.reporting import charts
from hoi_pipeline.training.runs.storage import Run
from tests import factories

SETTINGS = {"epochs": 1, "width": 8, "members": 1, "graphs": 0}


def train_run(name, objects, **options):
    return hoi.train(name=name, settings=SETTINGS | {"objects": objects}, **options).run


@pytest.fixture(scope="module")
def template_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("report")
    work = directory / "hoi-work"
    hoi.build_cache(factories.write_table_dataset(directory / "data"), work=work)
    train_run("objects", True, work=work, fold="all")
    train_run("skeleton", False, work=work, fold=2)
    return directory


@pytest.fixture
def runs_directory(template_directory, tmp_path, monkeypatch):
    """The runs directory of a copy of the template. Charts are not rasterized, for speed."""
    shutil.copytree(template_directory, tmp_path, dirs_exist_ok=True)
    monkeypatch.setattr(charts, "_encode_figure", lambda figure: charts.EncodedFigure("data:,", b"<svg/>"))
    return tmp_path / "hoi-work/data/runs"


def read_table(path):
    header, *rows = csv.reader(path.read_text().splitlines())
    return {row[0]: dict(zip(header, row, strict=True)) for row in rows}


def remove_data_fingerprints(runs_directory):
    for path in runs_directory.glob("*/run.json"):
        metadata = json.loads(path.read_text())
        metadata.pop("data_fingerprints", None)
        path.write_text(json.dumps(metadata))


def test_metrics_and_comparison_use_common_folds(runs_directory):
    result = hoi.report("objects", "skeleton")

    (comparison,) = result["comparisons"]
    expected = Run.open(runs_directory / "objects").read_fold_result(2).metrics["accuracy"]
    metrics = read_table(result["tables"] / "metrics.csv")
    assert comparison["folds"] == [2]
    assert comparison["actions"][0]["after"] == pytest.approx(expected)
    assert list(metrics["accuracy"]) == ["metric", "objects", "skeleton"]
    assert float(metrics["accuracy"]["objects"]) == pytest.approx(expected)


def test_runs_without_common_fold_get_separate_tables(runs_directory):
    stale_table = hoi.report("objects", "skeleton")["tables"] / "comparison-1.csv"
    stale_figure = runs_directory / "objects/report-figures/comparison-1.svg"
    assert stale_table.exists()
    assert stale_figure.exists()
    shutil.rmtree(runs_directory / "objects/fold-2")

    result = hoi.report("objects", "skeleton")

    assert result["comparisons"] == []
    assert result["not_comparable"][0]["reasons"] == ["they have no finished fold in common"]
    assert list(read_table(result["tables"] / "metrics-2.csv")["accuracy"]) == ["metric", "skeleton"]
    assert not stale_table.exists()
    assert not stale_figure.exists()


@pytest.mark.parametrize(
    ("file_name", "old", "new", "difference"),
    [
        ("clips.csv", "002,drink", "002,call", "labels"),
        ("clips.csv", "002,drink,s0", "002,drink,s2", "splits"),
        ("poses/002.csv", "head,320", "head,321", "skeletons"),
    ],
)
def test_runs_on_different_training_data_are_not_compared(runs_directory, file_name, old, new, difference):
    shutil.rmtree(runs_directory / "skeleton")
    path = Path("data", file_name)
    path.write_text(path.read_text().replace(old, new))
    hoi.build_cache()
    train_run("edited", False, fold=2)

    for names in (["objects"], ["objects", "edited"]):
        result = hoi.report(*names)
        (mismatch,) = result["not_comparable"]
        assert result["comparisons"] == []
        assert mismatch["reasons"] == [f"they were trained on different {difference}"]
        assert mismatch["message"] in result["path"].read_text()

    remove_data_fingerprints(runs_directory)
    assert hoi.report("objects", "edited")["comparisons"] == []


@pytest.mark.parametrize("cache", [None, "bare"])
def test_caches_that_differ_only_in_objects_are_comparable(runs_directory, cache):
    shutil.rmtree(runs_directory / "skeleton")
    hoi.build_cache(cache=cache, objects="none")
    train_run("bare", True, cache=cache)
    if cache:  # Both caches are current, so runs of 0.2.0 are comparable too.
        remove_data_fingerprints(runs_directory)

    result = hoi.report("objects")

    assert result["not_comparable"] == []
    assert [comparison["question"] for comparison in result["comparisons"]] == [
        "Do objects help, and for which actions?"
    ]


@pytest.mark.parametrize("file_name", ["run.json", "fold-2/result.json", "fold-2/predictions.npz"])
def test_damaged_sibling_run_is_skipped(runs_directory, file_name):
    path = shutil.copytree(runs_directory / "skeleton", runs_directory / "damaged") / file_name
    path.write_bytes(path.read_bytes()[:20])

    result = hoi.report("objects")

    assert len(result["comparisons"]) == 1
    assert "From skeleton to objects." in result["path"].read_text()


def test_clips_without_prediction_count_as_errors(runs_directory):
    arrays = Run.open(runs_directory / "skeleton").read_fold_predictions(2).to_arrays()
    arrays["predicted"] = np.array([-1, *arrays["truth"][1:]])
    arrays["probabilities"][0] = 0
    np.savez(runs_directory / "skeleton/fold-2/predictions.npz", **arrays)

    result = hoi.report("skeleton")

    assert result["comparisons"][0]["actions"][0]["before"] == 75
    assert "010: drink has no prediction" in result["path"].read_text()


@pytest.mark.parametrize(
    ("command", "output", "existing"),
    [
        ("report", "page.html", "page.html"),
        ("report", "page.html", "page-tables/classes-1.tex"),
        ("report", "page.html", "page-tables/comparison-7.csv"),
        ("report", "page.html", "page-figures/confusion-1.svg"),
        ("report", "page.html", "page-figures/timelines-3.svg"),
        ("export", "model.onnx", "model.onnx"),
    ],
)
def test_existing_output_requires_overwrite(runs_directory, command, output, existing):
    factories.write_file(Path(existing), "user content")

    with pytest.raises(InputError, match="--overwrite"):
        getattr(hoi, command)("objects", output=output)

    assert Path(existing).read_text() == "user content"
    assert Path(output).exists() == (output == existing)


def test_overwrite_replaces_page_but_never_dataset_file(runs_directory):
    factories.write_file(Path("page.html"), "user content")
    hoi.report("objects", output="page.html", overwrite=True)
    assert "Test metrics" in Path("page.html").read_text()

    for command in (hoi.report, hoi.export):
        with pytest.raises(InputError, match="source file"):
            command("objects", output="data/clips.csv", overwrite=True)


def test_subject_table_has_the_accuracy_of_each_subject(runs_directory):
    arrays = Run.open(runs_directory / "objects").read_fold_predictions(2).to_arrays()
    arrays["predicted"] = np.array([-1, *arrays["truth"][1:]])
    np.savez(runs_directory / "objects/fold-2/predictions.npz", **arrays)

    subjects = read_table(hoi.report("objects")["tables"] / "subjects-1.csv")

    assert list(subjects) == ["s0", "s1", "s2"]
    assert [subjects["s1"][column] for column in ("clips", "support", "accuracy")] == ["4", "4", "75.0"]


def test_page_explains_missing_subject_table(runs_directory):
    shutil.move(runs_directory / "objects", "moved")
    shutil.rmtree("hoi-work")

    result = hoi.report("moved")

    assert "no metrics by subject" in result["path"].read_text()
    assert not (result["tables"] / "subjects-1.csv").exists()
