"""Assigns discovered files to clips, so that no file is used for two clips or for a clip of another directory."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import PureWindowsPath
from typing import NamedTuple, Self

from hoi_pipeline.configs.resources import normalize_name
from hoi_pipeline.data.datasets.directory.discovery import DiscoveredFile, build_clip_ids, strip_video_suffix
from hoi_pipeline.errors import InputError, format_truncated_list

_TOP_DIRECTORIES = ("videos", "poses")


def _casefold_all(names: Iterable[str]) -> tuple[str, ...]:
    return tuple(name.casefold() for name in names)


def _split_path(path: str) -> tuple[tuple[str, ...], str]:
    """Return the case-folded directories and the last component of a path with either separator."""
    *directories, name = path.replace("\\", "/").split("/")
    return _casefold_all(directory for directory in directories if directory != "."), name


def _is_subsequence(items: Iterable[str], sequence: Iterable[str]) -> bool:
    iterator = iter(sequence)
    return all(item in iterator for item in items)


@dataclass(frozen=True, slots=True)
class ClipKey:
    """The name and directories that identify a clip's files.

    Attributes:
        directories: case-folded. A file whose directories contradict them belongs to another clip.
        hints: other case-folded directory names that the clip's files may have, such as its label.
    """

    id: str
    name: str
    directories: tuple[str, ...] = ()
    hints: tuple[str, ...] = ()

    @classmethod
    def parse(cls, clip_id: str, hints: Iterable[str | None] = ()) -> Self:
        """Build the key of a listed id, which may be a path."""
        directories, name = _split_path(clip_id)
        hint_names = _casefold_all(filter(None, hints))
        top_indices = [index for index, directory in enumerate(directories) if directory in _TOP_DIRECTORIES]
        if top_indices:
            return cls(clip_id, name, directories[top_indices[-1] + 1 :], hint_names)
        if PureWindowsPath(clip_id).anchor or ".." in directories:
            # The path lies outside the dataset, so its directories need not exist there.
            return cls(clip_id, name, (), hint_names + directories)
        return cls(clip_id, name, directories, hint_names)

    def accepts_directories(self, directories: tuple[str, ...]) -> bool:
        """Whether a file in `directories` can belong to the clip: either path may omit levels of the other."""
        # A numeric hint is no evidence, since subject 1 and take 1 have the same directory name.
        named_hints = {hint for hint in self.hints if not hint.isdecimal()}
        non_hint_directories = tuple(directory for directory in directories if directory not in named_hints)
        return _is_subsequence(non_hint_directories, self.directories) or _is_subsequence(self.directories, directories)

    def inherit_directories(self, file: DiscoveredFile | None) -> Self:
        """Return the key with the directories of `file`, one of the clip's files, if those are more specific."""
        if file is None or len(file.directories) <= len(self.directories):
            return self
        return replace(self, directories=_casefold_all(file.directories))


def build_clip_keys(files: Sequence[DiscoveredFile]) -> list[ClipKey]:
    """Return one key for each clip that `files` define. `a.mp4` and `a.mov` define one clip."""
    keys = {}
    for clip_id, file in zip(build_clip_ids(files), files, strict=True):
        directories, name = _split_path(file.names[0])
        keys[clip_id] = ClipKey(clip_id, name, _casefold_all(file.directories) + directories)
    return list(keys.values())


class _FileEntry(NamedTuple):
    """A file under one of its names. `primary_name` is its preferred name."""

    file_index: int
    directories: tuple[str, ...]
    primary_name: str


class _Rank(NamedTuple):
    """How well a file fits a clip. Greater is better."""

    shared_directory_count: int
    same_directories: bool
    same_file_name: bool
    is_primary_name: bool


class FileAssignment:
    """The assignment of files of one type (videos, poses or boxes) to all clips of a dataset."""

    def __init__(self, files: Sequence[DiscoveredFile], keys: Iterable[ClipKey]) -> None:
        self.files = files
        self._by_name: dict[str, list[_FileEntry]] = defaultdict(list)
        self._by_path: dict[tuple[tuple[str, ...], str], list[_FileEntry]] = defaultdict(list)
        for file_index, file in enumerate(files):
            for path in dict.fromkeys(file.names):
                directories, name = _split_path(path)
                entry = _FileEntry(file_index, _casefold_all(file.directories) + directories, file.names[0].casefold())
                self._by_name[name].append(entry)
                self._by_path[entry.directories, name].append(entry)

        ranks = {key.id: self._rank_files(key) for key in keys}
        best_ranks: dict[int, _Rank] = {}
        for file_ranks in ranks.values():
            for file_index, rank in file_ranks.items():
                best_ranks[file_index] = max(rank, best_ranks.get(file_index, rank))

        self._clips_by_file: dict[int, list[str]] = defaultdict(list)
        self._files_by_clip: dict[str, list[int]] = {}
        for clip_id, file_ranks in ranks.items():
            # A file that fits another clip better is not a candidate.
            candidates = {index: rank for index, rank in file_ranks.items() if rank == best_ranks[index]}
            for file_index in candidates:
                self._clips_by_file[file_index].append(clip_id)
            best_rank = max(candidates.values(), default=None)
            self._files_by_clip[clip_id] = [index for index, rank in candidates.items() if rank == best_rank]

    def _rank_files(self, key: ClipKey) -> dict[int, _Rank]:
        """Rank the files that have the clip's name and compatible directories."""
        allowed_directories = {*key.directories, *key.hints}
        ranks: dict[int, _Rank] = {}
        for name in dict.fromkeys((key.name, strip_video_suffix(key.name))):
            entries = self._by_name.get(name, [])
            if key.directories and (key.directories, name) in self._by_path:
                # This lookup keeps the time linear where thousands of directories hold the same file name.
                entries = self._by_path[key.directories, name] + self._by_path.get(((), name), [])
            for entry in entries:
                if not key.accepts_directories(entry.directories):
                    continue
                file_directories = set(entry.directories)
                file = self.files[entry.file_index]
                is_primary_name = entry.primary_name == name.casefold()
                if not is_primary_name:
                    # OpenPose output is named after its directory first, and after its video second.
                    file_directories.add(entry.primary_name)
                rank = _Rank(
                    shared_directory_count=len(file_directories & allowed_directories),
                    same_directories=entry.directories == key.directories,
                    same_file_name=name == key.name or normalize_name(file.paths[0].name) == key.name,
                    is_primary_name=is_primary_name,
                )
                ranks.setdefault(entry.file_index, rank)
        return ranks

    def get_file(self, clip_id: str) -> DiscoveredFile | None:
        """Return the clip's file, or None if it has none. Raise InputError if the assignment is ambiguous."""
        file_indices = self._files_by_clip.get(clip_id, [])
        if len(file_indices) > 1:
            paths = format_truncated_list(self.files[index].paths[0] for index in file_indices)
            raise InputError(f"Several files could be clip {clip_id!r}: {paths}. Remove or rename all but one.")
        if not file_indices:
            return None
        file = self.files[file_indices[0]]
        matching_clips = self._clips_by_file[file_indices[0]]
        if len(matching_clips) > 1:
            raise InputError(
                f"{file.paths[0]} matches several clips: {format_truncated_list(matching_clips)}. "
                "Move it to a subdirectory named as in its clip's id, or give the clips unique names."
            )
        return file

    def list_unassigned_files(self) -> list[DiscoveredFile]:
        assigned_indices = {index for indices in self._files_by_clip.values() for index in indices}
        return [file for index, file in enumerate(self.files) if index not in assigned_indices]


@dataclass(frozen=True, slots=True)
class ClipFiles:
    video: DiscoveredFile | None
    poses: DiscoveredFile | None
    boxes: DiscoveredFile | None


@dataclass(frozen=True, slots=True)
class MatchResult:
    """Each clip id is either in `clips` or, with the reason, in `failures`.

    Attributes:
        unassigned: the files that belong to no clip, by file type.
    """

    clips: dict[str, ClipFiles]
    failures: dict[str, str]
    unassigned: dict[str, list[DiscoveredFile]]


def match_files(
    keys: Iterable[ClipKey],
    videos: Sequence[DiscoveredFile],
    poses: Sequence[DiscoveredFile],
    boxes: Sequence[DiscoveredFile],
) -> MatchResult:
    """Find the video, pose file and box file of each clip in `keys`."""
    keys_by_id = {key.id: key for key in keys}
    matches: dict[str, list[DiscoveredFile | None]] = {clip_id: [] for clip_id in keys_by_id}
    failures: dict[str, str] = {}
    unassigned = {}
    for file_type, files in (("videos", videos), ("pose files", poses), ("box files", boxes)):
        assignment = FileAssignment(files, keys_by_id.values())
        unassigned[file_type] = assignment.list_unassigned_files()
        for clip_id, key in keys_by_id.items():
            try:
                file = assignment.get_file(clip_id)
            except InputError as error:
                failures.setdefault(clip_id, str(error))
                continue
            matches[clip_id].append(file)
            keys_by_id[clip_id] = key.inherit_directories(file)
    clips = {clip_id: ClipFiles(*files) for clip_id, files in matches.items() if clip_id not in failures}
    return MatchResult(clips, failures, unassigned)
