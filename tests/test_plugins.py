"""Plug-ins that an installed package declares as entry points."""

import sys
from pathlib import Path

import pytest

import hoi_pipeline as hoi
from hoi_pipeline.pipeline.workspace.state import DatasetLocation
from hoi_pipeline.training.runs.storage import Run
from tests import factories

MODULE_SOURCE = """
import numpy as np
import pydantic
import torch

import hoi_pipeline as hoi


class OffsetSettings(pydantic.BaseModel):
    offset: float = 0


class MeanClassifier(torch.nn.Linear):
    def forward(self, clips):
        return super().forward(clips.joints.mean((1, 2, 3)) - self.offset)


def build_model(settings, shape):
    model = MeanClassifier(2, len(shape.classes))
    model.offset = settings.offset
    return model


build_model.settings_class = OffsetSettings


class ConstantDataset(hoi.Dataset):
    def scan(self):
        clips = [hoi.Clip(id=str(index), label="ab"[index % 2]) for index in range(8)]
        return hoi.Catalog(clips=clips, protocols={"split": [hoi.Fold(list("012345"), list("67"))]})

    def read_skeleton(self, clip):
        joints = np.full((9, 1, 1, 2), 1 + int(clip.id) % 2)
        return hoi.Skeleton.measured(joints, hoi.Layout(names=["head"]), units="m")


class ConstantDetector(hoi.Detector):
    vocabulary = ("cup",)
    weights_hash = "constant"
    image_count = 0

    def find(self, images):
        ConstantDetector.image_count += len(images)
        return [hoi.Boxes.of(self.vocabulary, box=(10, 2, 60, 14), score=0.9, category=0) for _ in images]


def build_detector(settings, device):
    return ConstantDetector()
"""
ENTRY_POINTS = """
[hoi_pipeline.models]
installed-model = example_plugins:build_model
[hoi_pipeline.readers]
installed-reader = example_plugins:ConstantDataset
[hoi_pipeline.detectors]
installed-detector = example_plugins:build_detector
"""


@pytest.fixture(autouse=True)
def install_package(tmp_path, monkeypatch):
    directory = tmp_path / "packages"
    metadata_directory = directory / "example_plugins-1.0.dist-info"
    factories.write_file(directory / "example_plugins.py", MODULE_SOURCE)
    factories.write_file(
        metadata_directory / "METADATA", "Metadata-Version: 2.1\nName: example-plugins\nVersion: 1.0\n"
    )
    factories.write_file(metadata_directory / "entry_points.txt", ENTRY_POINTS)
    monkeypatch.syspath_prepend(directory)
    yield
    sys.modules.pop("example_plugins", None)


def test_installed_model_trains_with_its_settings_on_installed_reader(cli):
    Path("data").mkdir()
    settings = ("model=installed-model", "offset=1.5", "learning_rate=0.2", "epochs=30")
    result = cli("run", "--dataset", "installed-reader", "--root", "data", *settings, "--json")
    assert result["metrics"]["accuracy"] == 100
    assert Run.open(Path(result["run"])).metadata.settings["offset"] == 1.5
    assert hoi.load(result["run"]).task.network.model.offset == 1.5


def test_installed_detector_processes_every_frame(cli):
    factories.write_ntu_dataset(Path("datasets/ntu60"), frames=4)
    result = cli("detect", "--dataset", "ntu60", "--detector", "installed-detector", "--exact", "--jobs", "1", "--json")
    assert result["done"] == 6
    assert sys.modules["example_plugins"].ConstantDetector.image_count == 6 * 4


def test_register_rejects_settings_for_a_reader():
    with pytest.raises(hoi.InputError, match="Only a model plug-in accepts settings="):
        hoi.register("reader", "example", object, settings=object)


def test_workspace_of_an_unregistered_dataset_names_the_plug_in():
    DatasetLocation("absent-reader", built_in=True, root="data", relative_root="data").save(
        Path("hoi-work", "absent-reader")
    )
    with pytest.raises(hoi.InputError, match="plug-in dataset 'absent-reader', which is not registered"):
        hoi.build_cache("absent-reader")
