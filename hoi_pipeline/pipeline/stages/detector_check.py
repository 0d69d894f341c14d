"""Checks that a detector's output is plausible: before a long job, and after a short one."""

import contextlib
import itertools
import math
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from hoi_pipeline.data.dataset import Clip, Dataset
from hoi_pipeline.data.io.files import hash_values, write_json_once
from hoi_pipeline.data.io.video import estimate_frame_count, read_frames
from hoi_pipeline.data.structures.boxes import Boxes, is_person
from hoi_pipeline.detection.detector import Detector, DetectorError
from hoi_pipeline.detection.storage import DetectionsHeader, read_detections
from hoi_pipeline.errors import InputError, format_truncated_list
from hoi_pipeline.pipeline.execution.progress import log
from hoi_pipeline.pipeline.execution.stage import Stage
from hoi_pipeline.pipeline.stages import detect_worker
from hoi_pipeline.pipeline.stages.detect_state import DetectState, describe_box_method

SKIP_VARIABLE = "HOI_SKIP_DETECTOR_CHECK"
LONG_JOB_FRAME_COUNT = 2000
_SAMPLE_FRAME_COUNT = 8
_MAX_CANDIDATE_FRAME_COUNT = 300
"""Samples come from a clip's first frames with a person, which bounds the decoding time."""
_MIN_SCORE = 0.3
_MIN_PERSON_FRAME_COUNT = 4
_MIN_PERSON_RECALL = 0.25
_REMEDY = (
    "Check that --weights belongs to the detector and that the videos match the skeletons, "
    "try --exact or --precision fp32, or choose another --detector."
)


@dataclass(frozen=True, slots=True)
class FrameSample:
    """The detector's `boxes` for one frame. `has_person` is True if the skeleton shows a person in it."""

    clip_id: str
    has_person: bool
    boxes: Boxes


def _has_person_box(boxes: Boxes) -> bool:
    return any(is_person(boxes.vocabulary[category]) for category in boxes.category[boxes.score >= _MIN_SCORE])


def find_problem(samples: Sequence[FrameSample]) -> str | None:
    """Return why the output in `samples` is implausible, or None."""
    if not samples:
        return None
    boxes = Boxes.concatenate([sample.boxes for sample in samples])
    if not (np.isfinite(boxes.box).all() and np.isfinite(boxes.score).all()):
        return "its boxes or scores are NaN or infinite"
    corners = boxes.box[boxes.score >= _MIN_SCORE]
    degenerate_count = int((corners[:, 2:] - corners[:, :2] < 1).any(1).sum())
    if degenerate_count > len(corners) / 2:
        return f"{degenerate_count} of its {len(corners)} boxes with score >= {_MIN_SCORE} are under 1 px wide or high"
    person_samples = [sample for sample in samples if sample.has_person]
    if len(person_samples) < _MIN_PERSON_FRAME_COUNT or not any(map(is_person, boxes.vocabulary)):
        return None
    hit_count = sum(_has_person_box(sample.boxes) for sample in person_samples)
    if hit_count >= _MIN_PERSON_RECALL * len(person_samples):
        return None
    clip_ids = dict.fromkeys(sample.clip_id for sample in person_samples)
    return (
        f"it finds a person with score >= {_MIN_SCORE} in {hit_count} of {len(person_samples)} sampled frames "
        f"whose skeletons show one (clips {format_truncated_list(clip_ids, 3)})"
    )


def _find_person_frames(dataset: Dataset, clip: Clip) -> NDArray[np.intp]:
    """Return the indices of the video frames in which the skeleton shows a human body; empty if that is unknown."""
    no_frames = np.empty(0, np.intp)
    if not clip.poses or not clip.video:
        return no_frames
    try:
        skeleton = dataset.read_skeleton(clip)
    except InputError:  # `build-cache` reports it
        return no_frames
    joint_names = skeleton.layout.names
    # A layout of hands alone, or of an animal, does not imply a person box.
    if not skeleton.layout.hands or not any("shoulder" in name.casefold() for name in joint_names):
        return no_frames
    has_person = (skeleton.valid.sum(-1) >= len(joint_names) / 2).any(1)
    if skeleton.times is None and not clip.pose_fps:
        return np.flatnonzero(has_person)
    # Pose indices are not frame indices here, so the person must be present throughout.
    return np.arange(estimate_frame_count(clip.video)) if len(has_person) and has_person.all() else no_frames


def _select_evenly_spaced_indices(population_size: int, count: int) -> NDArray[np.intp]:
    count = min(count, population_size)
    return ((np.arange(count) + 0.5) * population_size / count).astype(np.intp)


def _select_frames(dataset: Dataset, clips: Sequence[Clip]) -> Iterator[tuple[Clip, list[int], bool]]:
    """Yield each sampled clip, its sampled frame indices, and whether the skeleton shows a person in them."""
    clip_indices = _select_evenly_spaced_indices(len(clips), _SAMPLE_FRAME_COUNT)
    for clip_index in clip_indices:
        clip = clips[clip_index]
        assert clip.video
        person_frames = _find_person_frames(dataset, clip)
        has_person = len(person_frames) > 0
        candidates = person_frames if has_person else np.arange(max(estimate_frame_count(clip.video), 1))
        candidates = candidates[:_MAX_CANDIDATE_FRAME_COUNT]
        frames_per_clip = math.ceil(_SAMPLE_FRAME_COUNT / len(clip_indices))
        yield clip, candidates[_select_evenly_spaced_indices(len(candidates), frames_per_clip)].tolist(), has_person


def _detect_samples(detector: Detector, dataset: Dataset, clips: Sequence[Clip]) -> list[FrameSample]:
    samples = []
    for clip, frame_indices, has_person in _select_frames(dataset, clips):
        assert clip.video
        try:
            frames = read_frames(clip.video, clip.fps, range(frame_indices[-1] + 1))
            images = [frame.to_image() for frame in frames if frame.index in frame_indices]
        except InputError:  # the job reports this clip as failed
            continue
        for image in images:
            (boxes,) = detector.find_in_batches([detector.prepare(image)])
            samples.append(FrameSample(clip.id, has_person, boxes))
    return samples


def _needs_detector(stage: Stage, state: DetectState, clip: Clip) -> bool:
    """Return whether `clip` needs the detector. A fingerprint is not used, since it would hash every shard's videos."""
    header = DetectionsHeader.from_attributes(stage.read_header(clip.id))
    return header is None or describe_box_method(header.settings, header.weights_hash) != state.box_method


def _is_long_job(stage: Stage, state: DetectState, clips: Sequence[Clip]) -> bool:
    frame_counts = (
        estimate_frame_count(clip.video) for clip in clips if clip.video and _needs_detector(stage, state, clip)
    )
    return any(total >= LONG_JOB_FRAME_COUNT for total in itertools.accumulate(frame_counts))


def _get_record_path(stage: Stage, state: DetectState) -> Path:
    return stage.workspace.directory / "settings" / f"detector-check-{hash_values(state.box_method)[:16]}.json"


def check_before_job(stage: Stage, state: DetectState, device: str, limit: int | None) -> None:
    """Raise `DetectorError` if the job is long and the detector's output is implausible.

    The job's length is that of all shards together, and `limit=0` (the settings job of `submit`) means all clips.
    A check that passed or was skipped is recorded in the workspace, so that shards do not repeat it.
    """
    record_path = _get_record_path(stage, state)
    clips = [clip for clip in stage.workspace.catalog.clips[: limit or None] if clip.video]
    if record_path.exists() or not _is_long_job(stage, state, clips):
        return
    if os.environ.get(SKIP_VARIABLE) == "1":
        log.warning("%s=1: the output of %s is not checked.", SKIP_VARIABLE, state.settings.detector)
        write_json_once(record_path, {"result": "skipped"})
        return
    samples = _detect_samples(detect_worker.get_detector(state.settings, device), stage.workspace.dataset, clips)
    if problem := find_problem(samples):
        raise DetectorError(
            f"The output of {state.settings.detector} is implausible: {problem}. The job was not started. {_REMEDY} "
            f"If this output is expected, run the command with {SKIP_VARIABLE}=1."
        )
    if samples:
        write_json_once(record_path, {"result": "passed", "frame_count": len(samples)})


def check_after_job(stage: Stage, state: DetectState, clips: Sequence[Clip]) -> None:
    """Log a warning if the stored detections of `clips` are implausible. Runs no detector."""
    if _get_record_path(stage, state).exists():
        return
    finished_clips = [clip for clip in clips if clip.video and not _needs_detector(stage, state, clip)]
    samples = []
    for clip, frame_indices, has_person in _select_frames(stage.workspace.dataset, finished_clips):
        with contextlib.suppress(InputError):  # `build-cache` reports a corrupt file
            detections = read_detections(stage.get_output_path(clip.id))
            boxes = detections.boxes
            for frame_index in frame_indices:
                if frame_index < len(detections.is_keyframe):
                    samples.append(FrameSample(clip.id, has_person, boxes[boxes.frame == frame_index]))
    if problem := find_problem(samples):
        log.warning(
            "The output of %s is implausible: %s. %s Pass --overwrite with the new settings to replace %s.",
            state.settings.detector,
            problem,
            _REMEDY,
            stage.directory,
        )
