"""Measures the recall of faster settings against the exact detector, on the user's videos."""

import dataclasses
import time
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import xxhash
from numpy.typing import NDArray

from hoi_pipeline.configs.stages import CacheSettings, DetectorSettings
from hoi_pipeline.data.io.video import Image
from hoi_pipeline.data.structures.boxes import NEAR_HAND_DISTANCE, Boxes, compute_edge_offsets, compute_iou, is_person
from hoi_pipeline.detection.detector import Detector, DetectorError
from hoi_pipeline.detection.inference import VideoRequest, detect_videos
from hoi_pipeline.detection.storage import Detections
from hoi_pipeline.errors import InputError

MIN_REFERENCE_SCORE = 0.5
"""The score above which a reference box counts."""
_MIN_BOX_COUNT = 20


@dataclass(frozen=True, slots=True)
class AuditResult:
    """Percentages of the exact detector's `boxes`. `own_near_hands` is its agreement with its own next frame."""

    settings: dict[str, Any]
    speed_up: float
    boxes: int
    recall: float | None
    recall_near_hands: float | None
    own_near_hands: float | None
    passed: bool
    error: str | None = None
    """Why the detector could not run with `settings`."""
    persistent_recall: float | None = None
    """The recall of the boxes whose class the exact detector also finds in the next frame."""


def match_boxes(expected: Boxes, boxes: Boxes, offset: int = 0, *, min_iou: float = 0.5) -> NDArray[np.bool_]:
    """Return a mask of the `expected` boxes that match one of `boxes`, `offset` frames later.

    A match has the same class, an IoU of at least `min_iou` and a score above the default cache threshold.
    """
    boxes = boxes[boxes.score > CacheSettings().threshold]
    is_matched = np.zeros(len(expected), bool)
    for frame in np.unique(expected.frame):
        rows = expected.frame == frame
        candidates = boxes[boxes.frame == frame + offset]
        is_same_class = expected.category[rows, None] == candidates.category
        is_matched[rows] = (is_same_class & (compute_iou(expected.box[rows, None], candidates.box) >= min_iou)).any(1)
    return is_matched


def find_boxes_near_hands(boxes: Boxes, hands: NDArray[Any] | None, height: int) -> NDArray[np.bool_]:
    """Return a mask of the non-person `boxes` with an edge near one of `hands` (T, H, 2)."""
    if hands is None:
        return np.zeros(len(boxes), bool)
    hand_positions = hands[boxes.frame.clip(max=len(hands) - 1)]
    distances = np.linalg.norm(compute_edge_offsets(hand_positions, boxes.box[:, None]), axis=-1)
    is_person_box = np.array([is_person(boxes.vocabulary[category]) for category in boxes.category], bool)
    return (distances < NEAR_HAND_DISTANCE * height).any(1) & ~is_person_box


class BoxComparison(NamedTuple):
    """Masks over the high-confidence reference boxes.

    Attributes:
        is_matched, is_in_next_frame: the box has a match in the result, and in the reference's next frame.
        is_persistent: the reference's next frame has a box of its class anywhere, so fast objects are included.
    """

    is_matched: NDArray[np.bool_]
    is_in_next_frame: NDArray[np.bool_]
    is_persistent: NDArray[np.bool_]
    is_near_hand: NDArray[np.bool_]


def compare_detections(
    reference: Detections, result: Detections, hands: NDArray[Any] | None, stride: int = 1
) -> BoxComparison:
    """Compare the middle frame of every `stride` frames."""
    boxes = reference.boxes
    expected = boxes[(boxes.score > MIN_REFERENCE_SCORE) & (boxes.frame % stride == stride // 2)]
    has_next_frame = expected.frame < len(reference.is_keyframe) - 1
    return BoxComparison(
        is_matched=match_boxes(expected, result.boxes),
        is_in_next_frame=match_boxes(expected, boxes, 1),
        is_persistent=match_boxes(expected, boxes, 1, min_iou=0),
        is_near_hand=find_boxes_near_hands(expected, hands, reference.timeline.size[1]) & has_next_frame,
    )


class CachingDetector(Detector):
    """Runs `detector` once per distinct image. `saved_seconds` is the time that cache hits would have taken."""

    def __init__(self, detector: Detector) -> None:
        self.detector = detector
        self.vocabulary = detector.vocabulary
        self.batch_size = detector.batch_size
        self.cache: dict[Hashable, tuple[Boxes, float]] = {}
        self.saved_seconds = 0.0

    def prepare(self, image: Image) -> Any:
        key = xxhash.xxh3_128_digest(image)
        return key, None if key in self.cache else self.detector.prepare(image)

    def start_keyframe_group(self) -> Callable[[Image], Any]:
        prepare_image = self.detector.start_keyframe_group()
        if prepare_image == self.detector.prepare:
            return self.prepare
        # The boxes depend on the earlier keyframes, so the key is unique.
        return lambda image: (object(), prepare_image(image))

    def find(self, prepared: Sequence[Any]) -> list[Boxes]:
        self.saved_seconds += sum(self.cache[key][1] for key, _ in prepared if key in self.cache)
        if uncached := {key: item for key, item in prepared if key not in self.cache}:
            start_time = time.perf_counter()
            detections = self.detector.find_in_batches(list(uncached.values()))
            seconds_per_image = (time.perf_counter() - start_time) / len(uncached)
            self.cache |= {key: (boxes, seconds_per_image) for key, boxes in zip(uncached, detections, strict=True)}
        return [self.cache[key][0] for key, _ in prepared]


def _time_detection(
    detector: CachingDetector, videos: Sequence[VideoRequest], keyframe_interval: Any
) -> tuple[list[Detections | InputError], float]:
    detector.saved_seconds = 0
    start_time = time.perf_counter()
    detections = list(detect_videos(detector, videos, keyframe_interval))
    return detections, time.perf_counter() - start_time + detector.saved_seconds


def _detect_sampled_frames(
    detector: CachingDetector, videos: Sequence[VideoRequest], stride: int, run_length: int
) -> tuple[list[Detections | InputError], float]:
    """Detect `run_length` frames from the middle of every `stride`, and estimate the seconds for all frames.

    Frame 0 is a keyframe of every candidate, so starting there would overstate their recall.
    """
    if stride == 1:
        return _time_detection(detector, videos, 1)
    start_indices = range(stride // 2, stride // 2 + run_length)
    results: list[Detections | InputError] = []
    total_seconds = 0.0
    for video in videos:
        assert video.frame_range is not None
        samples = [dataclasses.replace(video, frame_range=video.frame_range[start::stride]) for start in start_indices]
        parts, seconds = _time_detection(detector, samples, 1)
        total_seconds += seconds * stride / run_length
        part_boxes = [
            dataclasses.replace(part.boxes, frame=start + stride * part.boxes.frame)
            for start, part in zip(start_indices, parts, strict=True)
            if isinstance(part, Detections)
        ]
        if isinstance(parts[0], Detections):
            results.append(dataclasses.replace(parts[0], boxes=Boxes.concatenate(part_boxes)))
        else:
            results.append(parts[0])
    return results, total_seconds


def _compute_percentage(mask: NDArray[np.bool_]) -> float | None:
    return 100 * float(mask.mean()) if len(mask) else None


def audit_settings(
    candidates: Sequence[DetectorSettings],
    exact_settings: DetectorSettings,
    load_detector: Callable[[DetectorSettings], Detector],
    videos: Sequence[VideoRequest],
    reference_stride: int = 1,
) -> Iterator[AuditResult]:
    """Lazily compare each of `candidates` with `exact_settings`, on every `reference_stride`th frame."""
    detectors: dict[DetectorSettings, CachingDetector] = {}

    def get_detector(settings: DetectorSettings) -> CachingDetector:
        settings = settings.with_values(every=1)
        if settings not in detectors:
            detectors[settings] = CachingDetector(load_detector(settings))
        return detectors[settings]

    references, reference_seconds = _detect_sampled_frames(get_detector(exact_settings), videos, reference_stride, 2)
    for settings in candidates:
        speed_settings = settings.model_dump(include={"every", "size", "precision"})
        try:
            if settings.every == 1:
                results, candidate_seconds = _detect_sampled_frames(get_detector(settings), videos, reference_stride, 1)
            else:
                results, candidate_seconds = _time_detection(get_detector(settings), videos, settings.every)
        except DetectorError as error:
            yield AuditResult(speed_settings, 0, 0, None, None, None, passed=False, error=str(error))
            continue
        comparisons = [
            compare_detections(reference, result, video.hands, reference_stride)
            for video, reference, result in zip(videos, references, results, strict=True)
            if isinstance(reference, Detections) and isinstance(result, Detections)
        ]
        is_matched, is_in_next_frame, is_persistent, is_near_hand = np.concatenate(
            [np.empty((len(BoxComparison._fields), 0), bool), *map(np.array, comparisons)], 1
        )
        persistent_recall = _compute_percentage(is_matched[is_persistent])
        recall = _compute_percentage(is_matched)
        recall_near_hands = _compute_percentage(is_matched[is_near_hand])
        next_frame_recall = _compute_percentage(is_in_next_frame[is_near_hand])
        has_failed_clip = any(
            isinstance(reference, Detections) and isinstance(result, InputError)
            for reference, result in zip(references, results, strict=True)
        )
        # Keyframes cannot reproduce a box that the exact detector reports in a single frame, which is mostly noise.
        required_matches = is_matched if settings.every == 1 else is_matched[is_persistent]
        passed = (
            not has_failed_clip
            and len(required_matches) >= _MIN_BOX_COUNT
            and (_compute_percentage(required_matches) or 0) >= (98 if settings.every == 1 else 95)
            and (recall_near_hands or 0) >= (next_frame_recall or 0) - (2 if settings.every == 1 else 0)
        )
        yield AuditResult(
            speed_settings,
            reference_seconds / candidate_seconds,
            len(is_matched),
            recall,
            recall_near_hands,
            next_frame_recall,
            passed,
            persistent_recall=persistent_recall,
        )


def select_excerpt(
    video: VideoRequest, video_frame_count: int, excerpt_frame_count: int, step: int = 1
) -> VideoRequest:
    """Select `excerpt_frame_count` frames, `step` apart, from the middle of `video`."""
    start = max(video_frame_count - excerpt_frame_count * step, 0) // 2
    frame_range = range(start, start + excerpt_frame_count * step, step)
    hands = None if video.hands is None else video.hands[start : frame_range.stop : step]
    return dataclasses.replace(
        video, frame_range=frame_range, hands=hands if hands is not None and len(hands) else None
    )
