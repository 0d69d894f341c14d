"""Renders the settings classes as the text of `train --help` and as docs/settings.md. Imports no torch."""

import textwrap
from collections.abc import Iterable
from typing import Any, NamedTuple

from pydantic import BaseModel

from hoi_pipeline.configs.training import TASK_SETTINGS, TrainSettings
from hoi_pipeline.training.models.registry import BUILT_IN_MODELS, find_models_with_setting

_HELP_WIDTH = 78
_KEY_WIDTH = 18
_TYPE_NAMES = {"boolean": "`true`, `false`", "integer": "integer", "number": "number", "string": "name"}
_CONSTRAINT_TEXTS = {"minimum": "≥", "exclusiveMinimum": ">", "maximum": "≤", "exclusiveMaximum": "<"}
_INTRODUCTION = """\
# Training settings

<!-- Generated from the settings classes by scripts/generate_settings_reference.py. -->

Pass settings as `key=value` to `train` or `run`, as `settings={...}` in Python, or in a
[recipe](training.md#recipes). A list is written `a,b`, and an empty list `none`. `auto` is derived from the training
data. The default applies if the recipe does not set the key; each fold's `result.json` has the values that were used.
A setting of another model than the selected one is an error. A [plug-in](api.md#plug-ins) can add its own settings.
"""


class SettingGroup(NamedTuple):
    """The `keys` of `settings_class` that are listed under `title`."""

    title: str
    settings_class: type[BaseModel]
    keys: list[str]


def list_setting_groups() -> list[SettingGroup]:
    """Return the common settings, then those of each task and of each of its built-in models."""
    common_keys = list(TrainSettings.model_fields)
    groups = [SettingGroup("Both tasks", TrainSettings, common_keys)]
    for task, task_class in TASK_SETTINGS.items():
        task_keys = [
            key for key in task_class.model_fields if key not in common_keys and not find_models_with_setting(task, key)
        ]
        groups.append(SettingGroup(task.capitalize(), task_class, task_keys))
        for model_name, spec in BUILT_IN_MODELS[task].items():
            title = f"{task.capitalize()} with `model={model_name}`"
            groups.append(SettingGroup(title, spec.settings_class, list(spec.settings_class.model_fields)))
    return groups


def format_settings_help() -> str:
    """Return one paragraph for each group. The leading backspace line stops click from rewrapping it."""
    paragraphs = ["Settings, given as key=value. docs/settings.md has their ranges and defaults."]
    for group in list_setting_groups():
        lines = ["\b", f"{group.title}:"]
        for key in group.keys:
            lines += textwrap.wrap(
                group.settings_class.model_fields[key].description or "",
                _HELP_WIDTH,
                initial_indent=f"  {key:<{_KEY_WIDTH}}",
                subsequent_indent=" " * (_KEY_WIDTH + 2),
            )
        paragraphs.append("\n".join(lines))
    return "\n\n".join(paragraphs).replace("`", "")


def format_settings_reference() -> str:
    """Return the Markdown text of docs/settings.md."""
    sections = [_INTRODUCTION]
    for group in list_setting_groups():
        schema = group.settings_class.model_json_schema()
        lines = [f"## {group.title}", "", "| Setting | Values | Default | Meaning |", "|---|---|---|---|"]
        for key in group.keys:
            field = group.settings_class.model_fields[key]
            values = _describe_values(schema["properties"][key], schema.get("$defs", {}))
            default = _format_default(field.default, field.annotation)
            if default == "`auto`":
                values = f"`auto`, {values}"
            lines.append(f"| `{key}` | {values} | {default} | {field.description} |")
        sections.append("\n".join(lines) + "\n")
    return "\n".join(sections)


def _describe_values(schema: dict[str, Any], definitions: dict[str, Any]) -> str:
    """Describe the values, other than null, that the JSON `schema` of one field allows."""
    if "$ref" in schema:
        return _describe_values(definitions[schema["$ref"].rpartition("/")[2]], definitions)
    if "anyOf" in schema:
        return _describe_values(schema["anyOf"][0], definitions)
    if "enum" in schema:
        return _format_choices(schema["enum"])
    if schema["type"] == "array":
        return f"list of: {_describe_values(schema['items'], definitions)}"
    constraints = [f"{symbol} {schema[name]}" for name, symbol in _CONSTRAINT_TEXTS.items() if name in schema]
    if "multipleOf" in schema:
        constraints.append(f"a multiple of {schema['multipleOf']}")
    return f"{_TYPE_NAMES[schema['type']]} {', '.join(constraints)}".strip()


def _format_choices(choices: Iterable[str]) -> str:
    return ", ".join(f"`{choice}`" for choice in choices)


def _format_default(default: Any, annotation: Any) -> str:
    if default is None:
        return "unset" if annotation == str | None else "`auto`"
    if isinstance(default, tuple):
        return f"`{','.join(map(str, default)) or 'none'}`"
    return f"`{str(default).lower()}`"
