"""Builds one video's detections incrementally, one keyframe interval at a time."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from hoi_pipeline.configs.stages import MIN_STORED_SCORE
from hoi_pipeline.data.association import TrackAssociator
from hoi_pipeline.data.io.video import Timeline
from hoi_pipeline.data.structures.boxes import Boxes, BoxSource
from hoi_pipeline.detection.pose.estimator import EstimatedPoses, PoseEstimator
from hoi_pipeline.detection.storage import Detections
from hoi_pipeline.detection.tracking.box_association import MAX_TRACK_AGE_SECONDS, compute_box_costs
from hoi_pipeline.detection.tracking.keyframes import FrameState
from hoi_pipeline.detection.tracking.optical_flow import OpticalFlow
from hoi_pipeline.detection.tracking.propagation import extrapolate_boxes, interpolate_boxes, propagate_boxes

_CHUNKS_PER_MERGE = 256
"""Chunks are merged periodically, because the overhead of many small arrays exceeds their data."""


class BoxTracker:
    """With `partial_detections`, which end at a keyframe, the result equals that of an uninterrupted pass."""

    def __init__(
        self,
        frame_size: tuple[int, int],
        optical_flow: OpticalFlow | None,
        estimator: PoseEstimator | None,
        partial_detections: Detections | None = None,
    ) -> None:
        self.frame_size = frame_size
        self._optical_flow = optical_flow
        self._estimator = estimator
        self._associator = TrackAssociator()
        self._previous_keyframe: FrameState | None = None
        self._frame_times: list[float] = []
        self._keyframe_indices: list[int] = []
        self._box_chunks: list[Boxes] = []
        self._pose_chunks: list[EstimatedPoses] = []
        self._active_tracks = Boxes.of()
        """The latest detected box of each track that may continue, sorted by track id."""
        if partial_detections:
            self._restore_state(partial_detections)

    def _restore_state(self, detections: Detections) -> None:
        self._associator = TrackAssociator(int(detections.boxes.track.max(initial=-1)) + 1)
        self._frame_times = detections.timeline.times.tolist()
        self._keyframe_indices = np.flatnonzero(detections.is_keyframe).tolist()
        self._box_chunks = [detections.boxes]
        self._pose_chunks = [detections.poses] if detections.poses else []
        reversed_boxes = detections.boxes[detections.boxes.source == BoxSource.DETECTED][::-1]
        _, latest_rows = np.unique(reversed_boxes.track, return_index=True)
        self._active_tracks = reversed_boxes[latest_rows]

    def add_keyframe(self, states: Sequence[FrameState], detected_boxes: Boxes) -> None:
        """Add the frames after the previous keyframe. The detector returned `detected_boxes` for the last of them."""
        keyframe = states[-1]
        is_restored = keyframe.index < len(self._frame_times)
        if not is_restored:
            self._frame_times += [state.time for state in states]
            self._keyframe_indices.append(keyframe.index)
            frame_column = np.full(len(detected_boxes), keyframe.index, np.int32)
            detected_boxes = self._clip_and_filter_boxes(replace(detected_boxes, frame=frame_column))
            interval_states = [self._previous_keyframe, *states] if self._previous_keyframe else states
            boxes = self._clip_and_filter_boxes(self._track_boxes(detected_boxes, interval_states))
            self._box_chunks.append(boxes[np.lexsort((-boxes.score, boxes.frame))])
            if self._estimator:
                frames = [state.frame for state in states if state.frame]
                self._pose_chunks.append(self._estimator.estimate_poses(frames, boxes, self._pose_chunks))
            if len(self._keyframe_indices) % _CHUNKS_PER_MERGE == 0:
                self._box_chunks[-_CHUNKS_PER_MERGE:] = [Boxes.concatenate(self._box_chunks[-_CHUNKS_PER_MERGE:])]
        self._previous_keyframe = replace(keyframe, frame=None)

    def _clip_and_filter_boxes(self, boxes: Boxes) -> Boxes:
        """Clip `boxes` to the frame, and remove those that are empty or below `MIN_STORED_SCORE`."""
        boxes = replace(boxes, box=boxes.box.clip(0, np.array(self.frame_size * 2, np.float32)))
        has_area = (boxes.box[:, 2:] > boxes.box[:, :2]).all(1)
        return boxes[(boxes.score >= MIN_STORED_SCORE) & has_area]

    def _track_boxes(self, detected_boxes: Boxes, states: Sequence[FrameState]) -> Boxes:
        """Return `detected_boxes` with track ids, preceded by the boxes propagated through the earlier `states`."""
        optical_flow = self._optical_flow
        start_index = states[0].index
        ages = states[-1].time - np.array([self._frame_times[index] for index in self._active_tracks.frame])
        is_active = (ages <= MAX_TRACK_AGE_SECONDS) | (self._active_tracks.frame == start_index)
        tracks = self._active_tracks[is_active]
        visible_rows = np.flatnonzero(tracks.frame == start_index)
        predicted_tracks = replace(tracks, box=tracks.box.copy())
        if optical_flow and len(states) > 1:
            trajectories = propagate_boxes(tracks[visible_rows], states, optical_flow)
            predicted_tracks.box[visible_rows] = trajectories[0, -1]
        if any(state.is_shot_boundary for state in states[1:]):
            predicted_tracks = predicted_tracks[:0]
        costs = compute_box_costs(predicted_tracks, detected_boxes, ages[is_active])
        association = self._associator.associate_detections(predicted_tracks.track, costs)
        source_column = np.full(len(detected_boxes), BoxSource.DETECTED, np.uint8)
        detected_boxes = replace(detected_boxes, track=association.track_ids.astype(np.int32), source=source_column)
        unmatched_tracks = tracks[np.delete(np.arange(len(tracks)), association.track_indices)]
        updated_tracks = Boxes.concatenate([unmatched_tracks, detected_boxes])
        self._active_tracks = updated_tracks[np.argsort(updated_tracks.track)]
        if not optical_flow or len(states) < 3:
            return detected_boxes

        is_continuous = np.isin(association.track_indices, visible_rows)
        start_rows = association.track_indices[is_continuous]
        end_rows = association.detection_indices[is_continuous]
        matched_trajectories = trajectories[:, :, np.searchsorted(visible_rows, start_rows)]
        matched_boxes = interpolate_boxes(tracks[start_rows], detected_boxes[end_rows], matched_trajectories, states)
        is_lost = ~np.isin(visible_rows, start_rows)
        lost_boxes = extrapolate_boxes(tracks[visible_rows[is_lost]], trajectories[:, :, is_lost], states, optical_flow)
        new_detections = detected_boxes[np.delete(np.arange(len(detected_boxes)), end_rows)]
        backward_trajectories = propagate_boxes(new_detections, states, optical_flow, backward=True)
        new_boxes = extrapolate_boxes(new_detections, backward_trajectories, states, optical_flow, backward=True)
        return Boxes.concatenate([matched_boxes, lost_boxes, new_boxes, detected_boxes])

    def get_detections(self) -> Detections:
        """Return the detections of all frames added so far."""
        boxes = Boxes.concatenate(self._box_chunks)
        poses = EstimatedPoses.concatenate(self._pose_chunks) if self._pose_chunks else None
        self._box_chunks = [boxes]
        self._pose_chunks = [poses] if poses else []
        is_keyframe = np.isin(np.arange(len(self._frame_times)), self._keyframe_indices)
        return Detections(boxes, Timeline(np.array(self._frame_times), self.frame_size), is_keyframe, poses)

    def discard_frames(self, frame_count: int) -> None:
        """Discard the first `frame_count` frames, and renumber the others from 0. The last keyframe must remain."""

        def shift_boxes(boxes: Boxes) -> Boxes:
            boxes = boxes[boxes.frame >= frame_count]
            return replace(boxes, frame=boxes.frame - frame_count)

        def shift_poses(poses: EstimatedPoses) -> EstimatedPoses:
            poses = poses.select_rows(poses.frame >= frame_count)
            return replace(poses, frame=poses.frame - frame_count)

        assert self._previous_keyframe
        detections = self.get_detections()
        self._box_chunks = [shift_boxes(detections.boxes)]
        self._pose_chunks = [shift_poses(detections.poses)] if detections.poses else []
        self._active_tracks = shift_boxes(self._active_tracks)
        self._previous_keyframe = replace(self._previous_keyframe, index=self._previous_keyframe.index - frame_count)
        self._keyframe_indices = [index - frame_count for index in self._keyframe_indices if index >= frame_count]
        del self._frame_times[:frame_count]
