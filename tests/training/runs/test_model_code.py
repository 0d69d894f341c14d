import importlib
import sys
from pathlib import Path

import pytest

import hoi_pipeline as hoi
from hoi_pipeline.training.runs.model_code import hash_model_code
from tests.factories import write_file

NOTEBOOK_CELL = """
import torch
SCALE = 100
OPTIONS = {"bias": True}

def pool_joints(joints, axis=1):
    return joints.mean(axis)[:, 0].flatten(1) / SCALE

class Base(torch.nn.Linear):
    def forward(self, clips):
        return super().forward(pool_joints(clips.joints))

class Network(Base):
    pass

def build_model(settings, shape):
    return Network(6, len(shape.classes), **OPTIONS)
"""


def register_cell(source):
    namespace = {"__name__": "__main__"}
    exec(source, namespace)
    hoi.register("model", "notebook", namespace["build_model"])
    return hash_model_code("notebook")


@pytest.mark.parametrize(
    ("old_text", "new_text"),
    [("100", "10"), ("True", "False"), ("axis=1", "axis=2"), (".mean", ".amax"), ("Linear", "Bilinear"), ("6", "7")],
)
def test_edit_to_any_referenced_code_changes_the_hash(old_text, new_text):
    assert register_cell(NOTEBOOK_CELL) != register_cell(NOTEBOOK_CELL.replace(old_text, new_text))


def test_comments_docstrings_and_unused_code_keep_the_hash():
    edited_source = "# comment\nUNUSED = 1\n" + NOTEBOOK_CELL.replace("shape):\n", 'shape):\n    """Docstring."""\n')
    assert register_cell(NOTEBOOK_CELL) == register_cell(edited_source)
    assert hash_model_code("compact") is None


@pytest.mark.parametrize("statement", ["from user_layers import build_model", "import user_layers"])
def test_hash_follows_a_module_imported_inside_the_factory(monkeypatch, statement):
    monkeypatch.syspath_prepend(Path.cwd())
    function_name = "build_model" if statement.startswith("from") else "user_layers.build_model"
    factory = f"def build_model(settings, shape):\n    {statement}\n    return {function_name}(settings, shape)"
    hashes = set()
    for source in (NOTEBOOK_CELL, NOTEBOOK_CELL.replace(".mean", ".nanmean")):
        write_file(Path("user_layers.py"), source)
        importlib.invalidate_caches()
        hashes.add(register_cell(factory))
        del sys.modules["user_layers"]
    assert len(hashes) == 2


def test_edited_model_is_trained_again_and_rejects_the_old_weights(table_dataset):
    hoi.build_cache(table_dataset)
    settings = {"model": "notebook", "epochs": 1}
    register_cell(NOTEBOOK_CELL)
    original_result = hoi.train(settings=settings)
    assert hoi.train(settings=settings).seconds == 0
    register_cell(NOTEBOOK_CELL.replace(".mean", ".amax"))
    assert hoi.train(settings=settings).run != original_result.run
    with pytest.raises(hoi.InputError, match="code of the plug-in model"):
        hoi.train(settings=settings, name=original_result.run.name)
    with pytest.raises(hoi.InputError, match="has changed since"):
        hoi.evaluate(original_result.run)
    register_cell(NOTEBOOK_CELL)
    assert hoi.evaluate(original_result.run).metrics["accuracy"] == original_result.metrics["accuracy"]
