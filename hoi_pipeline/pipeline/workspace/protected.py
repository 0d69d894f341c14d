"""Identify the files that no output may replace: source files of datasets, and files that stages stored."""

import os
from dataclasses import dataclass
from pathlib import Path

from hoi_pipeline.data.formats.labels import ms_tcn
from hoi_pipeline.data.formats.poses import pyskl
from hoi_pipeline.data.io.files import list_visible_entries
from hoi_pipeline.data.io.spreadsheets import WORKBOOK_SUFFIXES
from hoi_pipeline.data.io.tables import TABLE_SUFFIXES
from hoi_pipeline.pipeline.workspace.overlap import SOURCE_DIRECTORIES
from hoi_pipeline.pipeline.workspace.paths import list_ancestors, list_path_aliases, resolve_path
from hoi_pipeline.pipeline.workspace.state import DatasetLocation
from hoi_pipeline.pipeline.workspace.workspace import PathLike, get_work_directory

_MEDIA_DIRECTORIES = frozenset({"videos", "poses"})
_TABLE_SUFFIXES = (*TABLE_SUFFIXES, *WORKBOOK_SUFFIXES)
_LABEL_TABLES = frozenset(stem + suffix for stem in ("clips", "segments") for suffix in _TABLE_SUFFIXES)
_SOURCE_FILES = (
    _LABEL_TABLES
    | {ms_tcn.MAPPING_FILE}
    | {f"interactions{suffix}" for suffix in _TABLE_SUFFIXES}
    | {stem + suffix for stem in ("layout", "prior") for suffix in (".yaml", ".yml")}
)
_RUN_FILES = ("run.json", "data.json")
_RUN_ENTRIES = (*_RUN_FILES, "fold-", "final", "tensorboard")
_STAGE_DIRECTORIES = ("detections", "embeddings", "cache", "settings", "index")


@dataclass(frozen=True, slots=True)
class DatasetRoot:
    """The resolved `directory` of a dataset. Every file of a built-in dataset counts as a source file."""

    directory: Path
    built_in: bool = False

    def is_source_name(self, name: str) -> bool:
        """Return whether the dataset reads the top-level entry `name`."""
        name = name.lower()
        return name in SOURCE_DIRECTORIES | _SOURCE_FILES or name.endswith((".eaf", *pyskl.SUFFIXES))

    def list_source_entries(self) -> list[Path]:
        entries = list_visible_entries(self.directory)
        return [Path(entry.path) for entry in entries if self.built_in or self.is_source_name(entry.name)]

    def would_read(self, path: Path) -> bool:
        """Return whether a new file at `path` would become part of the dataset."""
        if self.built_in:
            return False
        for alias in list_path_aliases(path):
            if alias.is_relative_to(self.directory):
                relative_path = alias.relative_to(self.directory)
                if self.is_source_name(relative_path.parts[0]):
                    return True
        return any(resolve_path(path).is_relative_to(resolve_path(entry)) for entry in self.list_source_entries())


def _list_lowercase_names(directory: Path) -> set[str]:
    if not os.access(directory, os.R_OK):
        return set()
    return {entry.name.lower() for entry in list_visible_entries(directory)}


def is_run_directory(directory: Path) -> bool:
    return os.path.isfile(directory / "run.json")


def _is_workspace_dataset(directory: Path) -> bool:
    """Return whether `directory` is `<work>/<dataset name>`."""
    return os.path.isfile(directory / "settings" / "dataset.json")


def has_media_directories(directory: Path) -> bool:
    return bool(_list_lowercase_names(directory) & _MEDIA_DIRECTORIES)


def list_work_directories(workspace: PathLike | None, paths: list[Path]) -> set[Path]:
    """Return `workspace`, and each workspace that contains one of `paths`."""
    containing_directories = {ancestor.parent for ancestor in list_ancestors(paths) if _is_workspace_dataset(ancestor)}
    return {resolve_path(get_work_directory(workspace))} | containing_directories


def list_datasets(work_directories: set[Path], inputs: list[Path], outputs: list[Path]) -> set[DatasetRoot]:
    """Return the datasets of the workspaces, those among `inputs`, and those that contain one of `outputs`."""
    datasets = set()
    for work_directory in work_directories:
        for entry in list_visible_entries(work_directory):
            directory = Path(entry.path)
            if _is_workspace_dataset(directory) and (location := DatasetLocation.load(directory)):
                for root in (Path(location.root), directory / location.relative_root):
                    datasets.add(DatasetRoot(resolve_path(root), location.built_in))
    for path in inputs:
        if has_media_directories(path):
            datasets.add(DatasetRoot(resolve_path(path)))
    for ancestor in list_ancestors(outputs):
        names = _list_lowercase_names(ancestor)
        # A home directory has `Videos` too, so labels are required as well.
        if names & _MEDIA_DIRECTORIES and names & {*_LABEL_TABLES, ms_tcn.GROUND_TRUTH_DIRECTORY.lower()}:
            datasets.add(DatasetRoot(ancestor))
    return datasets


def is_stored_file(path: Path) -> bool:
    for alias in list_path_aliases(path):
        for directory in alias.parents:
            parts = alias.relative_to(directory).parts
            name = parts[0].lower()
            is_nested = len(parts) > 1
            is_run_entry = name in _RUN_FILES or name.endswith(".checkpoint") or is_nested
            if is_run_entry and name.startswith(_RUN_ENTRIES) and is_run_directory(directory):
                return True
            if is_nested and name.startswith(_STAGE_DIRECTORIES) and _is_workspace_dataset(directory):
                return True
    return False
