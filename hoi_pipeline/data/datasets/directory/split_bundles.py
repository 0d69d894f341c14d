"""Reads MS-TCN's `splits/{train,test}.split<N>.bundle`, each of which lists one `<clip>.txt` per line."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from hoi_pipeline.configs.resources import normalize_name, read_text
from hoi_pipeline.data.dataset import Clip, Fold
from hoi_pipeline.data.datasets.directory.discovery import strip_video_suffix
from hoi_pipeline.data.datasets.directory.protocols import SPLIT_NAMES, build_explicit_fold
from hoi_pipeline.data.io.files import find_child, list_visible_entries
from hoi_pipeline.data.notes import report_unused, report_used
from hoi_pipeline.errors import InputError, format_truncated_list

BUNDLE_PROTOCOL = "ms-tcn"
_BUNDLE_NAME = re.compile(rf"({'|'.join(SPLIT_NAMES)})\.split(\d{{1,4}})\.bundle", re.IGNORECASE)


def read_bundle_folds(root: Path, clips: Sequence[Clip]) -> list[Fold]:
    """Return one fold per split number, in ascending order."""
    directory = find_child(root, "splits")
    paths_by_number: dict[int, dict[Path, str]] = defaultdict(dict)
    for entry in list_visible_entries(directory) if directory else ():
        if match := _BUNDLE_NAME.fullmatch(entry.name):
            paths_by_number[int(match[2])][Path(entry.path)] = SPLIT_NAMES[match[1].lower()]
            report_used(Path(entry.path))
    return [_read_fold(paths_by_number[number], clips) for number in sorted(paths_by_number)]


def _read_fold(split_by_path: Mapping[Path, str], clips: Sequence[Clip]) -> Fold:
    ids_by_name: dict[str, list[str]] = defaultdict(list)
    for clip in clips:
        ids_by_name[clip.id.rpartition("/")[2]].append(clip.id)
    split_by_clip: dict[str, str] = {}
    for path, split_name in sorted(split_by_path.items()):
        for clip_id in _read_clip_ids(path, ids_by_name):
            if split_by_clip.setdefault(clip_id, split_name) != split_name:
                raise InputError(
                    f"{path} lists {clip_id}, which is also in the {split_by_clip[clip_id]} bundle of the same split. "
                    "Remove it from one."
                )
    fold = build_explicit_fold(clips, split_by_clip)
    if not fold.train or not fold.test:
        missing_split = "test" if fold.train else "train"
        raise InputError(
            f"{format_truncated_list(sorted(split_by_path))}: the split has no {missing_split} clip of this dataset. "
            f"List one <clip>.txt per line in {missing_split}.split<N>.bundle, or remove the split's bundles."
        )
    return fold


def _read_clip_ids(path: Path, ids_by_name: Mapping[str, list[str]]) -> list[str]:
    clip_ids = []
    unknown_names = []
    for line in map(str.strip, read_text(path).splitlines()):
        if not line or line.startswith("#"):
            continue
        entry = normalize_name(line).replace("\\", "/")
        entry = strip_video_suffix(re.sub(r"\.(txt|npy)$", "", entry, flags=re.IGNORECASE))
        candidates = ids_by_name.get(entry.rpartition("/")[2], [])
        candidates = [clip_id for clip_id in candidates if f"/{entry}".endswith(f"/{clip_id}")] or candidates
        if len(candidates) > 1:
            raise InputError(f"{path}: {line!r} matches {format_truncated_list(candidates)}. Write the full clip id.")
        clip_ids += candidates
        if not candidates:
            unknown_names.append(entry)
    if unknown_names:
        report_unused(path, f"Entries that name no clip are not used: {format_truncated_list(unknown_names)}.")
    return clip_ids
