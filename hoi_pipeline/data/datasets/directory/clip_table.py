"""Reads `clips.csv`: the clips of a user's dataset, their metadata and their split."""

import math
import operator
import re
from collections import defaultdict
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from hoi_pipeline.data.dataset import Clip
from hoi_pipeline.data.datasets.directory.protocols import SPLIT_NAMES
from hoi_pipeline.data.formats.labels.table import ALIASES
from hoi_pipeline.data.io.tables import Table, read_table
from hoi_pipeline.data.limits import check_extent
from hoi_pipeline.data.notes import report_unused
from hoi_pipeline.errors import InputError, format_truncated_list

_IDENTITY_COLUMNS = ("subject", "view", "group")
_COUNT_COLUMNS = ("frames", "width", "height")
_RATE_COLUMNS = ("fps", "pose_fps")
_COLUMNS = ("clip", "label", "split", *_IDENTITY_COLUMNS, *_COUNT_COLUMNS, *_RATE_COLUMNS)
_SYNONYMS = {
    "subject": (
        *("subject", "subj", "participant", "actor", "performer", "person"),
        *("user", "volunteer", "patient", "signer", "speaker", "individual"),
        *("proband", "sbj", "athlete"),
    ),
    "view": ("view", "viewpoint", "camera", "cam"),
    "group": ("group",),
}
_ALIASES = {
    **{
        f"{synonym}{separator}{suffix}": column
        for column, synonyms in _SYNONYMS.items()
        for synonym in synonyms
        for separator in ("", "_")
        for suffix in ("", "s", "id", "name", "no", "nr", "num", "number", "code")
    },
    **dict.fromkeys(("clipid", "clip_name", "file_name"), "clip"),
    # Without `id`, these columns may contain a species or a role.
    **{
        f"{role}{separator}id": "subject"
        for role in ("animal", "child", "infant", "player", "student", "worker")
        for separator in ("", "_")
    },
    "pid": "subject",
    "subset": "split",
    **ALIASES,
}
_SPLIT_FLAG_COLUMN = re.compile(r"(?:is_?|in_?)?(test|train)(?:ing)?(?:_?set)?")
_FLAG_VALUES = dict.fromkeys(("1", "true", "yes", "y"), True) | dict.fromkeys(("0", "false", "no", "n"), False)
_MISSING_VALUES = ("", "-", "?", "n/a", "#n/a", "nan", "unknown")
_get_video_properties = operator.attrgetter("frames", "size", "fps", "pose_fps")


class ClipTable(NamedTuple):
    """The listed clips and, by clip id, each split name and each error that makes a clip unreadable."""

    clips: list[Clip]
    split_by_clip: dict[str, str]
    failures: dict[str, str]


def read_clip_table(path: Path, file_names: Collection[str], problems: list[str], notes: list[str]) -> ClipTable:
    """`file_names` are the clip names of the dataset's files, from which lost leading zeros are restored."""
    table = _detect_split_column(read_table(path, ("clip",), _ALIASES), notes)
    table = _convert_split_flag_column(table, notes)
    table.require_values("clip")
    _note_unused_columns(table, notes)
    clip_ids = _restore_leading_zeros(table, file_names, notes)
    texts = {name: table.get_text_column(name) for name in ("label", "split", *_IDENTITY_COLUMNS)}
    counts = {name: table.parse_integers(name, default=0, minimum=1).tolist() for name in _COUNT_COLUMNS}
    rates = {name: table.parse_numbers(name).tolist() for name in _RATE_COLUMNS}
    clips: dict[str, Clip] = {}
    split_by_clip = {}
    failures = {}
    for row, clip_id in enumerate(clip_ids):
        split_value = texts["split"][row]
        split_name = _parse_split_name(split_value)
        size = (counts["width"][row], counts["height"][row])
        fields: dict[str, Any] = {name: values[row] for name, values in rates.items() if not math.isnan(values[row])}
        check_extent(f"{path}: {clip_id}", frames=counts["frames"][row])
        if split_value and not split_name:
            problems.append(
                str(table.build_error(row, f"`split` is {split_value!r}. Write train, validation or test."))
            )
        if not all(0.01 <= rate <= 10_000 for rate in fields.values()):
            failures[clip_id] = str(table.build_error(row, "a frame rate lies outside 0.01 to 10,000. Correct it."))
        if any(size) and not all(size):
            report_unused(path, "`width` or `height` is not used in the rows that lack the other. State both.")
        if split_name:
            split_by_clip[clip_id] = split_name
        for name in _IDENTITY_COLUMNS:
            if texts[name][row].casefold() not in _MISSING_VALUES:
                fields[name] = texts[name][row]
        clip = Clip(
            id=clip_id,
            label=texts["label"][row] or None,
            frames=counts["frames"][row] or None,
            size=size if all(size) else None,
            **fields,
        )
        if clip_id in clips:
            message = str(table.build_error(row, f"clip {clip_id} is listed twice. Remove one row."))
            if _get_video_properties(clip) == _get_video_properties(clips[clip_id]):
                problems.append(message)
            else:
                failures[clip_id] = message
        clips[clip_id] = clip
    return ClipTable(list(clips.values()), split_by_clip, failures)


def _parse_split_name(value: str) -> str | None:
    return SPLIT_NAMES.get(value.lower().rstrip("."))


def _detect_split_column(table: Table, notes: list[str]) -> Table:
    """Without a `split` column, rename the column whose values are mostly split names, such as `set`."""
    if "split" in table:
        return table
    column_indices = []
    for index, name in enumerate(table.header):
        values = [] if name in _COLUMNS else [cell for cell in table.cells[:, index].tolist() if cell]
        if 2 * sum(_parse_split_name(value) is not None for value in values) > len(values):
            column_indices.append(index)
    if not column_indices:
        return table
    titles = format_truncated_list(f"`{table.titles[index]}`" for index in column_indices)
    if len(column_indices) > 1:
        raise InputError(f"{table.path} has several columns that contain a split: {titles}. Rename one to `split`.")
    notes.append(f"{table.path}: column {titles} is read as `split`.")
    header = list(table.header)
    header[column_indices[0]] = "split"
    return replace(table, header=header)


def _convert_split_flag_column(table: Table, notes: list[str]) -> Table:
    """Without a `split` column, convert a Boolean column such as `is_test` into one."""
    flag_columns = [
        (index, match[1])
        for index, name in enumerate(table.header)
        if (match := _SPLIT_FLAG_COLUMN.fullmatch(name))
        and (table.cells[:, index] != "").any()
        and {cell.casefold() for cell in table.cells[:, index].tolist() if cell} <= _FLAG_VALUES.keys()
    ]
    if "split" in table or not flag_columns:
        return table
    titles = format_truncated_list(f"`{table.titles[index]}`" for index, _ in flag_columns)
    if len(flag_columns) > 1:
        raise InputError(f"{table.path} has several columns that contain a split: {titles}. Keep one of them.")
    index, flagged_split = flag_columns[0]
    split_by_flag = {True: flagged_split, False: "train" if flagged_split == "test" else "test"}
    values = [cell and split_by_flag[_FLAG_VALUES[cell.casefold()]] for cell in table.cells[:, index].tolist()]
    header = list(table.header)
    header[index] = "split"
    notes.append(f"{table.path}: column {titles} is read as `split`; true means {flagged_split}.")
    return replace(table.replace_column(index, values), header=header)


def _note_unused_columns(table: Table, notes: list[str]) -> None:
    titles = [
        f"`{table.titles[index]}`" if table.titles[index] else f"column {index + 1}"
        for index, name in enumerate(table.header)
        if name not in _COLUMNS and (table.titles[index] or (table.cells[:, index] != "").any())
    ]
    if titles:
        notes.append(
            f"{table.path} has unused columns: {', '.join(titles)}. If one identifies the person, the camera or the "
            "source footage, rename it to `subject`, `view` or `group`."
        )


def _restore_leading_zeros(table: Table, file_names: Collection[str], notes: list[str]) -> list[str]:
    """Return the clip ids. A spreadsheet turns `007` into `7` or `7.0`; the file's name has the original."""
    clip_ids = table.get_text_column("clip")
    names_by_number = defaultdict(list)
    for name in sorted(set(file_names) - set(clip_ids)):
        if name.isdecimal():
            names_by_number[name.lstrip("0")].append(name)
    replacements = []
    for row, clip_id in enumerate(clip_ids):
        match = re.fullmatch(r"(0|[1-9]\d*)(?:\.0)?", clip_id)
        if not match or clip_id in file_names:
            continue
        names = names_by_number[match[1].lstrip("0")]
        if len(names) > 1:
            raise table.build_error(
                row, f"clip {clip_id} could be any of {format_truncated_list(names)}. Write the id with its zeros."
            )
        if names:
            clip_ids[row] = names[0]
            replacements.append(f"{clip_id} as {names[0]}")
    if replacements:
        examples = format_truncated_list(replacements, 3)
        notes.append(f"{table.path}: numeric clip ids are read as their files are named: {examples}.")
    return clip_ids
