"""YOLO text: one file for each frame, and one line for each box, rotated box, polygon or pose, in fractions."""

import re
from array import array
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np

from hoi_pipeline.configs.resources import read_text
from hoi_pipeline.data.formats.base import FileSource
from hoi_pipeline.data.formats.objects.class_names import ClassFile, find_class_file, is_class_file, read_class_file
from hoi_pipeline.data.formats.objects.clip_names import parse_image_prefix, strip_export_affixes
from hoi_pipeline.data.formats.objects.frame_indices import assign_frame_indices
from hoi_pipeline.data.formats.objects.relative import RelativeBoxes
from hoi_pipeline.data.formats.objects.rows import build_named_boxes
from hoi_pipeline.data.formats.objects.signatures import read_head
from hoi_pipeline.data.io.files import parse_frame_number, walk_files
from hoi_pipeline.data.io.parse_errors import translate_parse_errors
from hoi_pipeline.data.limits import check_extent
from hoi_pipeline.data.notes import report_unused
from hoi_pipeline.data.structures.boxes import Boxes
from hoi_pipeline.errors import InputError

# A MOT line has at least 6 columns, of which the second is an integer.
_YOLO_LINE = re.compile(r"[0-9]+(?:\.0+)?(?:(?:[ \t]+[-+.\deE]+){4}\s*$|[ \t]+-?0?\.[0-9]*[1-9][-+.\deE]*[ \t])")
_ULTRALYTICS_NAME = re.compile(r"(.+)_[1-9][0-9]*\.txt")
_SAMPLED_FILE_COUNT = 20
_MAX_COORDINATE = 2
_COCO_POSE_LENGTH = 4 + 17 * 3


@dataclass(frozen=True, slots=True)
class _LineLayout:
    """The meaning of the values after the class: the shape, then an optional confidence, then an optional track id.

    Attributes:
        shape_length: the number of values of a box with its keypoints, or None for polygons.
        has_track_ids: whether a trailing positive integer is a track id.
    """

    shape_length: int | None
    has_track_ids: bool


def has_yolo_lines(paths: Iterable[Path]) -> bool:
    """Whether one of the first non-empty files of `paths` starts with a YOLO line."""
    heads = islice(filter(None, (read_head(path).strip() for path in paths)), _SAMPLED_FILE_COUNT)
    return any(_YOLO_LINE.match(head.partition("\n")[0]) for head in heads)


def is_yolo_source(source: FileSource) -> bool:
    paths = _list_frame_files(source)
    return len(paths) > 1 or has_yolo_lines(paths)


def _iterate_lines(paths: Sequence[Path]) -> Iterator[tuple[int, int, list[float]]]:
    """Yield the file index, class index and remaining values of each line."""
    for file_index, path in enumerate(paths):
        for line_number, line in enumerate(read_text(path).splitlines(), 1):
            if not line.strip():
                continue
            try:
                class_index, *values = map(float, line.split())
            except ValueError:
                class_index = -1
                values = []
            if len(values) < 4 or class_index < 0 or not class_index.is_integer():
                raise InputError(
                    f"{path}, line {line_number}: {line[:60]!r} is not a YOLO line. "
                    "Write `class x_center y_center width height`, with the class as an index from 0."
                )
            yield file_index, int(class_index), values


def _infer_layout(paths: Sequence[Path], class_file: ClassFile, is_ultralytics_output: bool) -> _LineLayout:
    lengths = set()
    has_last_above_one = False
    is_last_always_one = True
    has_visibility_flags = True
    has_triangles = False
    for _, _, values in _iterate_lines(paths):
        lengths.add(len(values))
        has_last_above_one |= len(values) > 4 and values[-1] >= 2
        is_last_always_one &= values[-1] == 1
        has_visibility_flags &= len(values) >= 7 and len(values) % 3 == 1 and set(values[6::3]) <= {0, 1, 2}
        has_triangles |= len(values) == 6 and not values[-1].is_integer()
    has_track_ids = has_last_above_one or (is_ultralytics_output and is_last_always_one)
    if class_file.keypoint_length:
        return _LineLayout(4 + class_file.keypoint_length, has_track_ids)
    if max(lengths, default=4) <= 6 and not has_triangles:
        return _LineLayout(4, has_track_ids)
    if has_visibility_flags and len(lengths) == 1:
        return _LineLayout(max(lengths), has_track_ids=False)
    if all(0 <= length - _COCO_POSE_LENGTH <= 2 for length in lengths):
        return _LineLayout(_COCO_POSE_LENGTH, has_track_ids)
    return _LineLayout(None, has_track_ids)


def _parse_line(values: list[float], layout: _LineLayout) -> tuple[float, ...]:
    """Return x1, y1, x2, y2, the score and the object track id."""
    extra_count = len(values) - (layout.shape_length or 4)
    is_track_id = layout.has_track_ids and extra_count > 0 and values[-1] >= 1 and values[-1].is_integer()
    object_track_id = values.pop() if is_track_id or (layout.shape_length and extra_count == 2) else -1
    has_score = len(values) > layout.shape_length if layout.shape_length else len(values) % 2 == 1
    score = values.pop() if has_score else 1
    # Roboflow mixes boxes and polygons in one file.
    if layout.shape_length or len(values) == 4:
        center_x, center_y, width, height = values[:4]
        box = (center_x - width / 2, center_y - height / 2, center_x + width / 2, center_y + height / 2)
    else:
        box = (min(values[::2]), min(values[1::2]), max(values[::2]), max(values[1::2]))
    return (*box, score, object_track_id)


def _is_ultralytics_output(names: Sequence[str]) -> bool:
    """Whether all `names` are `<video>_<number>.txt` without zero padding, which Ultralytics numbers from 1."""
    matches = (_ULTRALYTICS_NAME.fullmatch(name) for name in names)
    return all(matches) and all(parse_image_prefix(name) == name.rpartition("_")[0] for name in names)


def _list_frame_files(source: FileSource) -> list[Path]:
    paths = source.paths
    if source.path.is_dir():
        paths = sorted(Path(entry.path) for entry in walk_files(source.path))
    return [path for path in paths if path.suffix.lower() == ".txt" and not is_class_file(path)]


def read_yolo(source: FileSource) -> Boxes:
    paths = _list_frame_files(source)
    names = strip_export_affixes([path.name for path in paths])
    prefixes = {parse_image_prefix(name) for name in names}
    if len(prefixes) != 1 or None in prefixes:
        raise InputError(
            f"{source.path} is not the YOLO text of one video. Write one file for each frame, named with a common "
            "prefix and the frame number, such as <clip>/frame_000000.txt."
        )
    directory = paths[0].parent
    class_path = next(filter(is_class_file, source.paths), None) or find_class_file([directory, directory.parent])
    class_file = read_class_file(class_path) if class_path else ClassFile({})
    is_ultralytics_output = _is_ultralytics_output(names)
    layout = _infer_layout(paths, class_file, is_ultralytics_output)
    if layout.shape_length and layout.shape_length > 4:
        report_unused(directory, "The keypoints of YOLO pose lines are not used, because only their boxes are read.")
    with translate_parse_errors(directory, "YOLO text"):
        numbers = dict(enumerate(map(parse_frame_number, names)))
        first_number = 1 if is_ultralytics_output else None
        frame_indices = assign_frame_indices(numbers, source.frame_count, first_number)

    frames = array("q")
    columns = array("d")
    categories = []
    for file_index, class_index, values in _iterate_lines(paths):
        row = _parse_line(values, layout)
        if max(row[:4]) > _MAX_COORDINATE:
            raise InputError(
                f"{paths[file_index]} has the coordinate {max(row[:4]):g}, but YOLO text is in fractions of the image. "
                "Divide by the image width and height."
            )
        if class_path and class_index not in class_file.names:
            raise InputError(
                f"{paths[file_index]} has class {class_index}, which {class_path} does not name. Add it to that file."
            )
        frames.append(frame_indices[file_index])
        columns.extend(row)
        categories.append(class_file.names.setdefault(class_index, f"class {class_index}"))
        check_extent(directory, boxes=len(frames))
    table = np.asarray(columns).reshape(-1, 6)
    boxes = build_named_boxes(
        directory, frame=frames, box=table[:, :4], category=categories, track=table[:, 5].tolist(), score=table[:, 4]
    )
    return RelativeBoxes.from_boxes(boxes)
