"""The `detect` stage."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import Any

from hoi_pipeline.configs.stages import MODEL_SETTINGS, SPEED_SETTINGS, DetectorSettings
from hoi_pipeline.data.dataset import Clip
from hoi_pipeline.data.io.files import hash_values
from hoi_pipeline.detection.detectors import get_detector_factory
from hoi_pipeline.detection.provenance import strip_model_directories
from hoi_pipeline.detection.storage import HEADER_ATTRIBUTES, DetectionsHeader
from hoi_pipeline.errors import InputError, format_truncated_list
from hoi_pipeline.pipeline.execution.progress import log
from hoi_pipeline.pipeline.execution.sharding import estimate_video_lengths, select_shard_clips
from hoi_pipeline.pipeline.execution.stage import Job, JobResult, Stage, StageResult
from hoi_pipeline.pipeline.execution.throughput import describe_devices
from hoi_pipeline.pipeline.execution.workers import map_in_workers
from hoi_pipeline.pipeline.stages import detect_worker, detector_check
from hoi_pipeline.pipeline.stages.corrections import Corrections
from hoi_pipeline.pipeline.stages.detect_state import (
    DetectState,
    check_videos_exist,
    describe_box_method,
    resolve_options,
)
from hoi_pipeline.pipeline.stages.detect_worker import DetectionInputs, DetectionWorkerConfig
from hoi_pipeline.pipeline.stages.video_hashes import VideoHasher
from hoi_pipeline.pipeline.workspace.names import format_stage_name
from hoi_pipeline.pipeline.workspace.workspace import PathLike, Workspace, open_workspace

REVISION = 1
"""Incremented when a bug fix invalidates the stored boxes. Poses have `pose.POSE_REVISION`."""
_LEGACY_REVISION = 1
"""The revision of files that store no `box_fingerprint`."""
_JOB_CHUNK_SIZE = 16


def _get_box_fingerprint(header: DetectionsHeader) -> str:
    if header.box_fingerprint:
        return header.box_fingerprint
    box_method = describe_box_method(header.settings, header.weights_hash)
    return hash_values(_LEGACY_REVISION, hash_values(box_method), header.video_hash)


def _describe_changes(stored: DetectorSettings, requested: DetectorSettings) -> list[str]:
    changes = [
        f"{key} {getattr(stored, key)} to {value}"
        for key, value in requested.model_dump(exclude={"prompts"}).items()
        if value != getattr(stored, key)
    ]
    if stored.prompts and requested.prompts:
        changes += [f"prompt {prompt!r} added" for prompt in requested.prompts if prompt not in stored.prompts]
        changes += [f"prompt {prompt!r} removed" for prompt in stored.prompts if prompt not in requested.prompts]
    return changes


class DetectStage(Stage):
    """Writes the boxes, and any estimated poses, of each clip. `state` is the stored one until options are applied."""

    OPTIONS = (*MODEL_SETTINGS, *SPEED_SETTINGS, "exact", "prior")
    header_keys = HEADER_ATTRIBUTES

    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace, workspace.detections_stage_name)
        self.state = DetectState.load(workspace)
        self.partial_directory = workspace.directory / format_stage_name("unfinished", workspace.detections_name)
        self.transient_directories.append(self.partial_directory)
        self.device = "auto"
        self.overwrite = False
        self.video_hasher = VideoHasher(self)
        self.corrections = Corrections(workspace, self.inputs)

    @property
    def settings(self) -> DetectorSettings:
        return self.state.settings

    @property
    def vocabulary(self) -> tuple[str, ...]:
        return self.state.vocabulary

    @property
    def pose_hash(self) -> str | None:
        return self.state.pose_hash

    @property
    def is_disabled(self) -> bool:
        """Whether `--detector none` is in effect, so that no stage reads detections."""
        return self.state.skips_detector

    @property
    def estimates_poses(self) -> bool:
        """Whether the poses come from the detections: the dataset has none, and neither model is `none`."""
        return self.workspace.catalog.needs_poses and not (self.is_disabled or self.state.skips_poses)

    @property
    def method(self) -> dict[str, Any]:
        return self.state.method

    def get_provenance(self) -> dict[str, Any]:
        """Return `state.provenance` as the JSON that caches and runs store."""
        return self.state.provenance.to_json()

    def get_sampled_hash(self, clip: Clip) -> str | None:
        return self.video_hasher.get_sampled_hash(clip)

    def compute_fingerprint(self, clip: Clip) -> tuple[str, DetectionInputs]:
        """Return the fingerprint of the whole file, which covers boxes and poses."""
        header = DetectionsHeader.from_attributes(self.read_header(clip.id))
        legacy_hash = self._tag_video_hash(self.video_hasher.get_legacy_hash(clip, header), clip)
        video_hash = self._select_video_hash(clip, header, legacy_hash)
        fingerprint = self._compute_file_fingerprint(video_hash)
        box_fingerprint = self._compute_box_fingerprint(video_hash)
        has_current_boxes = False
        if header:
            accepted_fingerprints = [box_fingerprint]
            if legacy_hash and header.fingerprint != self._compute_file_fingerprint(legacy_hash):
                accepted_fingerprints.append(self._compute_box_fingerprint(legacy_hash))
            has_current_boxes = (
                header.fingerprint == fingerprint or _get_box_fingerprint(header) in accepted_fingerprints
            )
        inputs = DetectionInputs(
            video_hash=video_hash,
            video_sampled_hash=self.get_sampled_hash(clip),
            box_fingerprint=box_fingerprint,
            has_current_boxes=has_current_boxes,
        )
        return fingerprint, inputs

    def get_current_fingerprint(self, clip: Clip) -> str | None:
        """Reads the header once and builds no job inputs, because `train` and `status` call this for every clip."""
        header = DetectionsHeader.from_attributes(self.read_header(clip.id))
        if header is None:
            return None
        legacy_hash = self._tag_video_hash(self.video_hasher.get_legacy_hash(clip, header), clip)
        fingerprint = self._compute_file_fingerprint(self._select_video_hash(clip, header, legacy_hash))
        return fingerprint if fingerprint == header.fingerprint else None

    def _select_video_hash(self, clip: Clip, header: DetectionsHeader | None, legacy_hash: str | None) -> str | None:
        """Return `legacy_hash` while a file of release 0.2.0 is current. Any new file stores the full hash."""
        is_legacy_current = header and legacy_hash and header.fingerprint == self._compute_file_fingerprint(legacy_hash)
        if is_legacy_current and not (self.overwrite and self.video_hasher.is_video_newer(clip)):
            return legacy_hash
        return self._tag_video_hash(self.video_hasher.get_full_hash(clip, header), clip)

    def _compute_file_fingerprint(self, video_hash: str | None) -> str:
        return hash_values(REVISION, self.state.method_hash, video_hash)

    def _compute_box_fingerprint(self, video_hash: str | None) -> str:
        return hash_values(REVISION, self.state.box_method_hash, video_hash)

    def _tag_video_hash(self, video_hash: str | None, clip: Clip) -> str | None:
        video_hash = self.corrections.tag_geometry(video_hash, clip.video)
        return self.corrections.tag_padding(video_hash, self.settings, self.state.weights_hash)

    def _has_current_boxes(self, clip: Clip) -> bool:
        _, inputs = self.compute_fingerprint(clip)
        return inputs.has_current_boxes

    def save_index(self) -> None:
        super().save_index()
        self.video_hasher.save_index()

    def apply_options(self, device: str, **options: Any) -> list[str]:
        """Update `state` with `resolve_options`, and return the speed settings that are still unset."""
        self.device = device
        self.state, unset_keys = resolve_options(self.workspace, self.state, self.inputs, device, **options)
        return unset_keys

    def configure(
        self, device: str = "auto", *, overwrite: bool = False, limit: int | None = None, **options: Any
    ) -> None:
        """Apply `options`, autotune the unset speed settings, and store the state."""
        self.overwrite = overwrite
        previous_state = self.state
        unset_keys = self.apply_options(device, **options)
        if self.is_disabled:
            self.state.save(self.workspace)
            return
        if unset_keys:
            from hoi_pipeline.pipeline.stages.autotune import tune_speed_settings  # imports OpenCV

            if not overwrite and previous_state.weights_hash:
                self._reject_conflicting_outputs()  # Fail before the audit, which is slow.
            self.state = tune_speed_settings(self.workspace, self.state, device, unset_keys)
        # A new estimator revision is not a change of settings, and needs no --overwrite.
        previous_method = dataclasses.replace(previous_state, pose_revision=self.state.pose_revision).method
        if not overwrite and self.state.method != previous_method:
            self._reject_conflicting_outputs()
        detector_check.check_before_job(self, self.state, device, limit)
        self.corrections.record_detector(self.settings, self.state.weights_hash, device)
        self.state.save(self.workspace)

    def _reject_conflicting_outputs(self) -> None:
        for clip in self.workspace.catalog.clips:
            header = DetectionsHeader.from_attributes(self.read_header(clip.id))
            if header is None or header.fingerprint == self._compute_file_fingerprint(header.video_hash):
                continue
            changes = _describe_changes(header.settings, strip_model_directories(self.settings))
            has_same_boxes = _get_box_fingerprint(header) == self._compute_box_fingerprint(header.video_hash)
            replaced_content = "their poses and keep their boxes" if has_same_boxes else "them"
            raise InputError(
                f"{self.directory} holds detections made with other settings "
                f"({format_truncated_list(changes) or 'other weights'}). "
                f"Pass --overwrite to replace {replaced_content}, or another --detections NAME to keep both."
            )

    def run(self, clips: Sequence[Clip], workers: int | None = None) -> StageResult:
        self._warn_about_unverified_videos(self.video_hasher.record_baselines(clips))
        result = super().run(clips, workers)
        if result.counts.get("examined"):
            detector_check.check_after_job(self, self.state, clips)
        return result

    def _warn_about_unverified_videos(self, clips: Sequence[Clip]) -> None:
        clip_ids = [clip.id for clip in clips if self._has_current_boxes(clip)]
        if clip_ids:
            log.warning(
                "%d videos are newer than their detections from release 0.2.0, and match in size and sampled content: "
                "%s. If they were edited and not just copied, %s.",
                len(clip_ids),
                format_truncated_list(clip_ids),
                f"delete their files in {self.directory}" if self.overwrite else "pass --overwrite",
            )

    def _check_weights(self, model_name: str, actual_hash: str, expected_hash: str | None) -> None:
        if actual_hash != expected_hash:
            raise InputError(
                f"The weights of {model_name} are not those that made {self.directory}. "
                "Restore them, or pass --work for another workspace."
            )

    def prepare_run(self, clips: list[Clip]) -> None:
        estimator = None
        if pose_model := self.settings.pose_model:
            estimator = detect_worker.get_cached_estimator(pose_model, self.device)
            self._check_weights(pose_model, estimator.weights_hash, self.state.pose_hash)
        detector_clips = [clip for clip in clips if not self._has_current_boxes(clip)]
        if estimator and (pose_clip_count := len(clips) - len(detector_clips)):
            log.info("Estimating the poses of %d clips from their stored boxes.", pose_clip_count)
        if detector_clips:
            from hoi_pipeline.pipeline.stages.autotune import log_cost_estimate  # imports OpenCV

            detector = detect_worker.get_detector(self.settings, self.device)
            self._check_weights(self.settings.detector, detector.weights_hash, self.state.weights_hash)
            log_cost_estimate(self.workspace.dataset, detector_clips, self.settings, detector, estimator)

    def _list_worker_devices(self, *, needs_detector: bool) -> tuple[list[str], str]:
        """Return one device per worker, and their description for the log."""
        if needs_detector and not hasattr(detect_worker.get_detector(self.settings, self.device), "device"):
            return [self.device], "cpu"
        from hoi_pipeline.devices import list_worker_devices

        devices = list_worker_devices(self.device)
        return devices, describe_devices(devices)

    def process_jobs(self, jobs: list[Job], workers: int | None) -> Iterator[JobResult]:
        needs_detector = not all(job.inputs.has_current_boxes for job in jobs)
        devices, device_description = self._list_worker_devices(needs_detector=needs_detector)
        worker_count = min(workers or len(devices), len(jobs))
        config = DetectionWorkerConfig(
            dataset=self.workspace.dataset,
            settings=self.settings,
            weights_hash=self.state.weights_hash,
            pose_fingerprint=self.state.pose_fingerprint,
            detector_factory=get_detector_factory(self.settings) if needs_detector else None,
            devices=devices,
            worker_count=worker_count,
            report_frames=self.start_frame_reporting(device_description, worker_count),
            partial_directory=self.partial_directory,
        )
        detect_clips = functools.partial(detect_worker.detect_clips, config)
        return map_in_workers(detect_clips, jobs, worker_count, _JOB_CHUNK_SIZE)


def detect(
    dataset: PathLike | None = None,
    *,
    root: PathLike | None = None,
    work: PathLike | None = None,
    detections: str | None = None,
    detector: PathLike | None = None,
    weights: PathLike | None = None,
    pose_model: PathLike | None = None,
    prior: PathLike | None = None,
    every: int | str | None = None,
    size: int | None = None,
    precision: str | None = None,
    exact: bool = False,
    overwrite: bool = False,
    device: str = "auto",
    jobs: int | None = None,
    shard: str | None = None,
    limit: int | None = None,
) -> StageResult:
    """Detect the objects in each clip's video, and estimate its poses if the dataset has none.

    Omitted settings keep the workspace's values. For a new detector, they are the fastest that meet the recall
    targets or, with `exact`, every frame at full size in fp32. Another `pose_model` reuses the stored boxes.
    `pose_model="none"` estimates no poses, and `detector="none"` disables the whole stage.
    `detections` names an additional set of detections. The object names of `prior` are a zero-shot detector's prompts.
    """
    return run_detect_stage(
        open_workspace(dataset, root=root, work=work),
        detections=detections,
        detector=detector,
        weights=weights,
        pose_model=pose_model,
        prior=prior,
        every=every,
        size=size,
        precision=precision,
        exact=exact,
        overwrite=overwrite,
        device=device,
        jobs=jobs,
        shard=shard,
        limit=limit,
    )


def run_detect_stage(
    workspace: Workspace,
    *,
    detections: str | None = None,
    detector: PathLike | None = None,
    weights: PathLike | None = None,
    pose_model: PathLike | None = None,
    prior: PathLike | None = None,
    every: int | str | None = None,
    size: int | None = None,
    precision: str | None = None,
    exact: bool = False,
    overwrite: bool = False,
    device: str = "auto",
    jobs: int | None = None,
    shard: str | None = None,
    limit: int | None = None,
) -> StageResult:
    """Run `detect` in an open `workspace`."""
    workspace = workspace.select_detections(detections)
    check_videos_exist(workspace)
    stage = DetectStage(workspace)
    clips = select_shard_clips(
        workspace.catalog.clips, shard, limit, functools.partial(estimate_video_lengths, workspace)
    )
    models = {"detector": detector, "weights": weights, "pose_model": pose_model, "prior": prior}
    stage.configure(
        device, overwrite=overwrite, limit=limit, exact=exact, every=every, size=size, precision=precision, **models
    )
    if stage.is_disabled:
        log.info("The detector is none, so no objects are detected and no poses are estimated.")
        return StageResult(skipped=len(clips))
    return stage.run(clips, jobs)
