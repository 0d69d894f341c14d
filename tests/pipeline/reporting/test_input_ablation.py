"""`report` measures each input from sibling runs, from stored predictions, or from runs that `ablate` trains."""

import json
import shutil
from pathlib import Path

import onnx
import pytest

import hoi_pipeline as hoi
from hoi_pipeline.errors import InputError
from hoi_pipeline.pipeline.reporting import charts
from hoi_pipeline.training.runs.storage import Run, list_runs
from tests import factories
from tests.support.appearance import add_synthetic_embeddings

SETTINGS = {"epochs": 1, "width": 8, "members": 1}
RECOGNITION_SETTINGS = SETTINGS | {"graphs": 0}


@pytest.fixture(autouse=True)
def dataset(monkeypatch):
    """A cached dataset whose embeddings determine the labels. Charts are not rasterized, for speed."""
    monkeypatch.setattr(charts, "_encode_figure", lambda figure: charts.EncodedFigure("data:,", b"<svg/>"))
    root = factories.write_table_dataset(Path("data"), subjects=4)
    add_synthetic_embeddings(root, signal=8)
    return root


def list_sources(result):
    return [(entry["input"], entry["source"]) for entry in result["inputs"]]


def test_stored_predictions_measure_each_input_until_a_sibling_run_exists():
    run = hoi.train(settings=RECOGNITION_SETTINGS)

    result = hoi.report(run.run)

    assert list_sources(result) == [(name, "stored_predictions") for name in ("skeleton", "objects", "appearance")]
    assert (result["comparisons"], result["missing_ablations"]) == ([], [])
    predictions = Run.open(run.run).read_fold_predictions(1)
    for entry in result["inputs"]:
        expected_accuracy = 100 * (predictions.ablated_labels[entry["input"]] == predictions.true_labels).mean()
        assert entry["gain"] == pytest.approx(run.metrics["accuracy"] - expected_accuracy)
        assert entry["low"] <= entry["gain"] <= entry["high"]
    assert hoi.evaluate(run.run).metrics["accuracy"] == pytest.approx(run.metrics["accuracy"])
    assert "backbone synthetic" in result["path"].read_text()
    assert {"inputs.csv", "inputs.tex", "weights-1.csv"} <= {path.name for path in result["tables"].iterdir()}

    sibling = hoi.train(settings=RECOGNITION_SETTINGS | {"appearance": False})
    hoi.train(settings=RECOGNITION_SETTINGS | {"appearance": False, "objects": False})

    *other_entries, appearance = hoi.report(run.run)["inputs"]

    assert [entry["source"] for entry in other_entries] == ["stored_predictions"] * 2
    assert (appearance["source"], appearance["baselines"]) == ("runs", [sibling.run.name])
    assert appearance["gain"] == pytest.approx(run.metrics["accuracy"] - sibling.metrics["accuracy"])


def test_run_on_cache_without_embeddings_is_the_appearance_baseline(dataset):
    hoi.build_cache(dataset, cache="plain")
    baseline = hoi.train(cache="plain", settings=RECOGNITION_SETTINGS).run
    run = hoi.train(settings=RECOGNITION_SETTINGS).run

    (comparison,) = hoi.report(baseline, run)["comparisons"]

    assert comparison["input"] == "appearance"

    shutil.copyfile(dataset / "objects/000.csv", dataset / "objects/002.csv")
    hoi.build_cache(dataset, cache="plain")
    run_with_other_boxes = hoi.train(cache="plain", settings=RECOGNITION_SETTINGS).run

    (comparison,) = hoi.report(run_with_other_boxes, run)["comparisons"]

    assert comparison["input"] is None


def test_ablate_trains_only_missing_runs_without_the_recipe_file():
    recipe = factories.write_file(Path("custom.yaml"), json.dumps({"base": "default", **SETTINGS}))
    run = hoi.train(task="segmentation", recipe="custom.yaml", fold=2, seed=3).run
    recipe.unlink()

    result = hoi.report(run)

    assert list_sources(result) == [("appearance", "stored_predictions")]
    assert result["missing_ablations"] == ["skeleton", "objects"]
    assert "--ablate" in result["path"].read_text()

    result = hoi.report(run, ablate=True)

    assert list_sources(result) == [("skeleton", "runs"), ("objects", "runs"), ("appearance", "stored_predictions")]
    assert result["missing_ablations"] == []
    assert [stored.finished_folds for stored in list_runs(run.parent)] == [[2]] * 3


def test_ablate_creates_the_same_run_as_train():
    settings = RECOGNITION_SETTINGS | {"appearance": False}
    run = hoi.train(settings=settings).run

    skeleton, objects = hoi.report(run, ablate=True)["inputs"]

    assert skeleton["baselines"] == [hoi.train(settings=settings | {"skeleton": False}).run.name]
    assert objects["baselines"] == [hoi.train(settings=settings | {"objects": False}).run.name]


def test_ablate_refuses_several_runs_and_a_changed_cache(dataset):
    run = hoi.train(settings=RECOGNITION_SETTINGS | {"appearance": False}).run
    with pytest.raises(InputError, match="takes one run"):
        hoi.report(run, run, ablate=True)

    shutil.copyfile(dataset / "poses/000.csv", dataset / "poses/002.csv")
    hoi.build_cache(dataset)

    with pytest.raises(InputError, match="has changed since"):
        hoi.report(run, ablate=True)


@pytest.mark.parametrize("task", ["recognition", "segmentation"])
def test_appearance_only_run_is_evaluated_reported_and_exported(task):
    run = hoi.train(task=task, settings={"skeleton": False, "objects": False})

    metrics = hoi.evaluate(run.run).metrics
    result = hoi.report(run.run)
    model = onnx.load(hoi.export(run.run)["path"])

    assert metrics == pytest.approx(run.metrics)
    assert (result["inputs"], result["missing_ablations"]) == ([], [])
    assert "Inputs: appearance." in result["path"].read_text()
    properties = {entry.key: json.loads(entry.value) for entry in model.metadata_props}
    assert (properties["inputs"], properties["appearance"]["backbone"]) == (["appearance"], "synthetic")
