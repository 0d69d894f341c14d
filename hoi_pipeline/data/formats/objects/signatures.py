"""Identifies box formats from the first bytes of a file, and names those that have no reader."""

import mmap
import re
from collections.abc import Sequence
from pathlib import Path

from hoi_pipeline.data.formats.base import FileSource
from hoi_pipeline.data.structures.boxes import Boxes
from hoi_pipeline.errors import InputError

_HEAD_BYTES = 1 << 16
_UNSUPPORTED_SIGNATURES = {
    "Pascal VOC XML": re.compile(r"\A\s*(?:<\?xml[^>]*>\s*)?<annotation[\s>]"),
    "VIA JSON": re.compile(r'"(?:_via_\w+|shape_attributes|vid_list)"\s*:'),
    "LabelMe JSON": re.compile(r'"flags"\s*:\s*\{[^{}]*\},\s*"shapes"\s*:|"imagePath"\s*:'),
    "Create ML JSON": re.compile(r'"coordinates"\s*:\s*\{\s*"[xy]"'),
    "Supervisely JSON": re.compile(r'"geometryType"\s*:'),
    "Datumaro JSON": re.compile(r'"categories"\s*:\s*\{\s*"label"\s*:'),
}
_IGNORED_MOT_ROW = re.compile(rb"(?m)^(?:[-+.\deE]+[,; \t] *){6}0(?:\.0*)?(?![.\d])")
_CHANGED_CONTENT_BY_SUFFIX = {
    ".xml": re.compile(rb"<(?:project>|(?:polygon|polyline|points|ellipse|mask|cuboid) )"),
    ".json": re.compile(rb'"rotation"\s*:\s*-?[0.]*[1-9]'),
    ".txt": _IGNORED_MOT_ROW,
    ".csv": _IGNORED_MOT_ROW,
}


def differs_from_release_0_2(paths: Sequence[Path]) -> bool:
    """Whether release 0.2.0 may have read other boxes from a clip's `paths`, so that its cache file is stale."""
    path = paths[0]
    pattern = _CHANGED_CONTENT_BY_SUFFIX.get(path.suffix.lower())
    if pattern is None or not path.is_file() or not path.stat().st_size:
        return False
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return pattern.search(content) is not None


def read_head(path: Path) -> str:
    """Return the start of `path`. An unreadable file gives an empty string; its reader reports the cause."""
    try:
        with path.open("rb") as file:
            return file.read(_HEAD_BYTES).decode("utf-8-sig", errors="replace")
    except OSError:
        return ""


def describe_unsupported_format(path: Path) -> str | None:
    """Return the format's name and the remedy if `path` is in a known format that has no reader."""
    head = read_head(path)
    if '"image_id"' in head or '"file_name"' in head:  # COCO converters keep keys of their source format.
        return None
    for format_name, signature in _UNSUPPORTED_SIGNATURES.items():
        if signature.search(head):
            return f"{format_name}, which is not a supported box format. Export COCO JSON, CVAT XML or YOLO text"
    return None


def is_unsupported_file(source: FileSource) -> bool:
    return describe_unsupported_format(source.path) is not None


def reject_unsupported_file(source: FileSource) -> Boxes:
    raise InputError(f"{source.path} is {describe_unsupported_format(source.path)}.")
