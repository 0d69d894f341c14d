"""Interprets the header of a table that has a column for each joint and coordinate."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from hoi_pipeline.configs.layout import normalize_joint_name

_COORDINATES = {
    **{axis: axis for axis in "xyz"},
    **dict.fromkeys(("score", "confidence", "conf", "likelihood", "probability", "prob", "c", "p"), "score"),
    **dict.fromkeys(("visibility", "vis", "v"), "visibility"),
}
_COORDINATE = f"(?P<coordinate>(?i:{'|'.join(_COORDINATES)}))"
_WORD_BOUNDARY = r"(?:[\W_]{1,3}|(?<=[a-z])(?=[A-Z])|(?<=\d)(?=\D)|(?<=\D)(?=\d))"
_UNIT = r"(?:[\W_]{1,3}(?i:px|pixels?|norm|normalized))?\W{0,2}"
_TITLE_PATTERNS = (
    re.compile(f"(?P<joint>.+?){_WORD_BOUNDARY}{_COORDINATE}{_UNIT}"),
    re.compile(f"{_COORDINATE}{_WORD_BOUNDARY}(?P<joint>.+?){_UNIT}"),
)
"""`nose.x`, `NOSE_X` and `noseX`; or `X_NOSE` and `x11`."""
_MAX_TITLE_LENGTH = 200
_INSTANCE_PREFIX = re.compile(r"((?:inst|instance|person|track)_?\d+)[\W_]+(.+)", re.IGNORECASE)
_GENERIC_PREFIX = re.compile(
    r"^(?:pose[\W_]?)?(?:landmarks?|lm|keypoint|kpt?|joint|point|pose)(?:[\W_]+(?=[^\W_])|(?=\d))", re.IGNORECASE
)
_NON_JOINT_NAMES = ("box", "bbox")


class WideColumn(NamedTuple):
    """`instance` is empty unless several people share a row. `joint` is a normalized name, or a number."""

    instance: str
    joint: str
    coordinate: str


def _parse_title(title: str, pattern: re.Pattern[str]) -> WideColumn | None:
    instance = ""
    if prefix_match := _INSTANCE_PREFIX.fullmatch(title):
        instance = prefix_match[1].casefold()
        title = prefix_match[2]
    match = pattern.fullmatch(title)
    if match is None:
        return None
    joint = normalize_joint_name(_GENERIC_PREFIX.sub("", match["joint"]))
    return WideColumn(instance, joint, _COORDINATES[match["coordinate"].casefold()])


def _parse_titles(titles: Sequence[str], pattern: re.Pattern[str]) -> dict[int, WideColumn]:
    columns = {
        index: column
        for index, title in enumerate(titles)
        if len(title) <= _MAX_TITLE_LENGTH and (column := _parse_title(title.strip(), pattern))
    }
    distinct_columns = set(columns.values())
    return {
        index: column
        for index, column in columns.items()
        if column.joint not in _NON_JOINT_NAMES
        and {column._replace(coordinate="x"), column._replace(coordinate="y")} <= distinct_columns
    }


def find_joint_columns(titles: Sequence[str]) -> dict[int, WideColumn]:
    """Map the index of each of `titles` to its meaning, for the joints that have both an x and a y column."""
    return max((_parse_titles(titles, pattern) for pattern in _TITLE_PATTERNS), key=len)
