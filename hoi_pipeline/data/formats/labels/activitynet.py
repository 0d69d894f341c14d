"""ActivityNet's JSON: a `database` of videos with segments in seconds, or the `results` of a method."""

import math
import re
from pathlib import Path
from typing import Any

from hoi_pipeline.configs.resources import normalize_name
from hoi_pipeline.data.dataset import Segment
from hoi_pipeline.data.formats.base import FileSource
from hoi_pipeline.data.formats.labels.overlaps import merge_repeated_labels
from hoi_pipeline.data.formats.labels.table import SegmentTable, TimeUnit
from hoi_pipeline.data.io.files import read_json
from hoi_pipeline.data.io.parse_errors import translate_parse_errors
from hoi_pipeline.data.notes import report_unused

_SEGMENT_KEY = re.compile(r'"segment"\s*:\s*\[')


def is_activitynet_file(source: FileSource) -> bool:
    return _SEGMENT_KEY.search(source.text) is not None


def read_activitynet(source: FileSource) -> SegmentTable:
    path = source.path
    document = read_json(path)
    segments = {}
    subsets = {}
    with translate_parse_errors(path, "ActivityNet JSON"):
        is_prediction = "results" in document and "database" not in document
        if is_prediction:
            videos = {name: {"annotations": annotations} for name, annotations in document["results"].items()}
        else:
            videos = document.get("database", document)
        for key, video in videos.items():
            name = normalize_name(key)
            if rows := _parse_annotations(path, name, video):
                segments[name] = rows
            if subset := video.get("subset"):
                subsets[name] = subset.strip().lower()
    return SegmentTable(
        path,
        segments,
        TimeUnit.SECONDS,
        is_unit_named=True,
        is_prediction=is_prediction,
        # ActivityNet's video files are named `v_<id>`.
        alternative_names={name: f"v_{name}" for name in map(normalize_name, videos)},
        subsets=subsets,
    )


def _parse_annotations(path: Path, name: str, video: dict[str, Any]) -> list[Segment]:
    segments = []
    for annotation in video.get("annotations") or ():
        start, end = map(float, annotation["segment"])
        label = normalize_name(str(annotation["label"]))
        if not (label and math.isfinite(start) and math.isfinite(end)):
            raise ValueError(f"{name} has the segment {annotation['segment']} with the label {label!r}")
        start = max(start, 0.0)
        if end > start:
            segments.append(Segment(start, end, label, timed=True))
        else:
            report_unused(path, "Segments that do not end after their start are not used, because they have no frame.")
    return merge_repeated_labels(segments)
