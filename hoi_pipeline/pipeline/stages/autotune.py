"""Selects and audits the speed settings of `detect`, and estimates the cost of a job."""

import contextlib
import dataclasses
import functools
import heapq
import itertools
import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from hoi_pipeline.configs.stages import SPEED_SETTINGS, DetectorSettings
from hoi_pipeline.data.dataset import Clip, Dataset
from hoi_pipeline.data.io.files import hash_values, read_json, write_json_once
from hoi_pipeline.data.io.video import estimate_frame_count, read_frames
from hoi_pipeline.detection.audit import AuditResult, audit_settings, select_excerpt
from hoi_pipeline.detection.detector import Detector
from hoi_pipeline.detection.detectors.hub_sizes import round_to_multiple
from hoi_pipeline.detection.inference import VideoRequest, detect_videos
from hoi_pipeline.detection.pose.estimator import PoseEstimator
from hoi_pipeline.detection.provenance import SpeedSelection
from hoi_pipeline.detection.storage import Detections
from hoi_pipeline.errors import InputError
from hoi_pipeline.pipeline.execution.progress import format_duration, log
from hoi_pipeline.pipeline.stages.detect_state import DetectState, check_videos_exist, resolve_options
from hoi_pipeline.pipeline.stages.detect_worker import build_video_request, get_detector
from hoi_pipeline.pipeline.stages.detector_check import LONG_JOB_FRAME_COUNT
from hoi_pipeline.pipeline.workspace.metadata_cache import FileMetadataCache
from hoi_pipeline.pipeline.workspace.workspace import PathLike, Workspace, open_workspace

BENCHMARKED_SETTINGS: dict[str, dict[str, Any]] = {"facebook/detr-resnet-50": {"precision": "half"}}
"""Settings that met the recall targets with the detector's real weights; see docs/benchmarks.md."""
_AUDIT_CLIP_COUNT = 3
_AUTOTUNE_FRAME_COUNT = 40
_REFERENCE_STRIDE = 5
"""Consecutive frames are nearly equal, so the exact detector, which is most of an audit's cost, runs on fewer."""
_KEYFRAME_FRACTIONS: dict[int | str, float] = {"auto": 0.12, 4: 0.25, 2: 0.5, 1: 1}
"""The audited keyframe intervals, and their typical costs. Each is coprime to `_REFERENCE_STRIDE`, to avoid bias."""
_REDUCED_PRECISION_COST = 0.45
_AUDIT_COMMAND_FRAME_COUNT = 300
_HEADER_SAMPLE_COUNT = 30
_MIN_INPUT_SIZE = 32
_MIN_DEFAULT_SIZE = 320
_MAX_SMALL_VIDEO_RATIO = 0.8
"""Of the detector's size. Above it, as for 720p, the videos' own size saves little time and still changes boxes."""
_MIN_INT8_KEYFRAME_COUNT = 120
"""A shorter job does not repay quantizing and auditing the model."""
_BYTES_PER_FRAME = 9
_BYTES_PER_FILE = 20_000


def _sample_video_clips(clips: Sequence[Clip], count: int) -> list[Clip]:
    """Return at most `count` evenly spaced clips that have a video."""
    video_clips = [clip for clip in clips if clip.video]
    if not video_clips:
        return []
    indices = np.unique((np.arange(count) + 0.5) * len(video_clips) // count).astype(int)
    return [video_clips[index] for index in indices]


def _estimate_total_frame_count(clips: Sequence[Clip]) -> int:
    """Extrapolate from the headers of a sample of the videos."""
    sampled_clips = _sample_video_clips(clips, _HEADER_SAMPLE_COUNT)
    frame_counts = [estimate_frame_count(clip.video) for clip in sampled_clips if clip.video]
    video_count = sum(1 for clip in clips if clip.video)
    return round(video_count * np.mean(frame_counts or [0]))


def _select_excerpts(workspace: Workspace, clip_count: int, frame_count: int, stride: int = 1) -> list[VideoRequest]:
    clips = _sample_video_clips(workspace.catalog.clips, clip_count)
    videos = [build_video_request(workspace.dataset, clip) for clip in clips]
    return [select_excerpt(video, estimate_frame_count(video.path), frame_count, stride) for video in videos]


def _find_largest_short_side(clips: Sequence[Clip]) -> int | None:
    """Return the maximum over a sample of the readable videos and the largest file, or None if there is none."""
    paths = [clip.video for clip in _sample_video_clips(clips, _HEADER_SAMPLE_COUNT) if clip.video]
    existing_paths = [clip.video for clip in clips if clip.video and clip.video.is_file()]
    paths += heapq.nlargest(1, existing_paths, key=lambda path: path.stat().st_size)
    short_sides = []
    for path in dict.fromkeys(paths):
        with contextlib.suppress(InputError):
            short_sides.append(min(next(read_frames(path)).to_image().shape[:2]))
    return max(short_sides, default=None)


def _limit_size_to_videos(workspace: Workspace, settings: DetectorSettings, detector: Detector) -> DetectorSettings:
    """Return `settings` with the videos' own short side as `size`, if that is well below the detector's default."""
    short_side = _find_largest_short_side(workspace.catalog.clips)
    if short_side is None or detector.size is None:
        return settings
    size = round_to_multiple(max(short_side, _MIN_DEFAULT_SIZE), getattr(detector, "size_multiple", 1))
    if size > _MAX_SMALL_VIDEO_RATIO * detector.size:
        return settings
    log.info(
        "The sampled videos are at most %d px on their short side, so the detector runs at --size %d. "
        "--size %d is slower, and finds more small objects.",
        short_side,
        size,
        detector.size,
    )
    return settings.with_values(size=size)


def _list_candidates(
    settings: DetectorSettings,
    device: str,
    unset_keys: list[str],
    videos: Sequence[VideoRequest],
    total_frame_count: int,
) -> list[DetectorSettings]:
    """Return the candidates, fastest first. The last one is `settings`."""
    detector = get_detector(settings, device)
    interval = "auto" if "every" in unset_keys else settings.every
    keyframe_count = total_frame_count * (_KEYFRAME_FRACTIONS["auto"] if interval == "auto" else 1 / interval)
    fast_values: dict[str, Any] = {}
    if hasattr(detector, "device"):
        import torch

        from hoi_pipeline.devices import get_half_dtype

        if get_half_dtype(detector.device) != torch.float32:
            fast_values["precision"] = "half"
        elif detector.supports_int8 and keyframe_count >= _MIN_INT8_KEYFRAME_COUNT:
            fast_values["precision"] = "int8"
    with contextlib.suppress(InputError):
        short_side = max(min(next(read_frames(video.path)).to_image().shape[:2]) for video in videos)
        # Upscaling by more than a factor of 2 rarely improves recall.
        input_size = round_to_multiple(2 * short_side, getattr(detector, "size_multiple", 1))
        if detector.size and _MIN_INPUT_SIZE <= input_size < detector.size:
            fast_values["size"] = input_size
    keys = [key for key, value in fast_values.items() if key in unset_keys and value != getattr(settings, key)]
    choices = {key: [fast_values[key], None] for key in keys}
    if "every" in unset_keys:
        choices["every"] = list(_KEYFRAME_FRACTIONS)

    def estimate_cost(candidate: DetectorSettings) -> float:
        cost = _KEYFRAME_FRACTIONS.get(candidate.every, 1)
        if candidate.precision != settings.precision:
            cost *= _REDUCED_PRECISION_COST
        if candidate.size and detector.size:
            cost *= (candidate.size / detector.size) ** 2
        return cost

    combinations = [dict(zip(choices, values, strict=True)) for values in itertools.product(*choices.values())]
    return sorted((settings.with_values(**values) for values in combinations), key=estimate_cost)


def _format_percentage(value: float | None) -> str:
    return "not measured" if value is None else f"{value:.1f}%"


def _format_audit_result(result: AuditResult) -> str:
    settings = ", ".join(f"{key} {value}" for key, value in result.settings.items() if value)
    if result.error:
        return f"{settings}: {result.error.rstrip('.')}; does not pass"
    hand_recall = f"{_format_percentage(result.recall_near_hands)} near hands"
    if result.own_near_hands is not None:
        hand_recall += f", where the detector's frame-to-frame agreement is {_format_percentage(result.own_near_hands)}"
    outcome = "passes" if result.passed else "does not pass"
    recall = f"recall {_format_percentage(result.recall)} of {result.boxes} boxes ({hand_recall})"
    if result.settings["every"] != 1:
        recall += f", and {_format_percentage(result.persistent_recall)} of those that persist for two frames"
    return f"{settings}: {result.speed_up:.1f} times as fast, {recall}; {outcome}"


def _audit_candidates(
    workspace: Workspace, settings: DetectorSettings, device: str, unset_keys: list[str]
) -> tuple[DetectorSettings, list[AuditResult]]:
    """Return the fastest candidate that passes, or else `settings`, and the results of the audited candidates."""
    tunes_keyframes = "every" in unset_keys
    stride = 1 if tunes_keyframes or settings.every == "auto" else settings.every
    frame_count = _AUTOTUNE_FRAME_COUNT if tunes_keyframes else _AUTOTUNE_FRAME_COUNT // 8
    videos = _select_excerpts(workspace, _AUDIT_CLIP_COUNT, frame_count, stride)
    total_frame_count = _estimate_total_frame_count(workspace.catalog.clips)
    candidates = _list_candidates(settings, device, unset_keys, videos, total_frame_count) if videos else [settings]
    # An audit costs about two exact passes over its frames, which is more than a short job would save.
    min_job_frame_count = 3 * len(videos) * frame_count * stride
    if len(candidates) == 1 or total_frame_count <= min_job_frame_count:
        return settings, []
    log.info("Auditing fast settings for %s on %d clips. --exact skips this.", settings.detector, len(videos))
    if not tunes_keyframes:
        candidates = [candidate.with_values(every=1) for candidate in candidates]
    load_detector = functools.partial(get_detector, device=device)
    results = []
    # Few boxes are near hands, so their recall needs every frame.
    has_hands = any(video.hands is not None for video in videos)
    reference_stride = _REFERENCE_STRIDE if tunes_keyframes and not has_hands else 1
    for result in audit_settings(candidates[:-1], candidates[-1], load_detector, videos, reference_stride):
        log.info("%s.", _format_audit_result(result))
        results.append(result)
        if result.passed:
            return settings.model_copy(update={key: result.settings[key] for key in unset_keys}), results
    return settings, results


def tune_speed_settings(workspace: Workspace, state: DetectState, device: str, unset_keys: list[str]) -> DetectState:
    """Return `state` with values for `unset_keys`. Every shard uses the selection of the first one to finish."""
    settings = state.settings
    if "size" in unset_keys and (detector := get_detector(settings, device)).keeps_aspect_ratio:
        settings = _limit_size_to_videos(workspace, settings, detector)
        unset_keys = [key for key in unset_keys if key != "size"]
    benchmarked_values = BENCHMARKED_SETTINGS.get(settings.detector, {})
    settings = settings.with_values(**{key: benchmarked_values.get(key) for key in unset_keys})
    state = dataclasses.replace(state, settings=settings)
    record_path = workspace.directory / "settings" / f"audit-{hash_values(state.method, unset_keys)[:16]}.json"
    if not record_path.exists():
        settings, results = _audit_candidates(workspace, state.settings, device, unset_keys)
        speed_values = settings.model_dump(include=set(SPEED_SETTINGS))
        write_json_once(record_path, {"settings": speed_values, "findings": list(map(dataclasses.asdict, results))})
    record = read_json(record_path)
    selection = SpeedSelection("audit" if record["findings"] else "default", tuple(record["findings"]))
    settings = state.settings.with_values(**record["settings"])
    return dataclasses.replace(state, settings=settings, speed_selection=selection)


def audit(
    dataset: PathLike | None = None,
    *,
    root: PathLike | None = None,
    work: PathLike | None = None,
    detections: str | None = None,
    device: str = "auto",
    limit: int | None = None,
    **settings: Any,
) -> dict[str, Any]:
    """Measure the speed-up and recall of fast settings on `limit` clips, against every frame at full size in fp32.

    `settings` are those of `detect`. If they are all exact, `auto` in half precision is audited. Nothing is stored.
    """
    workspace = open_workspace(dataset, root=root, work=work).select_detections(detections)
    check_videos_exist(workspace)
    state, _ = resolve_options(workspace, DetectState.load(workspace), FileMetadataCache(None), device, **settings)
    fast_settings = state.settings
    exact_settings = fast_settings.with_defaults(SPEED_SETTINGS)
    if fast_settings == exact_settings or not (workspace.directory / workspace.detections_stage_name).exists():
        fast_settings = fast_settings.with_values(
            every=settings.get("every") or "auto", precision=settings.get("precision") or "half"
        )
    videos = _select_excerpts(workspace, limit or _AUDIT_CLIP_COUNT, _AUDIT_COMMAND_FRAME_COUNT)
    log.info("Running every frame of %d clips, up to %d frames each.", len(videos), _AUDIT_COMMAND_FRAME_COUNT)
    load_detector = functools.partial(get_detector, device=device)
    result = next(audit_settings([fast_settings], exact_settings, load_detector, videos))
    return {"clips": len(videos), **dataclasses.asdict(result), "summary": _format_audit_result(result)}


def log_cost_estimate(
    dataset: Dataset,
    clips: Sequence[Clip],
    settings: DetectorSettings,
    detector: Detector,
    estimator: PoseEstimator | None,
) -> None:
    """Log the expected duration and disk usage of a long job, extrapolated from the first frames of one clip."""
    total_frame_count = _estimate_total_frame_count(clips)
    if total_frame_count < LONG_JOB_FRAME_COUNT:
        return
    (clip,) = _sample_video_clips(clips, 1)
    sample_frame_count = _AUTOTUNE_FRAME_COUNT if settings.every == "auto" else 3 * settings.every
    start_time = time.perf_counter()
    video = dataclasses.replace(build_video_request(dataset, clip), frame_range=range(sample_frame_count))
    (detections,) = detect_videos(detector, [video], settings.every, estimator)
    sample_seconds = time.perf_counter() - start_time
    if not isinstance(detections, Detections):
        return
    scale = total_frame_count / len(detections.is_keyframe)
    sample_bytes = sum(column.nbytes for column in detections.boxes.get_columns().values())
    if detections.poses:
        sample_bytes += sum(column.nbytes for column in detections.poses.get_columns().values())
    total_bytes = sample_bytes * scale + _BYTES_PER_FRAME * total_frame_count + _BYTES_PER_FILE * len(clips)
    log.info(
        "About %s frames to process. Estimate: %s for one worker, and %s MB of disk.",
        f"{total_frame_count:,}",
        format_duration(sample_seconds * scale),
        f"{total_bytes / 1e6:,.0f}",
    )
