"""Builds the spec of a plug-in model."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING

from pydantic import BaseModel

from hoi_pipeline import plugins
from hoi_pipeline.configs.base import Settings
from hoi_pipeline.configs.training import TASK_SETTINGS, TrainSettings
from hoi_pipeline.errors import InputError
from hoi_pipeline.training.models.registry.spec import ModelSpec

if TYPE_CHECKING:
    from torch import nn

    from hoi_pipeline.training.data.schema import ModelShape


def find_plugin_spec(task: str, model_name: str) -> ModelSpec | None:
    """Return None if no plug-in is registered or installed as `model_name`."""
    factory = plugins.find_plugin("model", model_name)
    if factory is None:
        return None
    return ModelSpec(
        settings_class=_load_settings_class(task, model_name),
        build_model=functools.partial(_build_model, factory),
        reads_appearance=True,
        supports_cuda_graphs=False,
    )


def _load_settings_class(task: str, model_name: str) -> type[BaseModel]:
    settings_class = plugins.find_model_settings_class(model_name) or Settings
    if not isinstance(settings_class, type) or not issubclass(settings_class, BaseModel):
        raise InputError(
            f"The settings of the model {model_name!r} are {settings_class!r}. Pass a subclass of pydantic.BaseModel."
        )
    for key, field in settings_class.model_fields.items():
        if key in TASK_SETTINGS[task].model_fields:
            raise InputError(f"The setting {key!r} of the model {model_name!r} is already a {task} setting. Rename it.")
        if field.is_required():
            raise InputError(f"The setting {key!r} of the model {model_name!r} has no default. Add one.")
    return settings_class


def _build_model(factory: Callable[..., nn.Module], settings: TrainSettings, shape: ModelShape) -> nn.Module:
    from hoi_pipeline.training.models.plugin import PluginModelAdapter

    return PluginModelAdapter(factory(settings, shape), settings.smoothing, use_skeleton=settings.skeleton)
