"""Matches the clip names in label files to clip ids."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from collections.abc import Set as AbstractSet

from hoi_pipeline.errors import InputError, format_truncated_list

_INTEGER = re.compile(r"0*(\d+?)(?:\.0)?")
_SCIENTIFIC_NOTATION = re.compile(r"\d(?:[.,]\d+)?E\+\d+", re.IGNORECASE)


def strip_leading_zeros(name: str) -> str:
    """Convert `007` and `7.0` to `7`, as a spreadsheet does when it parses them as numbers."""
    return match[1] if (match := _INTEGER.fullmatch(name)) else name


def _normalize_name(name: str) -> str:
    return "/".join(re.findall(r"[^\W\d_]+|[1-9]\d*", name.casefold()))


def select_misspelled_names(names: Iterable[str], clip_ids: Iterable[str]) -> list[str]:
    """Select the `names` in scientific notation, or equal to a clip id except for case, punctuation or zero padding."""
    keys = {_normalize_name(clip_id.rpartition("/")[2]) for clip_id in clip_ids}
    return [
        name
        for name in names
        if keys and (_normalize_name(name.rpartition("/")[2]) in keys or _SCIENTIFIC_NOTATION.fullmatch(name))
    ]


class ClipMatcher:
    """Looks up clip ids by name or by path.

    Args:
        clip_ids: ids, which have directories in front where base names collide.
        directories: for each clip id, the names of the directories between the dataset and the clip's files.
        video_names: for each clip id, the name of its video file, whose suffix may be unknown.
    """

    def __init__(
        self,
        clip_ids: Iterable[str],
        directories: Mapping[str, AbstractSet[str]] | None = None,
        video_names: Mapping[str, str] | None = None,
    ) -> None:
        self._directories: dict[str, set[str]] = {}
        self._ids_by_base_name: dict[str, list[str]] = defaultdict(list)
        for clip_id in clip_ids:
            *parents, base_name = clip_id.split("/")
            self._directories[clip_id] = {*parents, *(directories or {}).get(clip_id, ())}
            self._ids_by_base_name[strip_leading_zeros(base_name)].append(clip_id)
        self._ids_by_video_name: dict[str, list[str]] = defaultdict(list)
        for clip_id, video_name in (video_names or {}).items():
            self._ids_by_video_name[video_name].append(clip_id)
        self._all_directories = set().union(*self._directories.values())

    def find_clip(self, names: Sequence[str], source: object) -> str | None:
        """Return the clip id of the first unambiguous entry of `names`. Raise `InputError` if all are ambiguous."""
        ambiguous_ids: list[str] = []
        for name in filter(None, names):
            candidates = self._find_candidates(name)
            if len(candidates) == 1:
                return candidates[0]
            ambiguous_ids = ambiguous_ids or candidates
        if ambiguous_ids:
            first_name = next(filter(None, names))
            raise InputError(
                f"{source}: {first_name!r} could be any of the clips {format_truncated_list(ambiguous_ids)}. "
                "Use the full clip id in a `clip` column, or as the file's path under labels/."
            )
        return None

    def _find_candidates(self, name: str) -> list[str]:
        parts = name.replace("\\", "/").split("/")
        for start in range(max(len(parts) - 1, 1)):
            if (suffix := "/".join(parts[start:])) in self._directories:
                return [suffix]
        candidates = self._ids_by_base_name.get(strip_leading_zeros(parts[-1]), [])
        candidates = candidates or self._ids_by_video_name.get(parts[-1], [])
        if len(parts) > 1 and parts[-2] in self._all_directories:
            # `ben/take2` is not the clip `take2` whose files are in `anna`.
            candidates = [
                clip_id
                for clip_id in candidates
                if parts[-2] in self._directories[clip_id] or not self._directories[clip_id]
            ]
        exact_matches = [clip_id for clip_id in candidates if clip_id.rpartition("/")[2] == parts[-1]]
        # Spreadsheets remove leading zeros and never add them: `007` is not the clip `7`.
        has_zeros = strip_leading_zeros(parts[-1]) != parts[-1].removesuffix(".0")
        return exact_matches if exact_matches or has_zeros else candidates

    def match_names[T](self, rows: Mapping[str, list[T]], source: object) -> dict[str, list[T]]:
        """Return `rows` keyed by clip id. A name that matches no clip is kept as the key."""
        names: dict[str, str] = {}
        for name in rows:
            clip_id = self.find_clip([name], source) or name
            check_single_name(names, clip_id, name, source)
        return {clip_id: rows[name] for clip_id, name in names.items()}


def check_single_name(names: dict[str, str], clip_id: str, name: str, source: object) -> None:
    """Record in `names` that `source` calls `clip_id` by `name`, and reject a second name for it."""
    if names.setdefault(clip_id, name) != name:
        raise InputError(
            f"{source}: both {names[clip_id]!r} and {name!r} match the clip {clip_id!r}. Use each clip's exact id."
        )
