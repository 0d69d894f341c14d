"""The native box table: frame, category, x1, y1, x2, y2, and optionally track and score."""

import numpy as np

from hoi_pipeline.data.formats.base import FileSource
from hoi_pipeline.data.formats.objects.rows import build_named_boxes
from hoi_pipeline.data.io.tables import TEXT_TABLE_SUFFIXES, read_table, read_table_head
from hoi_pipeline.data.notes import report_unused
from hoi_pipeline.data.structures.boxes import Boxes

_CORNER_COLUMNS = ("x1", "y1", "x2", "y2")
_REQUIRED_COLUMNS = ("frame", "category", *_CORNER_COLUMNS)
_ALIASES = {
    **dict.fromkeys(("class", "label", "name", "object"), "category"),
    **dict.fromkeys(("track_id", "id"), "track"),
    **dict.fromkeys(("confidence", "conf"), "score"),
    **dict.fromkeys(("frame_id", "frame_index"), "frame"),
    "xmin": "x1",
    "ymin": "y1",
    "xmax": "x2",
    "ymax": "y2",
}


def read_box_table(source: FileSource) -> Boxes:
    if source.path.suffix.lower() in TEXT_TABLE_SUFFIXES and not read_table_head(source.path).strip():
        return Boxes.of()
    table = read_table(source.path, _REQUIRED_COLUMNS, _ALIASES)
    for name, title in zip(table.header, table.titles, strict=False):
        if name and name not in (*_REQUIRED_COLUMNS, "track", "score"):
            report_unused(source.path, f"The column {title!r} is not used, because a box table has no such column.")
    table.require_values("category")
    corners = np.stack([table.parse_numbers(name) for name in _CORNER_COLUMNS], 1)
    return build_named_boxes(
        source.path,
        frame=table.parse_integers("frame"),
        box=corners,
        category=table.get_text_column("category"),
        track=table.get_text_column("track"),
        score=table.parse_numbers("score"),
    )
