"""The detections file: the detector's output for one clip, before any prior is applied."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from hoi_pipeline.configs.layout import Layout
from hoi_pipeline.configs.stages import MIN_STORED_SCORE, DetectorSettings
from hoi_pipeline.data.dataset import Clip
from hoi_pipeline.data.io import hdf5
from hoi_pipeline.data.io.video import Timeline
from hoi_pipeline.data.structures.boxes import BOX_COLUMNS, Boxes
from hoi_pipeline.detection.pose.estimator import POSE_COLUMNS, EstimatedPoses
from hoi_pipeline.errors import InputError

ANAMORPHIC_TAG = "+anamorphic"
"""Appended to the `video_hash` attribute if the video has non-square pixels."""
_POSE_FIELDS = (*(f"poses/{name}" for name in POSE_COLUMNS), "poses/joints")
_FIELDS = (*BOX_COLUMNS, "frames/times", "frames/examined", "vocabulary", *_POSE_FIELDS)
HEADER_ATTRIBUTES = ("fingerprint", "box_fingerprint", "video_hash", "video_sampled_hash", "weights_hash", "settings")


@dataclass(frozen=True, slots=True)
class Detections:
    """Boxes in pixels of the upright frame, sorted by frame. `is_keyframe` marks the frames the detector ran on."""

    boxes: Boxes
    timeline: Timeline
    is_keyframe: NDArray[np.bool_]
    poses: EstimatedPoses | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class DetectionsHeader:
    """The `HEADER_ATTRIBUTES` of a file. Release 0.2.0 stored no `box_fingerprint` and no `video_sampled_hash`."""

    fingerprint: str
    box_fingerprint: str | None
    video_hash: str | None
    video_sampled_hash: str | None
    weights_hash: str | None
    settings_json: str | None

    @classmethod
    def from_attributes(cls, attributes: Mapping[str, Any] | None) -> Self | None:
        """Return None for a missing or corrupt file, which has no `attributes`."""
        if not attributes:
            return None
        return cls(
            fingerprint=attributes["fingerprint"],
            box_fingerprint=attributes.get("box_fingerprint"),
            video_hash=attributes.get("video_hash"),
            video_sampled_hash=attributes.get("video_sampled_hash"),
            weights_hash=attributes.get("weights_hash"),
            settings_json=attributes.get("settings"),
        )

    @property
    def settings(self) -> DetectorSettings:
        return DetectorSettings.model_validate_json(self.settings_json or "{}")


def write_detections(path: Path, detections: Detections, *, settings: dict[str, Any], **attributes: str | None) -> None:
    fields = {
        **detections.boxes.get_columns(),
        "frames/times": detections.timeline.times,
        "frames/examined": detections.is_keyframe,
        "vocabulary": detections.boxes.vocabulary,
    }
    metadata = {
        "image_size": detections.timeline.size,
        "score_floor": MIN_STORED_SCORE,
        "settings": json.dumps(settings),
    }
    if poses := detections.poses:
        fields |= {f"poses/{name}": column for name, column in poses.get_columns().items()}
        fields["poses/joints"] = poses.layout.names
        metadata["layout"] = poses.layout.model_dump_json(exclude={"names"})
    hdf5.write_file(path, fields, attributes | metadata, durable=True)


def read_detections(path: Path) -> Detections:
    stored = hdf5.read_file(path, _FIELDS, ("image_size", "layout"))
    boxes = Boxes(vocabulary=stored["vocabulary"], **{name: stored[name] for name in BOX_COLUMNS})
    poses = None
    if stored["layout"]:
        layout = Layout.parse({"names": stored["poses/joints"], **json.loads(stored["layout"])})
        poses = EstimatedPoses(layout=layout, **{name: stored[f"poses/{name}"] for name in POSE_COLUMNS})
    timeline = Timeline(stored["frames/times"], tuple(stored["image_size"]))
    return Detections(boxes, timeline, stored["frames/examined"], poses)


def check_anamorphic_video_exists(clip: Clip, detections_path: Path) -> None:
    """The user's pose and box files cannot be scaled without an anamorphic video's sample aspect ratio."""
    if (clip.video and clip.video.exists()) or not (clip.poses or clip.objects):
        return
    if ANAMORPHIC_TAG in (hdf5.read_attributes(detections_path, ["video_hash"])["video_hash"] or ""):
        raise InputError(
            f"The video of {clip.id} is missing. It is anamorphic, and its sample aspect ratio is needed to scale "
            "the clip's poses and boxes. Restore the video."
        )
