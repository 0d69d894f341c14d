"""The names of the stage outputs that `--cache NAME` and `--detections NAME` select."""

import re
from pathlib import Path

from hoi_pipeline.data.io.files import list_visible_entries
from hoi_pipeline.errors import InputError
from hoi_pipeline.pipeline.workspace.state import load_state


def parse_output_name(option: str, name: str | None) -> str | None:
    """Validate the value of `option`. Return None for the default output."""
    if name and not re.fullmatch(r"[\w-]{1,100}", name):
        raise InputError(f"{option} {name!r} is not valid. Use letters, digits, - and _.")
    return None if name in ("", "default") else name


def format_stage_name(base_name: str, output_name: str | None) -> str:
    """Return the name of a stage's directory and settings file."""
    return f"{base_name}-{output_name}" if output_name else base_name


def get_cache_directory_name(cache: str | None) -> str:
    return format_stage_name("cache", parse_output_name("--cache", cache))


def list_output_names(workspace_directory: Path, base_name: str) -> list[str]:
    """Return the names, other than the default, for which the stage `base_name` has stored settings."""
    entries = list_visible_entries(workspace_directory / "settings")
    matches = (re.fullmatch(rf"{base_name}-([\w-]+)\.json", entry.name) for entry in entries)
    return sorted(match[1] for match in matches if match)


def load_detections_name(workspace_directory: Path, cache: str | None) -> str | None:
    """Return the name of the detections that `cache` is built from."""
    return load_state(workspace_directory, get_cache_directory_name(cache)).get("detections")
