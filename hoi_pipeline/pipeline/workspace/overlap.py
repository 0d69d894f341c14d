"""Reject a workspace directory that overlaps the source files of its dataset."""

import re
from pathlib import Path

from hoi_pipeline.data.dataset import Dataset
from hoi_pipeline.data.io.files import list_visible_entries
from hoi_pipeline.errors import InputError

SOURCE_DIRECTORIES = frozenset(
    {"videos", "poses", "objects", "labels", "annotations", "segments", "groundtruth", "splits"}
)
"""The subdirectories of a user's dataset that are scanned for source files."""
_STAGE_DIRECTORY_PATTERN = re.compile(r"(detections|embeddings|cache)(-[\w-]+)?|failures")
_OTHER_OUTPUT_DIRECTORIES = ("runs", "index", "settings", "jobs")


def _is_output_name(name: str) -> bool:
    return name in _OTHER_OUTPUT_DIRECTORIES or bool(_STAGE_DIRECTORY_PATTERN.fullmatch(name))


def list_output_directories(workspace_directory: Path) -> list[Path]:
    """Return the subdirectories that commands have written. The workspace may also be the dataset's directory."""
    return [Path(entry.path) for entry in list_visible_entries(workspace_directory) if _is_output_name(entry.name)]


def _list_source_directories(root: Path) -> list[Path]:
    """Return the resolved source directories that exist, and then the paths of all that could be created."""
    entries = list_visible_entries(root)
    existing_directories = [Path(entry.path).resolve() for entry in entries if entry.name.lower() in SOURCE_DIRECTORIES]
    return existing_directories + [root / name for name in sorted(SOURCE_DIRECTORIES)]


def check_overlap(workspace_directory: Path, dataset: Dataset) -> None:
    """Raise `InputError` if output could replace the files of `dataset`, or be scanned as its source files."""
    output_directory = workspace_directory.resolve()
    root = dataset.root.resolve()
    source_directories = [] if dataset.built_in else _list_source_directories(root)
    for directory in source_directories:
        if output_directory.is_relative_to(directory):
            raise InputError(
                f"The output directory {workspace_directory} is inside the dataset's source directory {directory}, so "
                "its files would be read as source files. Pass another --work, and move any existing output there."
            )
    conflicts = [
        directory
        for directory in (root, *source_directories)
        if output_directory in directory.parents and _is_output_name(directory.relative_to(output_directory).parts[0])
    ]
    # A stage stores its settings before its first output, so without `settings` these directories are the user's.
    if output_directory == root and not (root / "settings").is_dir():
        entries = list_visible_entries(root)
        conflicts += [Path(entry.path) for entry in entries if _STAGE_DIRECTORY_PATTERN.fullmatch(entry.name)]
    if conflicts:
        raise InputError(
            f"The workspace {workspace_directory} would write into the dataset's directory {conflicts[0]}. "
            "Pass another --work."
        )
