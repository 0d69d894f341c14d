"""Path operations that account for symbolic and hard links."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from hoi_pipeline.data.io.files import walk_files

type FileId = tuple[int, int]


def resolve_path(path: Path) -> Path:
    return Path(os.path.realpath(path))


def list_path_aliases(path: Path) -> list[Path]:
    """Return `path` with all symlinks resolved, and with all but its last component resolved_path."""
    return [resolve_path(path), resolve_path(path.parent) / path.name]


def get_file_id(path: Path) -> FileId | None:
    """Return the device and inode, which are equal for every link to a file. None if `path` cannot be reached."""
    try:
        stat_result = resolve_path(path).stat()
    except OSError:
        return None
    return stat_result.st_dev, stat_result.st_ino


def iterate_files(paths: Iterable[Path]) -> Iterator[Path]:
    for path in paths:
        if path.is_dir():
            yield from (Path(entry.path) for entry in walk_files(path))
        else:
            yield path


def list_ancestors(paths: Iterable[Path]) -> set[Path]:
    return {parent for path in paths for alias in list_path_aliases(path) for parent in alias.parents}
