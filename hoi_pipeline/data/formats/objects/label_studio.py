"""Label Studio's video rectangles: keyframes numbered from 1, in percent of the image."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hoi_pipeline.data.formats.base import FileSource
from hoi_pipeline.data.formats.label_studio_tasks import FORMAT_NAME, read_results
from hoi_pipeline.data.formats.objects.clip_names import parse_video_name, select_task
from hoi_pipeline.data.formats.objects.relative import RelativeBoxes
from hoi_pipeline.data.formats.objects.rows import BoxSequence, build_boxes_from_sequences
from hoi_pipeline.data.formats.objects.signatures import read_head
from hoi_pipeline.data.io.parse_errors import translate_parse_errors
from hoi_pipeline.data.limits import check_extent, check_frame_gaps
from hoi_pipeline.data.notes import report_unused
from hoi_pipeline.data.structures.boxes import Boxes
from hoi_pipeline.errors import InputError

_EXPORT_KEY = re.compile(r'"(?:from_name|framesCount|annotation_id|file_upload|inner_id)"\s*:')
_FRAME_COUNT_TOLERANCE = 2
"""Label Studio derives `framesCount` from the container's duration."""


def is_label_studio_file(path: Path) -> bool:
    return _EXPORT_KEY.search(read_head(path)) is not None


def is_label_studio_source(source: FileSource) -> bool:
    return is_label_studio_file(source.path)


def list_task_names(path: Path) -> list[tuple[str, ...]]:
    """Return the video name of each task."""
    return [(parse_video_name(video_path),) for video_path in read_results(path)]


def _interpolate_region(source: FileSource, value: dict[str, Any]) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
    """Return the frames in which a region is visible, and x, y, width, height and rotation in each."""
    sequence = sorted(value["sequence"], key=lambda keyframe: keyframe["frame"])
    keyframes = np.array([round(keyframe["frame"]) - 1 for keyframe in sequence], np.int64).clip(0)
    is_enabled = np.array([keyframe.get("enabled", True) for keyframe in sequence], bool)
    values = np.array([[keyframe[key] for key in ("x", "y", "width", "height")] for keyframe in sequence], np.float64)
    rotations = np.unwrap([float(keyframe.get("rotation") or 0) for keyframe in sequence], period=360)

    timeline_length = round(value.get("framesCount") or source.frame_count or int(keyframes[-1]) + 1)
    frame_count = source.frame_count or timeline_length
    check_extent(source.path, frames=frame_count)
    check_frame_gaps(source.path, np.append(keyframes, frame_count - 1), source.frame_count)
    positions: NDArray[np.float64] = np.arange(frame_count, dtype=np.float64)
    if abs(timeline_length - frame_count) > _FRAME_COUNT_TOLERANCE:
        # Frames are counted at the project's `frameRate`, 24 by default, whatever the video's rate is.
        positions = positions * timeline_length / frame_count
        report_unused(
            source.path, "`framesCount` is not the clip's length, so keyframes are scaled to the clip's frame rate."
        )
    previous_indices = np.searchsorted(keyframes, positions, side="right") - 1
    # A disabled keyframe is the last visible frame before a gap.
    is_on_keyframe = positions < keyframes[previous_indices] + 1
    frames = np.flatnonzero((previous_indices >= 0) & (is_enabled[previous_indices] | is_on_keyframe))
    previous_indices = previous_indices[frames]
    positions = np.where(is_enabled[previous_indices], positions[frames], keyframes[previous_indices])
    return frames, np.stack([np.interp(positions, keyframes, column) for column in (*values.T, rotations)], 1)


def _iterate_regions(path: Path, results: list[dict[str, Any]]) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield the category and the value of each video rectangle."""
    labels_by_region = {result.get("id"): _get_labels(result) for result in results if _get_labels(result)}
    for result in results:
        if "value" not in result:  # a relation between regions
            report_unused(path, "Relations between regions are not used.")
            continue
        # JSON-MIN has no `type`.
        result_type = result.get("type", "videorectangle" if "sequence" in result["value"] else "")
        if result_type in ("rectangle", "rectanglelabels") or "rectanglelabels" in result["value"]:
            raise InputError(f"{path} is Label Studio's JSON for images, which is not supported. Export COCO or YOLO.")
        if result_type == "videorectangle":
            labels = _get_labels(result) or labels_by_region.get(result.get("id", "")) or ["object"]
            if len(labels) > 1:
                report_unused(path, "Only the first label of each video rectangle is used.")
            if result["value"]["sequence"]:
                yield str(labels[0]), result["value"]
        elif result_type != "labels":
            report_unused(path, f"Results of type {result_type!r} are not video rectangles, so they give no boxes.")


def _get_labels(result: dict[str, Any]) -> list[str]:
    return list(result.get("value", {}).get("labels") or ())


def read_video_rectangles(source: FileSource) -> Boxes:
    path = source.path
    results_by_video = read_results(path)
    task_names = [(parse_video_name(video_path),) for video_path in results_by_video]
    results = list(results_by_video.values())[select_task(path, task_names, source.clip_id)]
    sequences = []
    rotations: list[NDArray[np.float64]] = [np.empty(0)]
    box_count = 0
    with translate_parse_errors(path, FORMAT_NAME):
        for object_track_id, (category, value) in enumerate(_iterate_regions(path, results)):
            frames, values = _interpolate_region(source, value)
            box_count += len(frames)
            check_extent(path, boxes=box_count)
            corners = np.concatenate([values[:, :2], values[:, :2] + values[:, 2:4]], 1) / 100
            # A rectangle that is resized past its origin has a negative size.
            corners = np.sort(corners.reshape(-1, 2, 2), axis=1).reshape(-1, 4)
            has_area = np.isfinite(corners.astype(np.float32)).all(1) & (corners[:, 2:] > corners[:, :2]).all(1)
            sequences.append(BoxSequence(frames[has_area], corners[has_area], category, object_track_id))
            rotations.append(values[has_area, 4])
        boxes = build_boxes_from_sequences(path, sequences)
    return RelativeBoxes.from_boxes(boxes, rotation=np.concatenate(rotations))
