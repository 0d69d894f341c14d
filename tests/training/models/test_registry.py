import subprocess
import sys
from pathlib import Path

import pydantic
import pytest

import hoi_pipeline as hoi
from hoi_pipeline.training.models.registry import BUILT_IN_MODELS, parse_settings
from hoi_pipeline.training.recipes import load_recipe


class DepthSettings(pydantic.BaseModel):
    depth: pydantic.PositiveInt = 2


def register_model(settings_class):
    hoi.register("model", "configurable", lambda settings, shape: None, settings=settings_class)


def load_settings(task="recognition", recipe="default", **overrides):
    return load_recipe(task, recipe, "", "", overrides)


def test_loading_a_recipe_and_the_help_imports_no_torch():
    program = (
        "import sys\n"
        "from hoi_pipeline.training import recipes, settings_reference\n"
        "recipes.load_recipe('segmentation', 'paper', '', '', {})\n"
        "settings_reference.format_settings_help()\n"
        "assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program], check=True, cwd=Path(hoi.__file__).parents[1])


@pytest.mark.parametrize(("task", "name"), [(task, name) for task, specs in BUILT_IN_MODELS.items() for name in specs])
def test_recipe_of_each_spec_selects_its_model(task, name):
    assert load_settings(task, BUILT_IN_MODELS[task][name].recipe).model == name


@pytest.mark.parametrize("task", BUILT_IN_MODELS)
def test_plugin_settings_extend_the_task_settings(task):
    register_model(DepthSettings)
    settings = load_settings(task, model="configurable", depth="4")
    stored_values = settings.model_dump(mode="json")
    assert stored_values == load_settings(task).model_dump(mode="json") | {"model": "configurable", "depth": 4}
    assert parse_settings(task, stored_values).with_auto_values(epochs=3).depth == 4


def test_recipe_file_sets_plugin_settings():
    register_model(DepthSettings)
    Path("deep.yaml").write_text("base: default\nmodel: configurable\ndepth: 5\n")
    assert load_settings(recipe="deep.yaml").depth == 5


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"model": "configurable", "depth": 0}, "depth=0 is not valid"),
        ({"model": "configurable", "members": 2}, "members is a setting of model=compact"),
        ({"depth": 3}, "Unknown setting 'depth'"),
        ({"backbone": "agcn"}, "--recipe paper or --recipe st-gcn"),
        ({"model": "pgcn"}, "Unknown model 'pgcn'"),
        ({"task": "segmentation", "model": "pgcn", "encoder": "st-gcn"}, "Add attention=none"),
    ],
)
def test_load_recipe_rejects_invalid_overrides(overrides, message):
    register_model(DepthSettings)
    with pytest.raises(hoi.InputError, match=message):
        load_settings(**overrides)


@pytest.mark.parametrize(
    ("settings_class", "message"),
    [
        ({"depth": 2}, "subclass of pydantic.BaseModel"),
        (pydantic.create_model("Required", depth=(int, ...)), "'depth' .* has no default"),
        (pydantic.create_model("Duplicate", width=(int, 8)), "'width' .* already a recognition setting"),
    ],
)
def test_invalid_plugin_settings_class_is_rejected(settings_class, message):
    register_model(settings_class)
    with pytest.raises(hoi.InputError, match=message):
        load_settings(model="configurable")
