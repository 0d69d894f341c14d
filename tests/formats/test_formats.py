"""Files stored by a released version stay readable. The version-* fixtures are never rewritten."""

import dataclasses
import json
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest

import hoi_pipeline as hoi
from hoi_pipeline.configs.training import TASK_SETTINGS
from hoi_pipeline.detection.storage import read_detections
from hoi_pipeline.features.storage import read_clip
from tests.formats.generate_format_fixture import RUN_OPTIONS, build_edge_case_clip, write_clip_files

FIXTURE_DIRECTORIES = sorted(Path(__file__).parent.glob("version-*"))


def assert_records_equal(actual, expected):
    if dataclasses.is_dataclass(expected):
        for field in dataclasses.fields(expected):
            assert_records_equal(getattr(actual, field.name), getattr(expected, field.name))
    elif isinstance(expected, np.ndarray):
        np.testing.assert_array_equal(actual, expected, strict=True)
    else:
        assert actual == expected


@pytest.mark.parametrize(
    "directory", [*FIXTURE_DIRECTORIES, Path()], ids=lambda directory: directory.name or "written now"
)
def test_edge_case_clip_is_read_without_loss(directory):
    write_clip_files(Path())
    detections, cached_clip = build_edge_case_clip()
    assert_records_equal(read_detections(directory / "detections.h5"), detections)
    assert_records_equal(read_clip(directory / "cache.h5"), cached_clip)
    with h5py.File(directory / "cache.h5") as file:
        assert (file["instances/box3d"].shape, file["objects/boxes"].shape) == ((80, 6), (4, 10, 4))
        assert file["labels/frames"][()].tolist() == [[0, -1], [0, -1], [-1, 1], [-1, 1]]
        assert (file.attrs["clip"], file["names/joints"].asstr()[0]) == ("007/é", "tête")


def test_edits_made_with_h5py_are_read():
    write_clip_files(Path())
    with h5py.File("cache.h5", "r+") as file:
        file.attrs["label"] = "corrected"
    assert_records_equal(read_clip(Path("cache.h5")), dataclasses.replace(build_edge_case_clip()[1], label="corrected"))


@pytest.mark.parametrize("name", RUN_OPTIONS)
@pytest.mark.parametrize("directory", FIXTURE_DIRECTORIES, ids=lambda directory: directory.name)
def test_stored_run_reproduces_its_predictions(directory, name, table_dataset):
    model = hoi.load(directory / name)
    expected = model.run.read_fold_predictions(1)
    clips = model.predict(table_dataset)["clips"][:4]
    if expected.probabilities is not None:
        assert [clip["top"][0]["probability"] for clip in clips] == pytest.approx(
            expected.probabilities.max(1), abs=1e-3
        )
    else:
        labels = [
            model.classes.index(segment["label"])
            for clip in clips
            for segment in clip["segments"]
            for _ in range(segment["start"], segment["end"])
        ]
        assert np.mean(labels == expected.predicted_labels[:, 0]) > 0.99


def test_missing_graphs_setting_is_inferred_from_weights():
    run = Path(shutil.copytree(FIXTURE_DIRECTORIES[0] / "compact-graphs", "run"))
    result = json.loads((run / "fold-1/result.json").read_text())
    del result["settings"]["graphs"]
    (run / "fold-1/result.json").write_text(json.dumps(result))
    assert len(hoi.load(run).task.network.graphs) == 1


@pytest.mark.parametrize("name", ["joint", "pgcn"])
def test_stored_settings_serialize_unchanged(name):
    metadata = json.loads((FIXTURE_DIRECTORIES[0] / name / "run.json").read_text())
    assert TASK_SETTINGS[metadata["task"]].parse(metadata["settings"]).model_dump(mode="json") == metadata["settings"]


def test_newer_format_version_and_corrupt_file_are_rejected():
    write_clip_files(Path())
    with h5py.File("cache.h5", "r+") as file:
        file["objects/scores"][0, 0] = 0
    with h5py.File("detections.h5", "r+") as file:
        file.attrs["format_version"] = 99
    with pytest.raises(hoi.InputError, match=r"cache\.h5 is damaged"):
        read_clip(Path("cache.h5"))
    with pytest.raises(hoi.InputError, match="Upgrade"):
        read_detections(Path("detections.h5"))
