"""Cache values computed from files, until a file's size or timestamps change."""

import contextlib
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from stat import S_ISDIR
from typing import Any

from hoi_pipeline.data.io.files import hash_values, read_json, walk_files, write_json
from hoi_pipeline.errors import InputError


def _format_stamp(stat_result: os.stat_result) -> str:
    # The change time catches an edit whose modification time was restored.
    return f"{stat_result.st_size}:{stat_result.st_mtime_ns}:{stat_result.st_ctime_ns}"


def _read_stamp(path: str) -> str:
    stat_result = os.stat(path)
    if S_ISDIR(stat_result.st_mode):
        return hash_values(sorted((entry.name, _format_stamp(entry.stat())) for entry in walk_files(path)))
    return _format_stamp(stat_result)


def compute_stamp(paths: Sequence[Path]) -> str | None:
    """Return a value that changes when one of `paths` is modified or moved, or None if one is missing."""
    try:
        return hash_values([(name, _read_stamp(name)) for name in map(os.fspath, paths)])
    except OSError:
        return None


class FileMetadataCache:
    """A disposable index. Deleting it costs time, and changes no result. Without `path`, nothing is stored."""

    def __init__(self, path: Path | None) -> None:
        self.path = path
        self.entries = self._read_entries()
        self.updates: dict[str, Any] = {}

    def _read_entries(self) -> dict[str, Any]:
        with contextlib.suppress(InputError, TypeError, ValueError):
            return dict(read_json(self.path)) if self.path else {}
        return {}

    def look_up(self, key: str, stamp: str | None) -> Any:
        """Return the value that was stored with `stamp`, or None."""
        entry = self.entries.get(key)
        return entry[1] if entry and stamp and entry[0] == stamp else None

    def store(self, key: str, stamp: str | None, value: Any) -> None:
        self.entries[key] = [stamp, value]
        self.updates[key] = self.entries[key]

    def get(self, path: Path | str, compute: Callable[[Path], Any]) -> Any:
        """Return the cached or new result of `compute(path)`, or None if there is no such file or directory."""
        key = os.fspath(path)
        try:
            stamp = _read_stamp(key)
            if self.look_up(key, stamp) is None:
                self.store(key, stamp, compute(Path(key)))
        except OSError:
            return None
        return self.entries[key][1]

    def save(self) -> None:
        """Merge the updates into the stored entries, which other shards may have added to."""
        if self.path and self.updates:
            # Commands that only read must work in a read-only workspace.
            with contextlib.suppress(InputError):
                write_json(self.path, self._read_entries() | self.updates, indent=None)
            self.updates = {}
