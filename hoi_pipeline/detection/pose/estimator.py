"""The interface of pose estimators, and their output."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from hoi_pipeline.configs.layout import Layout
from hoi_pipeline.data.io.video import Frame
from hoi_pipeline.data.structures.boxes import Boxes, compute_iou, is_person
from hoi_pipeline.data.structures.pose_detections import PoseDetections
from hoi_pipeline.detection.pose.sampling import PATCH_SIZE, Sample, ScheduledFrame, schedule_frames

_MODEL_COLUMNS = ("points", "presence", "visibility", "next_crop", "failure_count")
_SAMPLING_COLUMNS = ("is_sampled", "sample_time", "sample_box", "sample_patch")
POSE_COLUMNS = ("frame", "track", *_MODEL_COLUMNS, *_SAMPLING_COLUMNS)
MAX_ESTIMATED_PEOPLE = 4
MIN_PRESENCE = 0.5
_MIN_FIRST_PERSON_SCORE = 0.25
_MIN_OTHER_PERSON_SCORE = 0.5
_DUPLICATE_IOU = 0.5
_MIN_NEW_RELATIVE_SIZE = 0.5
"""The half perimeter of a person box, relative to the largest one in its frame."""
_MIN_TRACKED_RELATIVE_SIZE = 0.4
"""Applies to a track with a pose in the previous frame, so that a box near the threshold has no gaps."""


@dataclass(frozen=True, slots=True)
class EstimatedPoses:
    """R bodies, sorted by frame. The optional fields are None in files of release 0.2.0.

    Only BlazePose has `presence`, `visibility`, `next_crop` and `failure_count`.

    Attributes:
        frame, track: (R,) of each body's person box.
        points: (R, V, 3) x, y and confidence.
        presence: (R,) the probability that the box contains a person.
        visibility: (R, V) the probability that a joint is not occluded.
        next_crop: (R, 4) the center and up vector of the crop for the track's next sample; NaN if there is none.
        failure_count: (R,) the number of the track's consecutive samples, up to this row, that found no body.
        is_sampled: (R,) False where the row repeats the track's latest sample, or is interpolated.
        sample_time, sample_box, sample_patch: the fields of the track's latest `Sample`.
    """

    frame: NDArray[np.int32]
    track: NDArray[np.int32]
    points: NDArray[np.float32]
    layout: Layout
    presence: NDArray[np.float32] | None = None
    visibility: NDArray[np.float32] | None = None
    next_crop: NDArray[np.float64] | None = None
    failure_count: NDArray[np.int32] | None = None
    is_sampled: NDArray[np.bool_] | None = None
    sample_time: NDArray[np.float64] | None = None
    sample_box: NDArray[np.float32] | None = None
    sample_patch: NDArray[np.uint8] | None = None

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        """Join consecutive chunks, and interpolate between their samples. Any grouping gives the same result."""
        part_columns = [part.get_columns() for part in parts]
        shared_names = [name for name in POSE_COLUMNS if all(name in columns for columns in part_columns)]
        columns = {name: np.concatenate([columns[name] for columns in part_columns]) for name in shared_names}
        return cls(layout=parts[0].layout, **columns)._interpolate_points()

    def _interpolate_points(self) -> Self:
        """Interpolate the rows between two samples of a track that both found a body. Other rows are unchanged."""
        if self.is_sampled is None:
            return self
        order = np.lexsort((self.frame, self.track))
        sample_indices = np.flatnonzero(self.is_sampled[order])
        indices = np.flatnonzero(~self.is_sampled[order])
        next_samples = np.searchsorted(sample_indices, indices)
        is_enclosed = (next_samples > 0) & (next_samples < len(sample_indices))
        rows = order[indices[is_enclosed]]
        start_indices = sample_indices[next_samples[is_enclosed] - 1]
        end_indices = sample_indices[next_samples[is_enclosed]]
        start_rows = order[start_indices]
        end_rows = order[end_indices]
        frame_spans: NDArray[Any] = self.frame[end_rows] - self.frame[start_rows]
        is_continuous: NDArray[np.bool_] = self.track[start_rows] == self.track[end_rows]
        is_continuous &= frame_spans == end_indices - start_indices
        if self.failure_count is not None:
            is_continuous &= (self.failure_count[start_rows] == 0) & (self.failure_count[end_rows] == 0)
        frame_offsets: NDArray[Any] = self.frame[rows] - self.frame[start_rows]
        fractions: NDArray[Any] = frame_offsets[is_continuous] / frame_spans[is_continuous]
        start_points: NDArray[Any] = self.points[start_rows[is_continuous]]
        steps: NDArray[Any] = self.points[end_rows[is_continuous]] - start_points
        points = self.points.copy()
        points[rows[is_continuous]] = start_points + fractions[:, None, None] * steps
        return replace(self, points=points)

    def get_columns(self) -> dict[str, NDArray[Any]]:
        """Return the `POSE_COLUMNS` that are not None."""
        return {name: column for name in POSE_COLUMNS if (column := getattr(self, name)) is not None}

    def select_rows(self, mask: NDArray[np.bool_]) -> Self:
        columns: dict[str, Any] = {name: column[mask] for name, column in self.get_columns().items()}
        return replace(self, **columns)

    def to_pose_detections(self, source: object, frame_count: int) -> PoseDetections:
        return PoseDetections(
            source=source,
            frame_count=frame_count,
            frame=self.frame.astype(np.int64),
            ids=self.track.astype(np.int64),
            joints=self.points[..., :2],
            scores=self.points[..., 2],
            layout=self.layout,
        )


def select_person_boxes(boxes: Boxes) -> Boxes:
    """Return the largest distinct, high-confidence person boxes of one frame, or else one with lower confidence."""
    boxes = boxes[np.array([is_person(boxes.vocabulary[category]) for category in boxes.category], bool)]
    boxes = boxes[np.argsort(-boxes.score, kind="stable")]
    is_duplicate = np.triu(compute_iou(boxes.box[:, None], boxes.box) > _DUPLICATE_IOU, 1).any(0)
    min_scores = np.where(np.arange(len(boxes)) == 0, _MIN_FIRST_PERSON_SCORE, _MIN_OTHER_PERSON_SCORE)
    boxes = boxes[~is_duplicate & (boxes.score > min_scores)]
    return boxes[np.argsort(-_compute_half_perimeters(boxes), kind="stable")[:MAX_ESTIMATED_PEOPLE]]


def _compute_half_perimeters(boxes: Boxes) -> NDArray[Any]:
    return (boxes.box[:, 2:] - boxes.box[:, :2]).sum(1)


def _remove_minor_people(boxes: Boxes, previous_track_ids: NDArray[Any]) -> Boxes:
    """Remove the person boxes of one frame that are much smaller than its largest."""
    sizes = _compute_half_perimeters(boxes)
    thresholds = np.where(np.isin(boxes.track, previous_track_ids), _MIN_TRACKED_RELATIVE_SIZE, _MIN_NEW_RELATIVE_SIZE)
    return boxes[sizes >= thresholds * sizes.max(initial=0)]


@dataclass(frozen=True, slots=True)
class BodyEstimate:
    """The model's output for one sample: one row of the `EstimatedPoses` columns with the same names."""

    points: NDArray[np.float32]
    presence: np.float32 | None = None
    visibility: NDArray[np.float32] | None = None
    next_crop: NDArray[np.float64] | None = None
    failure_count: np.int32 | None = None


@dataclass(frozen=True, slots=True)
class TrackState:
    """A track in one frame: one row of `EstimatedPoses` before interpolation."""

    frame_index: int
    track_id: int
    is_sampled: bool
    sample: Sample
    body: BodyEstimate


def _restore_states(poses: EstimatedPoses | None, frame_index: int) -> dict[int, TrackState]:
    """Return the state of each track in frame `frame_index`, which is the last frame that `poses` may have."""
    if poses is None or poses.is_sampled is None:
        return {}
    columns = poses.get_columns()
    states = {}
    for row in np.flatnonzero(poses.frame == frame_index):
        sample = Sample(float(columns["sample_time"][row]), columns["sample_box"][row], columns["sample_patch"][row])
        body = BodyEstimate(**{name: columns[name][row] for name in _MODEL_COLUMNS if name in columns})
        track_id = int(poses.track[row])
        states[track_id] = TrackState(frame_index, track_id, bool(poses.is_sampled[row]), sample, body)
    return states


class PoseEstimator(ABC):
    """A top-down pose model. `weights_hash` identifies its weights."""

    layout: Layout
    weights_hash: str

    @abstractmethod
    def get_empty_body(self) -> BodyEstimate:
        """Return an estimate without a person. It defines the model's columns, and their shapes and dtypes."""

    @abstractmethod
    def estimate_bodies(
        self, frames: Iterable[ScheduledFrame], previous_bodies: dict[int, BodyEstimate]
    ) -> Iterable[tuple[ScheduledFrame, list[BodyEstimate]]]:
        """Pair each of `frames` with the estimates for its sampled boxes.

        `previous_bodies` has the estimates of the preceding frame by track id. The caller updates it after each pair.
        """

    def estimate_tracks(
        self, frames: Sequence[tuple[Frame, Boxes]], previous: EstimatedPoses | None = None
    ) -> EstimatedPoses:
        """Return the poses in the person boxes that are paired with these consecutive frames.

        A row that is not sampled repeats the track's latest sample, until `EstimatedPoses.concatenate` interpolates it.
        `previous` includes the poses of the preceding frame. It is the only state that an estimator carries between
        calls, so a pass that resumes from stored poses equals an uninterrupted one.
        """
        first_frame, _ = frames[0]
        previous_states = _restore_states(previous, first_frame.index - 1)
        previous_samples = {track_id: state.sample for track_id, state in previous_states.items()}
        previous_bodies = {track_id: state.body for track_id, state in previous_states.items()}
        states = []
        for scheduled, bodies in self.estimate_bodies(schedule_frames(frames, previous_samples), previous_bodies):
            sampled_bodies = iter(bodies)
            frame_states = []
            for row, track_id in enumerate(scheduled.boxes.track.tolist()):
                is_sampled = bool(scheduled.is_sampled[row])
                body = next(sampled_bodies) if is_sampled else previous_bodies[track_id]
                frame_states.append(
                    TrackState(scheduled.frame.index, track_id, is_sampled, scheduled.samples[row], body)
                )
            previous_bodies.clear()
            previous_bodies.update({state.track_id: state.body for state in frame_states})
            states += frame_states
        return self._build_poses([state for state in states if state.body.points[:, 2].any()])

    def _build_poses(self, states: Sequence[TrackState]) -> EstimatedPoses:
        empty_body = self.get_empty_body()
        model_columns = {}
        for name in _MODEL_COLUMNS:
            if (template := getattr(empty_body, name)) is not None:
                values = [getattr(state.body, name) for state in states]
                model_columns[name] = np.array(values, template.dtype).reshape(-1, *template.shape)
        patches = np.array([state.sample.patch for state in states], np.uint8)
        return EstimatedPoses(
            frame=np.array([state.frame_index for state in states], np.int32),
            track=np.array([state.track_id for state in states], np.int32),
            layout=self.layout,
            is_sampled=np.array([state.is_sampled for state in states], bool),
            sample_time=np.array([state.sample.time for state in states], np.float64),
            sample_box=np.array([state.sample.box for state in states], np.float32).reshape(-1, 4),
            sample_patch=patches.reshape(-1, PATCH_SIZE, PATCH_SIZE),
            **model_columns,
        )

    def estimate_poses(self, frames: Sequence[Frame], boxes: Boxes, chunks: Sequence[EstimatedPoses]) -> EstimatedPoses:
        """Return the poses in the keyframe interval after those of `chunks`. Its `boxes` are of any category."""
        previous = chunks[-1] if chunks else None
        track_ids = previous.track[previous.frame == frames[0].index - 1] if previous else np.empty(0, np.int32)
        person_frames = []
        for frame in frames:
            person_boxes = _remove_minor_people(select_person_boxes(boxes[boxes.frame == frame.index]), track_ids)
            person_frames.append((frame, person_boxes))
            track_ids = person_boxes.track
        return self.estimate_tracks(person_frames, previous)


class StatelessPoseEstimator(PoseEstimator):
    """A model that returns only joints, and needs no earlier poses."""

    @abstractmethod
    def estimate_joints(self, frames: Sequence[tuple[Frame, Boxes]]) -> list[NDArray[Any]]:
        """Return (V, 3) for each box of these frames, in order. All scores are 0 if there is no person."""

    def get_empty_body(self) -> BodyEstimate:
        return BodyEstimate(np.zeros((len(self.layout.names), 3), np.float32))

    def estimate_bodies(
        self, frames: Iterable[ScheduledFrame], previous_bodies: dict[int, BodyEstimate]
    ) -> Iterable[tuple[ScheduledFrame, list[BodyEstimate]]]:
        frames = list(frames)
        sampled_frames = [(item.frame, item.boxes[item.is_sampled]) for item in frames if item.is_sampled.any()]
        joints = iter(np.array(self.estimate_joints(sampled_frames), np.float32))
        return [(item, [BodyEstimate(next(joints)) for _ in range(item.is_sampled.sum())]) for item in frames]
