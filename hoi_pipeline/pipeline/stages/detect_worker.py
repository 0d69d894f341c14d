"""The part of the `detect` stage that runs in a worker process."""

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from hoi_pipeline.configs.stages import DetectorSettings
from hoi_pipeline.data.dataset import Clip, Dataset
from hoi_pipeline.data.io import hdf5
from hoi_pipeline.data.io.files import WriteError
from hoi_pipeline.detection.detector import Detector, DetectorError
from hoi_pipeline.detection.detectors import get_detector_factory
from hoi_pipeline.detection.pose import load_estimator
from hoi_pipeline.detection.pose.estimator import PoseEstimator
from hoi_pipeline.detection.provenance import strip_model_directories
from hoi_pipeline.detection.storage import Detections, read_detections, write_detections
from hoi_pipeline.errors import InputError
from hoi_pipeline.pipeline.execution.stage import FailureCode, Job, JobResult
from hoi_pipeline.pipeline.execution.throughput import FrameReporter, choose_decoding_thread_count
from hoi_pipeline.pipeline.stages.pose import reestimate_poses

if TYPE_CHECKING:
    from hoi_pipeline.detection.inference import VideoRequest

type DetectorFactory = Callable[[DetectorSettings, str], Detector]
get_cached_estimator = functools.lru_cache(maxsize=1)(load_estimator)


@functools.lru_cache(maxsize=1)
def get_cached_detector(factory: DetectorFactory, settings: DetectorSettings, device: str) -> Detector:
    return factory(settings, device)


def get_detector(settings: DetectorSettings, device: str, factory: DetectorFactory | None = None) -> Detector:
    """Return the detector, which is reloaded only when a setting that it reads has changed."""
    model_settings = settings.with_defaults(["every", "pose_model"])
    return get_cached_detector(factory or get_detector_factory(settings), model_settings, device)


@dataclass(frozen=True, slots=True, kw_only=True)
class DetectionInputs:
    """The `Job.inputs` of the `detect` stage.

    Attributes:
        video_hash: of the whole video, or the sampled hash while detections of release 0.2.0 are current.
        has_current_boxes: the stored file's boxes are current, so at most its poses must be estimated again.
    """

    video_hash: str | None
    video_sampled_hash: str | None
    box_fingerprint: str
    has_current_boxes: bool


@dataclass(frozen=True, slots=True, kw_only=True)
class DetectionWorkerConfig:
    """The arguments that all workers share.

    Attributes:
        detector_factory: None if no job needs the detector.
        partial_directory: holds the partial detections of long videos.
        report_frames: None in a worker process.
    """

    dataset: Dataset
    settings: DetectorSettings
    weights_hash: str | None
    pose_fingerprint: str | None
    detector_factory: DetectorFactory | None
    devices: list[str]
    partial_directory: Path
    worker_count: int = 1
    report_frames: FrameReporter | None = None


def build_video_request(dataset: Dataset, clip: Clip, *, with_hands: bool = True) -> "VideoRequest":
    """Omit the hand positions if the pose file is unreadable; `build-cache` reports that file."""
    from hoi_pipeline.detection.inference import VideoRequest

    assert clip.video
    with contextlib.suppress(InputError):
        if with_hands and clip.poses and not clip.pose_fps:
            return VideoRequest(clip.video, clip.fps, dataset.read_skeleton(clip).get_hand_positions())
    return VideoRequest(clip.video, clip.fps)


def _write_output(config: DetectionWorkerConfig, job: Job, path: Path, detections: Detections) -> None:
    inputs: DetectionInputs = job.inputs
    write_detections(
        path,
        detections,
        settings=strip_model_directories(config.settings).model_dump(),
        clip=job.clip.id,
        fingerprint=job.fingerprint,
        box_fingerprint=inputs.box_fingerprint,
        pose_fingerprint=config.pose_fingerprint,
        video_hash=inputs.video_hash,
        video_sampled_hash=inputs.video_sampled_hash,
        weights_hash=config.weights_hash,
    )


def _read_partial_detections(path: Path, fingerprint: str) -> Detections | None:
    with contextlib.suppress(hdf5.CorruptFileError):
        if path.exists() and hdf5.read_attributes(path, ["fingerprint"])["fingerprint"] == fingerprint:
            return read_detections(path)
    return None


def _build_resumable_request(config: DetectionWorkerConfig, job: Job) -> "VideoRequest":
    partial_path = config.partial_directory / job.output_path.name
    return replace(
        build_video_request(config.dataset, job.clip, with_hands=config.settings.every != 1),
        partial_detections=_read_partial_detections(partial_path, job.fingerprint),
        save_partial=functools.partial(_write_output, config, job, partial_path),
        report_progress=functools.partial(config.report_frames, job.clip) if config.report_frames else None,
    )


def _build_missing_video_result(clip: Clip) -> JobResult:
    return JobResult(f"{clip.id} has no video. Add it or remove the clip.", error_code=FailureCode.MISSING_VIDEO)


def _run_detector_jobs(
    config: DetectionWorkerConfig, jobs: list[Job], device: str, estimator: PoseEstimator | None
) -> Iterator[JobResult]:
    """Detect boxes and estimate poses in one pass over each video."""
    from hoi_pipeline.detection.inference import detect_videos

    detector = get_detector(config.settings, device, config.detector_factory)
    restored_frame_counts: dict[str, int] = {}

    def build_request(job: Job) -> "VideoRequest":
        request = _build_resumable_request(config, job)
        if request.partial_detections:
            restored_frame_counts[job.clip.id] = len(request.partial_detections.is_keyframe)
        return request

    videos = (build_request(job) for job in jobs if job.clip.video)
    thread_count = choose_decoding_thread_count(detector, config.worker_count)
    with contextlib.closing(detect_videos(detector, videos, config.settings.every, estimator, thread_count)) as outputs:
        for job in jobs:
            if not job.clip.video:
                yield _build_missing_video_result(job.clip)
                continue
            output = next(outputs)
            if isinstance(output, InputError):
                yield JobResult(str(output))
                continue
            _write_output(config, job, job.output_path, output)
            counts = {"frames": len(output.is_keyframe), "examined": int(output.is_keyframe.sum())}
            yield JobResult(counts=counts, frame_count=counts["frames"] - restored_frame_counts.get(job.clip.id, 0))


def _run_pose_job(config: DetectionWorkerConfig, job: Job, estimator: PoseEstimator | None) -> JobResult:
    """Replace the poses in the job's existing output, or remove them if `estimator` is None."""
    if estimator and not job.clip.video:
        return _build_missing_video_result(job.clip)
    try:
        detections = replace(read_detections(job.output_path), poses=None)
        if estimator:
            detections = reestimate_poses(estimator, _build_resumable_request(config, job), detections)
    except (DetectorError, WriteError):
        raise
    except hdf5.CorruptFileError as error:
        return JobResult(str(error), error_code=FailureCode.CORRUPT_FILE)
    except InputError as error:
        return JobResult(str(error))
    _write_output(config, job, job.output_path, detections)
    frame_count = len(detections.is_keyframe)
    return JobResult(counts={"frames": frame_count, "examined": 0}, frame_count=frame_count)


def detect_clips(config: DetectionWorkerConfig, jobs: list[Job], worker_index: int) -> Iterator[JobResult]:
    device = config.devices[worker_index % len(config.devices)]
    pose_model = config.settings.pose_model
    estimator = get_cached_estimator(pose_model, device) if pose_model else None
    for has_current_boxes, job_group in itertools.groupby(jobs, lambda job: job.inputs.has_current_boxes):
        if has_current_boxes:
            yield from (_run_pose_job(config, job, estimator) for job in job_group)
        else:
            yield from _run_detector_jobs(config, list(job_group), device, estimator)
