"""Runs the detector and the pose model of a trained run on a new video."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Self

from hoi_pipeline.configs.stages import DetectorSettings
from hoi_pipeline.data.dataset import Clip, Dataset
from hoi_pipeline.data.io.video import estimate_frame_count
from hoi_pipeline.detection.detector import Detector, DetectorError
from hoi_pipeline.detection.detectors import is_hub_detector
from hoi_pipeline.detection.pose.estimator import PoseEstimator
from hoi_pipeline.detection.pretrained import hash_model_files
from hoi_pipeline.detection.provenance import DetectionProvenance
from hoi_pipeline.detection.storage import Detections
from hoi_pipeline.devices import select_device
from hoi_pipeline.errors import InputError
from hoi_pipeline.pipeline.inference.stored_outputs import StoredOutputs
from hoi_pipeline.pipeline.stages import detect_worker
from hoi_pipeline.pipeline.workspace.runs import load_run_stage_state
from hoi_pipeline.training.runs.storage import Run

_MAX_SHORT_JOB_FRAME_COUNT = 64


def _format_option(setting_name: str) -> str:
    return "--" + setting_name.replace("_", "-")


@dataclasses.dataclass(frozen=True)
class RunDetector:
    """Loads the models on first use.

    Attributes:
        overrides: the `detector`, `weights` and `pose_model` that the user passed, by setting name.
        is_short_job: so few frames follow that loading the detector takes longer than running it.
    """

    run: Run
    device: str
    overrides: Mapping[str, str]
    stored_outputs: StoredOutputs
    is_short_job: bool = False

    def configure_for_clips(self, clips: Sequence[Clip]) -> Self:
        """Return the detector for a job that consists of `clips`."""
        video = clips[0].video if len(clips) == 1 else None
        is_short_job = video is not None and 0 < estimate_frame_count(video) <= _MAX_SHORT_JOB_FRAME_COUNT
        return dataclasses.replace(self, is_short_job=is_short_job)

    @property
    def provenance(self) -> DetectionProvenance | None:
        stored_provenance = self.run.metadata.detector
        return DetectionProvenance.from_json(stored_provenance) if stored_provenance else None

    @property
    def has_pose_model(self) -> bool:
        provenance = self.provenance
        return "pose_model" in self.overrides or bool(provenance and provenance.settings.pose_model)

    def _resolve_settings(self) -> DetectorSettings:
        """A run stores local files by name only. Their paths come from its workspace's settings, or the user."""
        provenance = self.provenance
        if provenance is None:
            return DetectorSettings.parse(self.overrides)
        values = provenance.settings.model_dump()
        workspace_settings = load_run_stage_state(self.run, "detections").get("settings", {})
        for key in provenance.local_keys:
            path = workspace_settings.get(key)
            # An mmdet config is Python code, so only the user may select one.
            is_usable = path and Path(path).exists() and not path.lower().endswith(".py")
            if key not in self.overrides and not is_usable:
                raise DetectorError(f"This run was made with {values[key]}. Pass it with {_format_option(key)}.")
            values[key] = path
        if str(values["detector"]).lower().endswith(".py") and "detector" not in self.overrides:
            raise DetectorError(f"This run was made with {values['detector']}. Pass it with --detector.")
        return DetectorSettings.parse({**values, **self.overrides})

    def _check_weights(
        self, settings: DetectorSettings, setting_name: str, actual_hash: str | None, expected_hash: str | None
    ) -> None:
        is_overridden = setting_name in self.overrides or "weights" in self.overrides
        if expected_hash not in (None, actual_hash) and not is_overridden:
            raise DetectorError(
                f"{getattr(settings, setting_name)} no longer has the weights that this run was made with. "
                f"Restore them, or pass {_format_option(setting_name)} to use other weights."
            )

    def detect_clip(self, dataset: Dataset, clip: Clip) -> Detections:
        """Detect the objects in the clip's video, and estimate its poses if it has no pose file."""
        return self.match_training_poses(self.stored_outputs.find_detections(clip) or self._run_models(dataset, clip))

    def match_training_poses(self, detections: Detections) -> Detections:
        """Disable the pose filter for `detections` if the run was trained on unfiltered poses."""
        provenance = self.provenance
        if detections.poses and provenance and provenance.has_unfiltered_poses:
            # `build_filtered_skeleton` leaves poses without `presence` unchanged.
            return dataclasses.replace(detections, poses=dataclasses.replace(detections.poses, presence=None))
        return detections

    def load_models(self, *, estimates_poses: bool) -> tuple[Detector, PoseEstimator | None, DetectorSettings]:
        """Load the detector and, if `estimates_poses` and the run has one, the pose model."""
        settings = self._resolve_settings()
        if self.is_short_job and settings.precision == "half" and self._has_converted_detector(settings):
            settings = settings.with_values(precision="fp32")
        provenance = self.provenance
        detector = detect_worker.get_detector(settings, self.device)
        self._check_weights(
            settings, "detector", detector.weights_hash, provenance.weights_hash if provenance else None
        )
        estimator = None
        if settings.pose_model and estimates_poses:
            estimator = detect_worker.get_cached_estimator(settings.pose_model, self.device)
            expected_hash = provenance.pose_hash if provenance else None
            self._check_weights(settings, "pose_model", estimator.weights_hash, expected_hash)
        return detector, estimator, settings

    def _has_converted_detector(self, settings: DetectorSettings) -> bool:
        """Whether fp32 would avoid importing transformers, which bf16 needs."""
        from hoi_pipeline.detection.detectors.detr.detector import get_backbone_entry

        if not is_hub_detector(settings.detector) or select_device(self.device).type != "cpu":
            return False
        files_hash = hash_model_files(settings.detector)
        return files_hash is not None and get_backbone_entry(files_hash, "fp32").directory.exists()

    def _run_models(self, dataset: Dataset, clip: Clip) -> Detections:
        from hoi_pipeline.detection.inference import detect_videos

        detector, estimator, settings = self.load_models(estimates_poses=not clip.poses)
        request = detect_worker.build_video_request(dataset, clip, with_hands=settings.every != 1)
        (result,) = detect_videos(detector, [request], settings.every, estimator)
        if isinstance(result, InputError):
            raise result
        return result
