"""Object box formats: the native table, COCO JSON, Label Studio JSON, CVAT XML, YOLO text and MOT text."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from hoi_pipeline.data.formats.base import FileFormat, FileSource, list_suffixes, read_source
from hoi_pipeline.data.formats.objects import coco, cvat, label_studio, mot, signatures, table, yolo
from hoi_pipeline.data.formats.objects.relative import UNIT_SIZE, RelativeBoxes
from hoi_pipeline.data.io.tables import TABLE_SUFFIXES
from hoi_pipeline.data.structures.boxes import Boxes
from hoi_pipeline.data.structures.coordinates import (
    CoordinateStatistics,
    DatasetUnit,
    build_missing_size_error,
    compute_statistics,
    resolve_unit,
)

BOX_FORMATS: list[FileFormat[Boxes]] = [
    FileFormat((".json",), label_studio.read_video_rectangles, label_studio.is_label_studio_source),
    FileFormat((".json", ".xml"), signatures.reject_unsupported_file, signatures.is_unsupported_file),
    FileFormat((".json",), coco.read_coco),
    FileFormat((".xml",), cvat.read_cvat),
    FileFormat((".txt",), yolo.read_yolo, yolo.is_yolo_source, accepts_directory=True),
    FileFormat(TABLE_SUFFIXES, mot.read_mot, mot.is_mot_file),
    FileFormat(TABLE_SUFFIXES, table.read_box_table),
]
"""The first matching entry reads the file."""
BOX_SUFFIXES = list_suffixes(BOX_FORMATS)


def read_boxes(
    paths: Path | Sequence[Path],
    size: tuple[int, int] | None = None,
    frame_count: int | None = None,
    unit: DatasetUnit | None = None,
    clip_id: str | None = None,
) -> Boxes:
    """Read one clip's boxes in pixels. `size` and `frame_count` describe the clip, and `unit` the dataset."""
    path = paths if isinstance(paths, Path) else paths[0]
    boxes = read_raw_boxes(paths, frame_count, clip_id)
    if isinstance(boxes, RelativeBoxes):
        if size is None and boxes.image_size == UNIT_SIZE and len(boxes):
            raise build_missing_size_error(path, "boxes")
        return boxes.scale_to_size(size or boxes.image_size)
    if resolve_unit(compute_box_statistics(path, boxes), unit, "boxes") == "pixels" or not len(boxes):
        return boxes
    if size is None:
        raise build_missing_size_error(path, "boxes")
    return replace(boxes, box=boxes.box * np.array(size * 2, np.float32))


def compute_box_statistics(path: Path, boxes: Boxes) -> CoordinateStatistics | None:
    """Use the bottom right corners, since the top left one may be near the origin in any unit."""
    return None if isinstance(boxes, RelativeBoxes) else compute_statistics(path, boxes.box[:, 2:])


def read_raw_boxes(paths: Path | Sequence[Path], frame_count: int | None, clip_id: str | None = None) -> Boxes:
    """Read one clip's boxes in the file's unit. `clip_id` selects the clip in an export of several."""
    source = FileSource([paths] if isinstance(paths, Path) else paths, clip_id, frame_count)
    return read_source(source, BOX_FORMATS, "box")
