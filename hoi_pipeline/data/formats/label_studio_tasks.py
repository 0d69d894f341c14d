"""The tasks of Label Studio's JSON and JSON-MIN exports, which contain both labels and boxes."""

import re
import urllib.parse
from collections import defaultdict
from pathlib import Path
from typing import Any

from hoi_pipeline.configs.resources import normalize_name
from hoi_pipeline.data.io.files import read_json
from hoi_pipeline.data.io.parse_errors import translate_parse_errors
from hoi_pipeline.data.io.video_files import VIDEO_SUFFIXES
from hoi_pipeline.data.notes import report_unused

FORMAT_NAME = "a Label Studio export"
_UPLOAD_PREFIX = re.compile(r"(?:.*/)?upload/(?:\d+/)?[0-9a-f]{8}-")
type JsonObject = dict[str, Any]


def read_results(path: Path, default_name: str = "") -> dict[str, list[JsonObject]]:
    """Return the results of one annotation for each video path. Tasks that name no video get `default_name`."""
    document = read_json(path)
    annotations_by_video: dict[str, list[JsonObject]] = defaultdict(list)
    with translate_parse_errors(path, FORMAT_NAME):
        for entry in document if isinstance(document, list) else [document]:
            data, annotations = _parse_entry(path, entry)
            annotations_by_video[_parse_video_name(data) or default_name] += annotations
        return {name: _select_results(path, annotations) for name, annotations in annotations_by_video.items()}


def _parse_entry(path: Path, entry: JsonObject) -> tuple[JsonObject, list[JsonObject]]:
    """Return the data and annotations of a task, of an annotation in target storage, or of a JSON-MIN row."""
    if "data" in entry:
        if entry.get("predictions") or entry.get("drafts"):
            report_unused(path, "Predictions and drafts are not used, because they are not submitted annotations.")
        return entry["data"], entry.get("annotations") or []
    if "result" in entry:
        return entry["task"]["data"], [entry]
    results = [
        {"from_name": name, "value": value}
        for name, values in entry.items()
        if isinstance(values, list)
        for value in values
        if isinstance(value, dict)
    ]
    return entry, [entry | {"result": results}]


def _parse_video_name(data: JsonObject) -> str | None:
    """Return the path of the task's video, without the prefix that Label Studio adds to uploaded files."""
    for value in data.values():
        if not isinstance(value, str):
            continue
        url, _, query = value.partition("?")
        local_paths = urllib.parse.parse_qs(query).get("d")
        video_path = local_paths[0] if local_paths else urllib.parse.unquote(url)
        if video_path.lower().endswith(VIDEO_SUFFIXES):
            return normalize_name(_UPLOAD_PREFIX.sub("", video_path))
    return None


def _select_results(path: Path, annotations: list[JsonObject]) -> list[JsonObject]:
    submitted = [annotation for annotation in annotations if not annotation.get("was_cancelled")]
    if len(submitted) < len(annotations):
        report_unused(path, "Annotations with `was_cancelled` are not used, because the annotator skipped the task.")
    if len(submitted) > 1:
        report_unused(
            path,
            "Of several annotations of one video, only the one marked as ground truth, or else the latest, is used.",
        )
    submitted.sort(key=lambda annotation: (bool(annotation.get("ground_truth")), annotation.get("updated_at") or ""))
    return submitted[-1]["result"] if submitted else []
