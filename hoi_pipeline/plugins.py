"""Registration and lookup of plug-in detectors, readers and models.

A name is only looked up among registered factories and installed entry points, so a stored file cannot run code.
"""

from collections.abc import Callable
from typing import Any, Literal

from hoi_pipeline.errors import InputError, build_unknown_name_error

type PluginKind = Literal["detector", "reader", "model"]
_registered: dict[str, dict[str, Callable[..., Any]]] = {"detector": {}, "reader": {}, "model": {}}
_model_settings_classes: dict[str, type | None] = {}
_loaded_entry_points: set[str] = set()


def register(kind: PluginKind, name: str, factory: Callable[..., Any], *, settings: type | None = None) -> None:
    """Register `factory` in this process. A package declares an entry point in `hoi_pipeline.<kind>s` instead.

    `settings` is a pydantic model whose fields become settings of a model plug-in. It defaults to the factory's
    `settings_class` attribute, which is how an entry point supplies it.
    """
    if kind not in _registered:
        raise build_unknown_name_error("kind", kind, _registered)
    if kind == "model":
        _model_settings_classes[name] = settings
    elif settings is not None:
        raise InputError(f"Only a model plug-in accepts settings=, and {name!r} is a {kind}. Remove the argument.")
    _registered[kind][name] = factory


def find_plugin(kind: PluginKind, name: str) -> Callable[..., Any] | None:
    """Return the factory that is registered or installed as `name`, or None."""
    from importlib.metadata import entry_points  # slow to import

    if name in _registered[kind]:
        return _registered[kind][name]
    matches = entry_points(group=f"hoi_pipeline.{kind}s", name=name)
    for entry_point in matches:
        _loaded_entry_points.add(entry_point.value)
        return entry_point.load()
    return None


def is_any_plugin_loaded() -> bool:
    """Return whether this process has registered a factory or loaded an entry point."""
    return bool(_loaded_entry_points) or any(_registered.values())


def find_model_settings_class(name: str) -> type | None:
    """Return the settings class of the model plug-in `name`, or None if it declares none."""
    return _model_settings_classes.get(name) or getattr(find_plugin("model", name), "settings_class", None)
