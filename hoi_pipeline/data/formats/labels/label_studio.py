"""Label Studio's JSON and JSON-MIN exports of video timelines. Each control tag is a label track."""

import re
from collections.abc import Iterator
from pathlib import Path

from hoi_pipeline.configs.resources import normalize_name
from hoi_pipeline.data.dataset import DEFAULT_LABEL_TRACK, Segment
from hoi_pipeline.data.formats.base import FileSource
from hoi_pipeline.data.formats.label_studio_tasks import FORMAT_NAME, JsonObject, read_results
from hoi_pipeline.data.formats.labels.overlaps import merge_repeated_labels
from hoi_pipeline.data.formats.labels.table import SegmentTable, TimeUnit
from hoi_pipeline.data.io.parse_errors import translate_parse_errors
from hoi_pipeline.data.notes import report_unused
from hoi_pipeline.errors import InputError

_EXPORT_KEY = re.compile(r'"(timelinelabels|from_name|annotation_id)"\s*:')


def is_label_studio_export(source: FileSource) -> bool:
    return _EXPORT_KEY.search(source.text) is not None


def read_label_studio(source: FileSource) -> SegmentTable:
    path = source.path
    segments = {}
    with translate_parse_errors(path, FORMAT_NAME):
        for name, results in read_results(path, source.clip_id or "").items():
            if rows := [segment for result in results for segment in _parse_result(path, result)]:
                segments[name] = merge_repeated_labels(rows)
    timed_flags = {segment.timed for rows in segments.values() for segment in rows}
    if len(timed_flags) > 1:
        raise InputError(f"{path} has both timeline labels (frames) and audio regions (seconds). Export one kind.")
    return SegmentTable(path, segments, TimeUnit.SECONDS if any(timed_flags) else TimeUnit.FRAMES, is_unit_named=True)


def _parse_result(path: Path, result: JsonObject) -> Iterator[Segment]:
    value = result.get("value", {})
    label_track = normalize_name(result.get("from_name", DEFAULT_LABEL_TRACK))
    is_audio_region = "channel" in value or "original_length" in result
    labels = value.get("labels" if is_audio_region else "timelinelabels")
    if not labels:
        description = result.get("type") or label_track
        report_unused(path, f"Results of {description!r} are not used, because they are not labelled time ranges.")
        return
    if is_audio_region:
        spans = [(float(value["start"]), float(value["end"]))]
    else:
        # Ranges count from 1, and include their end.
        spans = [(max(int(span["start"]) - 1, 0), int(span["end"])) for span in value["ranges"]]
    for start, end in spans:
        if not 0 <= start < end < 2**31:
            raise ValueError(f"{labels[0]!r} runs from {start} to {end}")
        for label in labels:
            yield Segment(start, end, normalize_name(label), label_track, is_audio_region)
