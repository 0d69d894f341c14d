"""Converts what earlier releases stored in a run to the current form. The files themselves are never rewritten."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hoi_pipeline.training.runs.records import WHOLE_CLIP_RANGE, JsonObject, RunMetadata, add_input_defaults

_SEGMENT_NAME_PATTERN = re.compile(r"(?P<clip_id>.*)\[(?P<start>\d+):(?P<end>\d+)\]", re.DOTALL)


def migrate_metadata(stored: JsonObject) -> JsonObject:
    """Add `partial`. Up to 0.2.0, `left_out` lists only clips that were not cached, which requires --partial."""
    return {"partial": bool(stored.get("left_out"))} | stored


def add_omitted_settings(settings: JsonObject) -> JsonObject:
    """Add the settings introduced after 0.2.0, with the values that their absence stands for."""
    return {"gaps": "ignore", "tracks": []} | add_input_defaults(settings)


def migrate_fold_settings(task: str, settings: JsonObject, weight_names: Iterable[str]) -> JsonObject:
    """Add `graphs`, which recognition runs of 0.1.0 do not store, by counting the graph networks in the weights."""
    if task != "recognition":
        return settings
    graph_indices = {name.split(".")[1] for name in weight_names if name.startswith("graphs.")}
    return {"graphs": len(graph_indices)} | settings


def migrate_predictions(arrays: Mapping[str, NDArray[Any]], metadata: RunMetadata) -> dict[str, NDArray[Any]]:
    """Add `clip_ids` and `frame_ranges`. Up to 0.2.0, only a segment's name, `clip[start:end]`, holds its range."""
    if "frame_ranges" in arrays:
        return dict(arrays)
    may_have_segments = metadata.settings.get("unit") != "clip"
    clip_ids = []
    frame_ranges = []
    for name in arrays["clips"].tolist():
        match = _SEGMENT_NAME_PATTERN.fullmatch(name) if may_have_segments else None
        clip_ids.append(match["clip_id"] if match else name)
        frame_ranges.append((int(match["start"]), int(match["end"])) if match else WHOLE_CLIP_RANGE)
    return {**arrays, "clip_ids": np.array(clip_ids), "frame_ranges": np.array(frame_ranges)}
