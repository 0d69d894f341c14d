"""Loads a recipe file into the settings of its model. Imports no torch."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from hoi_pipeline.configs.resources import find_yaml, read_yaml
from hoi_pipeline.configs.training import DEFAULT_MODEL, LARGE_DATASET_CLIPS, TASK_SETTINGS, TrainSettings
from hoi_pipeline.errors import InputError, build_unknown_name_error
from hoi_pipeline.training.models.registry import find_models_with_setting, get_model_spec, get_settings_class

_MAX_BASE_DEPTH = 8


class _Recipe(NamedTuple):
    """A recipe file, with `values` merged over those of its `base`."""

    path: Path
    values: dict[str, Any]
    base: "_Recipe | None"
    large_dataset_recipe: str | None


def load_recipe(
    task: str, recipe: str, dataset: str, protocol: str, overrides: Mapping[str, Any], train_clip_count: int = 0
) -> TrainSettings:
    """Merge the recipe's settings, its sections for `dataset` and `protocol`, and `overrides`, in that order."""
    if task not in TASK_SETTINGS:
        raise build_unknown_name_error("task", task, TASK_SETTINGS)
    section_names = (dataset, f"{dataset}/{protocol}")
    selected = _read_recipe(task, recipe, section_names)
    if train_clip_count >= LARGE_DATASET_CLIPS and selected.large_dataset_recipe is not None:
        replacement = _read_recipe(task, str(selected.large_dataset_recipe), section_names)
        if _accepts_overrides(task, replacement, overrides):
            selected = replacement
    values = selected.values | dict(overrides)
    model_name = _get_model_name(values)
    settings_class = get_settings_class(task, model_name)
    _validate_recipe(selected, settings_class)
    settings = settings_class.parse(values)
    if inapplicable_keys := _list_inapplicable_keys(task, model_name, overrides):
        raise _build_inapplicable_key_error(task, inapplicable_keys[0])
    get_model_spec(task, model_name).check_settings(settings)
    return settings


def _read_recipe(task: str, name: str, section_names: Iterable[str], depth: int = 0) -> _Recipe:
    path = find_yaml("recipe", f"recipes/{task}", name)
    values = read_yaml(path)
    base_name = values.pop("base", None)
    sections = values.pop("datasets", {})
    large_dataset_recipe = values.pop("large_datasets", None)
    if depth > _MAX_BASE_DEPTH or not isinstance(base_name, str | None):
        raise InputError(f"{path}: `base` must name one other recipe. Correct it.")
    for section_name in section_names:
        if not isinstance(sections, dict) or not isinstance(sections.get(section_name, {}), dict):
            raise InputError(f"{path}: `datasets` must give settings under each dataset's name. Correct it.")
        values |= sections.get(section_name, {})
    if not base_name:
        return _Recipe(path, values, None, large_dataset_recipe)
    base = _read_recipe(task, base_name, section_names, depth + 1)
    return _Recipe(path, base.values | values, base, large_dataset_recipe)


def _validate_recipe(recipe: _Recipe, settings_class: type[TrainSettings]) -> None:
    """Validate the base first, so that an error names the file that has the invalid value."""
    if recipe.base:
        _validate_recipe(recipe.base, settings_class)
    settings_class.parse(recipe.values, recipe.path)


def _get_model_name(values: Mapping[str, Any]) -> str:
    return str(values.get("model", DEFAULT_MODEL))


def _accepts_overrides(task: str, recipe: _Recipe, overrides: Mapping[str, Any]) -> bool:
    """Return whether `overrides` neither select nor configure another model than the recipe's."""
    model_name = _get_model_name(recipe.values)
    is_same_model = overrides.get("model", model_name) == model_name
    return is_same_model and not _list_inapplicable_keys(task, model_name, overrides)


def _list_inapplicable_keys(task: str, model_name: str, keys: Iterable[str]) -> list[str]:
    """Return the `keys` that only other models read."""
    model_keys = get_model_spec(task, model_name).settings_class.model_fields
    return [key for key in keys if key not in model_keys and find_models_with_setting(task, key)]


def _build_inapplicable_key_error(task: str, key: str) -> InputError:
    specs = find_models_with_setting(task, key)
    models = " or ".join(f"model={name}" for name in specs)
    remedy = " or ".join(f"--recipe {spec.recipe}" for spec in specs.values())
    return InputError(f"{key} is a setting of {models}, and would change nothing here. Add {remedy}.")
