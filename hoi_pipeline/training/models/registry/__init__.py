"""The registry through which built-in models and plug-ins enter. Consulting it imports no torch."""

import functools
from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel, create_model

from hoi_pipeline.configs.training import DEFAULT_MODEL, TASK_SETTINGS, TrainSettings
from hoi_pipeline.errors import InputError, build_unknown_name_error
from hoi_pipeline.training.models.registry import compact, joint, multi_stream, pgcn, plugin
from hoi_pipeline.training.models.registry.spec import ModelSpec

BUILT_IN_MODELS: dict[str, dict[str, ModelSpec]] = {
    "recognition": {
        "compact": compact.RECOGNIZER_SPEC,
        "joint": joint.SPEC,
        "multi-stream": multi_stream.SPEC,
    },
    "segmentation": {
        "compact": compact.SEGMENTER_SPEC,
        "pgcn": pgcn.SPEC,
    },
}


def get_model_spec(task: str, model_name: str) -> ModelSpec:
    """Return the spec of a built-in model of `task`, or else of a plug-in."""
    spec = BUILT_IN_MODELS[task].get(model_name) or plugin.find_plugin_spec(task, model_name)
    if spec is None:
        error = build_unknown_name_error("model", model_name, BUILT_IN_MODELS[task])
        raise InputError(f"{error} If it is a plug-in, it is not registered: install or register it first.")
    return spec


def is_built_in_model(model_name: str) -> bool:
    return any(model_name in specs for specs in BUILT_IN_MODELS.values())


def find_models_with_setting(task: str, key: str) -> dict[str, ModelSpec]:
    """Return the built-in models whose settings class declares `key`. A key of the whole task has none."""
    return {name: spec for name, spec in BUILT_IN_MODELS[task].items() if key in spec.settings_class.model_fields}


def get_settings_class(task: str, model_name: str) -> type[TrainSettings]:
    """Return the class that has the keys of both the task and the model."""
    return _combine_settings_classes(TASK_SETTINGS[task], get_model_spec(task, model_name).settings_class)


def parse_settings(task: str, values: Mapping[str, Any]) -> TrainSettings:
    """Validate `values` with the settings class of the model that they name."""
    return get_settings_class(task, values.get("model", DEFAULT_MODEL)).parse(values)


@functools.cache
def _combine_settings_classes(task_class: type[TrainSettings], model_class: type[BaseModel]) -> type[TrainSettings]:
    if issubclass(task_class, model_class):
        return task_class
    combined_class: Any = create_model(model_class.__name__, __base__=(task_class, model_class))
    return combined_class
