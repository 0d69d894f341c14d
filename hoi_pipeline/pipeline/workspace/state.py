"""The JSON files in a workspace's `settings` directory."""

import contextlib
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from hoi_pipeline.data.dataset import Dataset
from hoi_pipeline.data.io.files import read_json, write_json
from hoi_pipeline.errors import InputError

_LOCATION_STATE_NAME = "dataset"
_COMMANDS_BY_STATE_NAME = {"detections": "detect", "embeddings": "embed"}


class DamagedSettingsError(InputError):
    """A file in a workspace's `settings` directory is truncated or malformed."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.path = path

    def __str__(self) -> str:
        command = _COMMANDS_BY_STATE_NAME.get(re.split(r"[.-]", self.path.name)[0], "build-cache")
        return (
            f"{self.path} is damaged. Restore it, or delete it and run `{command}` with --dataset and the same "
            "options as before. Finished clips are kept."
        )


def _get_state_path(directory: Path, name: str) -> Path:
    return directory / "settings" / f"{name}.json"


def load_state(directory: Path, name: str) -> dict[str, Any]:
    """Return the JSON object stored as `name` in the workspace `directory`, or an empty one if there is none."""
    path = _get_state_path(directory, name)
    if not path.exists():
        return {}
    try:
        state = read_json(path)
    except InputError as error:
        raise DamagedSettingsError(path) from error
    if not isinstance(state, dict):
        raise DamagedSettingsError(path)
    return state


def save_state(directory: Path, name: str, state: dict[str, Any], indent: int | None = 1) -> None:
    """Store `state` as `name` in the workspace `directory`, unless the file already has that content."""
    with contextlib.suppress(DamagedSettingsError):
        if load_state(directory, name) == state:
            return
    write_json(_get_state_path(directory, name), state, indent=indent)


@dataclass(frozen=True, slots=True)
class DatasetLocation:
    """The content of `settings/dataset.json`. `relative_root` is `root` relative to the workspace directory."""

    name: str
    built_in: bool
    root: str
    relative_root: str

    @classmethod
    def from_dataset(cls, dataset: Dataset, directory: Path) -> Self:
        root = dataset.root.resolve()
        return cls(dataset.name, dataset.built_in, str(root), os.path.relpath(root, directory.resolve()))

    @classmethod
    def load(cls, directory: Path) -> Self | None:
        """Return the location stored in the workspace `directory`, or None if there is none."""
        path = _get_state_path(directory, _LOCATION_STATE_NAME)
        if not path.exists():
            return None
        state = load_state(directory, _LOCATION_STATE_NAME)
        try:
            return cls(state["name"], state["built_in"], state["root"], state["relative_root"])
        except KeyError as error:
            raise DamagedSettingsError(path) from error

    def save(self, directory: Path, indent: int | None = 1) -> None:
        state = {"name": self.name, "built_in": self.built_in, "root": self.root, "relative_root": self.relative_root}
        save_state(directory, _LOCATION_STATE_NAME, state, indent)

    def resolve_root(self, directory: Path) -> Path:
        """Prefer `relative_root`, so that a copy of the workspace `directory` uses the copy of its dataset."""
        relative_candidate = Path(os.path.normpath(directory.resolve() / self.relative_root))
        return relative_candidate if relative_candidate.is_dir() else Path(self.root)
