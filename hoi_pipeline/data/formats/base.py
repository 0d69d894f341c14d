"""The interface that every pose, box and label format implements."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hoi_pipeline.data.io.tables import read_table_text
from hoi_pipeline.errors import InputError


@dataclass(frozen=True)
class FileSource:
    """The input of a format's recognition test and reader.

    Attributes:
        paths: one file, one directory, or one file per frame.
        clip_id: the clip to read, or None if the file must name its clips.
        frame_count: the clip's length, if known.
    """

    paths: Sequence[Path]
    clip_id: str | None = None
    frame_count: int | None = None

    @property
    def path(self) -> Path:
        return self.paths[0]

    @functools.cached_property
    def text(self) -> str:
        """The content of a table file, read once for all recognition tests and the reader."""
        return read_table_text(self.path)


@dataclass(frozen=True, slots=True)
class FileFormat[Content]:
    """One entry of `POSE_FORMATS`, `BOX_FORMATS` or `LABEL_FORMATS`.

    Attributes:
        suffixes: lowercase, with the leading dot.
        read: parses the source, and raises `InputError` if it is invalid.
        recognize: distinguishes the format from later entries with the same suffix. None accepts every file.
        accepts_directory: whether the source may be a directory of such files.
    """

    suffixes: tuple[str, ...]
    read: Callable[[FileSource], Content]
    recognize: Callable[[FileSource], bool] | None = None
    accepts_directory: bool = False

    def matches_source(self, source: FileSource) -> bool:
        if self.accepts_directory and source.path.is_dir():
            return True
        return source.path.suffix.lower() in self.suffixes and (self.recognize is None or self.recognize(source))


def list_suffixes(formats: Sequence[FileFormat[Any]]) -> tuple[str, ...]:
    return tuple(sorted({suffix for file_format in formats for suffix in file_format.suffixes}))


def read_source[Content](source: FileSource, formats: Sequence[FileFormat[Content]], content_name: str) -> Content:
    """Read `source` with the first of `formats` that matches it. `content_name` is used in the error message."""
    for file_format in formats:
        if file_format.matches_source(source):
            return file_format.read(source)
    suffixes = ", ".join(list_suffixes(formats))
    raise InputError(f"{source.path} is not a {content_name} file in a supported format. Use one of {suffixes}.")
