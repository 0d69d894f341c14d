"""The file iteration and clip naming that video, pose and box discovery share."""

import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from hoi_pipeline.configs.resources import normalize_name
from hoi_pipeline.data.io.files import walk_files
from hoi_pipeline.data.io.tables import is_exported_workbook
from hoi_pipeline.data.io.video_files import VIDEO_SUFFIXES

_GENERIC_FILE_STEM = re.compile(
    r"alphapose-results|results|keypoints|annotations|instances_default|gt|det", re.IGNORECASE
)


@dataclass(frozen=True, slots=True)
class DiscoveredFile:
    """One clip's file or files.

    Attributes:
        directories: the directory names between `videos/`, `poses/` or `objects/` and the clip.
        names: the candidate clip names, in order of preference.
    """

    directories: tuple[str, ...]
    names: tuple[str, ...]
    paths: tuple[Path, ...]


def iterate_files(directory: Path | None, suffixes: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], Path]]:
    for path in sorted(entry.path for entry in walk_files(directory)) if directory else ():
        if path.lower().endswith(suffixes) and not is_exported_workbook(Path(path)):
            parents = path[len(str(directory)) + 1 :].split(os.sep)[:-1]
            yield tuple(normalize_name(parent) for parent in parents), Path(path)


def parse_file_path(directories: tuple[str, ...], path: Path) -> DiscoveredFile:
    """Derive clip names. Tools either add affixes to the video's name, or use a fixed name in a per-video directory."""
    stem = normalize_name(path.stem)
    if directories and _GENERIC_FILE_STEM.fullmatch(stem):
        directories = (
            directories[:-1] if len(directories) > 1 and _GENERIC_FILE_STEM.fullmatch(directories[-1]) else directories
        )
        return DiscoveredFile(directories[:-1], (directories[-1],), (path,))
    clip_name = strip_video_suffix(stem)
    if path.suffix.lower() == ".json":
        clip_name = clip_name.removeprefix("results_")
    return DiscoveredFile(directories, (clip_name, stem), (path,))


def strip_video_suffix(name: str) -> str:
    return name.rpartition(".")[0] if name.lower().endswith(VIDEO_SUFFIXES) else name


def build_clip_ids(files: Sequence[DiscoveredFile]) -> list[str]:
    """Return each file's clip name, prefixed with its directories if the name is not unique."""
    name_counts = Counter(file.names[0] for file in files)
    return [
        "/".join([*file.directories, file.names[0]]) if name_counts[file.names[0]] > 1 else file.names[0]
        for file in files
    ]
