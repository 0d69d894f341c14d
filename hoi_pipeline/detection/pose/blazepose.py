"""Google's BlazePose landmark model, from its .tflite file."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hoi_pipeline.configs.layout import load_packaged_layout
from hoi_pipeline.configs.stages import VITPOSE
from hoi_pipeline.data.io.files import hash_content
from hoi_pipeline.data.io.video import Frame
from hoi_pipeline.detection.detector import DetectorError
from hoi_pipeline.detection.downloads import RemoteFile, fetch_file
from hoi_pipeline.detection.pose.blazepose_model import JOINT_COUNT, BlazePoseModel, Crop, Landmarks
from hoi_pipeline.detection.pose.estimator import MIN_PRESENCE, BodyEstimate, PoseEstimator
from hoi_pipeline.detection.pose.sampling import ScheduledFrame

# The URL and the SHA-256 are those in MediaPipe's third_party/external_files.bzl.
_URL = "https://storage.googleapis.com/mediapipe-assets/pose_landmark_full.tflite?generation=1661875894245786"
MODEL_FILE = RemoteFile(
    name="pose_landmark_full.tflite",
    url=_URL,
    sha256="e9a5c5cb17f736fafd4c2ec1da3b3d331d6edbe8a0d32395855aeb2cdfd64b9f",
    remedy=(
        f"Get pose_landmark_full.tflite from {_URL} or from the archive that `npm pack @mediapipe/pose` writes, "
        "and pass it with --pose-model PATH."
    ),
)
_MIN_CONFIDENCE = 1e-3
"""A confidence of 0 would mark the joint as missing."""
_MAX_SEARCH_INTERVAL = 8
"""In samples. It must be a power of 2."""
_LARGEST_PERSON_RETRY_COUNT = 8
"""The failed samples before the backoff applies to a frame's largest person, who is usually the main actor."""


def _is_search_due(failure_count: int, is_largest: bool) -> bool:
    """Exponential backoff: search after 0, 1, 2, 4, ... failed samples, and then every `_MAX_SEARCH_INTERVAL`."""
    if is_largest and failure_count < _LARGEST_PERSON_RETRY_COUNT:
        return True
    return failure_count.bit_count() <= 1 or failure_count % _MAX_SEARCH_INTERVAL == 0


def _convert_landmarks(landmarks: Landmarks, failure_count: int) -> BodyEstimate:
    points = np.column_stack([landmarks.positions, np.fmax(landmarks.confidence, _MIN_CONFIDENCE)])
    crop = landmarks.get_next_crop()
    crop_values = np.concatenate([crop.center, crop.up], dtype=np.float64)
    return BodyEstimate(
        points=points[:JOINT_COUNT].astype(np.float32),
        presence=np.float32(landmarks.presence),
        visibility=landmarks.visibility[:JOINT_COUNT].astype(np.float32),
        next_crop=crop_values if landmarks.presence >= MIN_PRESENCE else np.full(4, np.nan),
        failure_count=np.int32(failure_count),
    )


class BlazePose(PoseEstimator):
    """The model expects an upright crop centered on the hips, and also predicts that crop.

    The person box therefore defines the first crop, and each prediction defines the next one.
    """

    layout = load_packaged_layout("blazepose-33")

    def __init__(self, model_path: str | None = None) -> None:
        """If `model_path` is None, `MODEL_FILE` is loaded from the download cache."""
        try:
            from ai_edge_litert.interpreter import Interpreter
        except ImportError as error:
            raise DetectorError(
                f"BlazePose requires the LiteRT runtime, which cannot be imported ({error}). Run `pip install "
                f"ai-edge-litert` or, if it has no wheel for this platform, pass --pose-model {VITPOSE}."
            ) from error
        path = Path(model_path) if model_path else fetch_file(MODEL_FILE)
        try:
            self.model = BlazePoseModel(Interpreter(model_content=path.read_bytes(), num_threads=1))
        except (OSError, ValueError, KeyError, RuntimeError) as error:
            raise DetectorError(
                f"{path} is not a BlazePose landmark model ({error}). "
                f"--pose-model blazepose downloads one. {MODEL_FILE.remedy}"
            ) from error
        self.weights_hash = hash_content(path)

    def get_empty_body(self) -> BodyEstimate:
        return BodyEstimate(
            points=np.zeros((JOINT_COUNT, 3), np.float32),
            presence=np.float32(0),
            visibility=np.zeros(JOINT_COUNT, np.float32),
            next_crop=np.full(4, np.nan),
            failure_count=np.int32(0),
        )

    def estimate_bodies(
        self, frames: Iterable[ScheduledFrame], previous_bodies: dict[int, BodyEstimate]
    ) -> Iterator[tuple[ScheduledFrame, list[BodyEstimate]]]:
        empty_body = self.get_empty_body()
        for scheduled in frames:
            bodies = []
            for row in np.flatnonzero(scheduled.is_sampled).tolist():
                previous = previous_bodies.get(int(scheduled.boxes.track[row]), empty_body)
                box = scheduled.boxes.box[row]
                bodies.append(self._estimate_body(scheduled.frame, box, previous, is_largest=row == 0))
            yield scheduled, bodies

    def _estimate_body(self, frame: Frame, box: NDArray[Any], previous: BodyEstimate, is_largest: bool) -> BodyEstimate:
        """Try the crop that the track's `previous` sample predicted, and then a search, unless that is backed off."""
        assert previous.next_crop is not None
        assert previous.failure_count is not None
        failure_count = int(previous.failure_count)
        landmarks = None
        if np.isfinite(previous.next_crop).all():
            landmarks = self.model.run_network(frame.to_image(), Crop(previous.next_crop[:2], previous.next_crop[2:]))
        if not (landmarks and landmarks.is_body_in_box(box)) and _is_search_due(failure_count, is_largest):
            landmarks = self.model.search_landmarks(frame.to_image(), box)
        if landmarks is None:
            return replace(previous, failure_count=np.int32(failure_count + 1))
        return _convert_landmarks(landmarks, 0 if landmarks.is_body_in_box(box) else failure_count + 1)
