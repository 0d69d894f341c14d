"""The MOTChallenge text format, with the `labels.txt` and `seqinfo.ini` of its directories."""

import configparser
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hoi_pipeline.configs.resources import read_text
from hoi_pipeline.data.formats.base import FileSource
from hoi_pipeline.data.formats.objects.rows import build_named_boxes, convert_xywh_to_xyxy
from hoi_pipeline.data.io.parse_errors import translate_parse_errors
from hoi_pipeline.data.io.tables import parse_rows, read_table_head
from hoi_pipeline.data.notes import report_unused
from hoi_pipeline.data.structures.boxes import Boxes
from hoi_pipeline.errors import InputError

MOT_LABELS_FILE = "labels.txt"
"""In the directory of the MOT files or above, as CVAT exports it: line N names class N."""
SEQUENCE_INFO_FILE = "seqinfo.ini"
_BOX_COLUMNS = ("left", "top", "width", "height")
_COLUMNS = ("frame", "track", *_BOX_COLUMNS, "score", "class", "visibility", "z")
_FIRST_LINE = re.compile(r"\s*(?P<line>(?:[-+.\deE]+(?P<separator>[,; \t]) *){5}[^\n]*)")
_BENCHMARK_NAME = re.compile(r"MOT(?:16|17|20)-")
_BENCHMARK_CLASSES = (
    "pedestrian",
    "person on vehicle",
    "car",
    "bicycle",
    "motorbike",
    "non-motorized vehicle",
    "static person",
    "distractor",
    "occluder",
    "occluder on the ground",
    "occluder full",
    "reflection",
    "crowd",
)


class SequenceInfo(NamedTuple):
    name: str = ""
    fps: float | None = None
    frame_count: int | None = None
    size: tuple[int, int] | None = None


def read_sequence_info(paths: Sequence[Path]) -> SequenceInfo:
    """Read the `seqinfo.ini` among a clip's box files `paths`, if there is one."""
    path = next((path for path in paths if path.name == SEQUENCE_INFO_FILE), None)
    if path is None:
        return SequenceInfo()
    parser = configparser.ConfigParser(interpolation=None)
    try:
        parser.read_string(read_text(path))
    except configparser.Error as error:
        raise InputError(f"{path} is not a valid INI file ({error.message[:200]}). Correct it.") from error
    with translate_parse_errors(path, "a MOTChallenge sequence file"):
        section = parser["Sequence"]
        fps = section.getfloat("frameRate")
        frame_count = section.getint("seqLength")
        width = section.getint("imWidth")
        height = section.getint("imHeight")
        if not all(value is None or 0 < value < 2**31 for value in (fps, frame_count, width, height)):
            raise ValueError("frameRate, seqLength, imWidth and imHeight must be positive")
    return SequenceInfo(section.get("name", ""), fps, frame_count, (width, height) if width and height else None)


def _read_class_names(source: FileSource) -> dict[int, str]:
    for path in (*source.paths[1:], source.path.with_name(MOT_LABELS_FILE)):
        if path.name == MOT_LABELS_FILE and path.exists():
            return dict(enumerate(read_text(path).splitlines(), 1))
    if _BENCHMARK_NAME.match(read_sequence_info(source.paths).name):
        # The benchmark's detections have no class, and are all pedestrians.
        return {-1: _BENCHMARK_CLASSES[0]} | dict(enumerate(_BENCHMARK_CLASSES, 1))
    return {}


def _match_first_line(path: Path) -> re.Match[str] | None:
    return _FIRST_LINE.match(read_table_head(path, _FIRST_LINE.match))


def is_mot_file(source: FileSource) -> bool:
    return _match_first_line(source.path) is not None


def read_mot(source: FileSource) -> Boxes:
    match = _match_first_line(source.path)
    assert match, "read_mot requires a source that is_mot_file accepts"
    separator = match["separator"]
    column_count = len(match["line"].strip().split(separator))
    table = parse_rows(source.path, None, separator, _COLUMNS, skip=0, is_table=_FIRST_LINE.match)
    scores = table.parse_numbers("score")
    # In ground truth, the seventh column is a flag rather than a confidence.
    is_ground_truth = source.path.stem.lower() == "gt" or (column_count == 9 and scores.any())
    if is_ground_truth and np.isin(scores, (0, 1)).all() and not scores.all():
        report_unused(source.path, "Rows with 0 in column 7 are not used, because that flag marks them as ignored.")
        table = table[scores == 1]
        scores = scores[scores == 1]
    # With ten columns, the last three are world coordinates and there is no class column.
    class_ids = (
        table.parse_integers("class", default=-1, minimum=-1).tolist() if column_count < 10 else [-1] * len(table)
    )
    default_names = {class_id: "object" if class_id < 0 else f"class {class_id}" for class_id in set(class_ids)}
    class_names = default_names | _read_class_names(source)
    return build_named_boxes(
        source.path,
        frame=table.parse_integers("frame", minimum=1) - 1,
        box=convert_xywh_to_xyxy(np.stack([table.parse_numbers(name) for name in _BOX_COLUMNS], 1)),
        category=[class_names[class_id] for class_id in class_ids],
        track=table.parse_integers("track", minimum=-1).tolist(),
        score=np.where(scores == -1, 1, scores),
    )
