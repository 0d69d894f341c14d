"""Label file formats: the segment table, ELAN, BORIS, MS-TCN, ActivityNet and Label Studio."""

from pathlib import Path

from hoi_pipeline.data.formats.base import FileFormat, FileSource, list_suffixes, read_source
from hoi_pipeline.data.formats.labels import activitynet, boris, elan, label_studio, ms_tcn, table, unsupported
from hoi_pipeline.data.io.tables import TABLE_SUFFIXES, TEXT_TABLE_SUFFIXES

type LabelContent = table.SegmentTable | elan.ElanDocument | boris.BorisExport
"""A `SegmentTable` is the general result. The other two add the media references that identify their clips."""

_JSON_SUFFIXES = (".json",)
LABEL_FORMATS: list[FileFormat[LabelContent]] = [
    FileFormat((elan.SUFFIX,), lambda source: elan.read_elan(source.path)),
    FileFormat((*_JSON_SUFFIXES, *TEXT_TABLE_SUFFIXES), unsupported.reject_via_file, unsupported.is_via_file),
    FileFormat(_JSON_SUFFIXES, label_studio.read_label_studio, label_studio.is_label_studio_export),
    FileFormat(_JSON_SUFFIXES, activitynet.read_activitynet, activitynet.is_activitynet_file),
    FileFormat(_JSON_SUFFIXES, unsupported.reject_unknown_json),
    FileFormat(TABLE_SUFFIXES, boris.read_boris, boris.is_boris_export),
    FileFormat((".txt",), ms_tcn.read_frame_labels, ms_tcn.is_frame_label_file),
    FileFormat(TABLE_SUFFIXES, lambda source: table.read_segments(source.path, clip=source.clip_id)),
]
"""The first matching entry reads the file."""
LABEL_SUFFIXES = list_suffixes(LABEL_FORMATS)


def read_labels(path: Path, clip_id: str | None) -> LabelContent:
    """Read a label file. Segments that name no clip belong to `clip_id`; if it is None, each must name one."""
    source = FileSource([path], clip_id)
    if not path.suffix and ms_tcn.is_recognition_file(path):
        return ms_tcn.read_frame_labels(source)
    return read_source(source, LABEL_FORMATS, "label")
