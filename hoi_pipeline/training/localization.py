"""Active-object scores from the distance to the hands and from motion. They need neither labels nor torch."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from hoi_pipeline.configs.layout import Layout
from hoi_pipeline.data.indexing import group_rows_by_id
from hoi_pipeline.data.structures.boxes import compute_edge_offsets
from hoi_pipeline.training.data.pack import Pack

MIN_CONFIDENCE = 0.5
"""An object is active only if its confidence is higher."""
_MIN_ACTIVE_SCORE = 0.15
"""The result of `score_active_objects` for a static object 14% of the image height from the nearest hand."""
_UNGATED_MIN_ACTIVE_SCORE = 0.06
"""The same at a third of the image height."""
_CONTACT_DISTANCE = 0.45
_HAND_HELD_SIZE = 0.65
"""Both in arm lengths. The size of a box is the square root of its area."""
_GEOMETRY_EXPONENT = 0.3
_NOISY_SCORE_EXPONENT = 3
"""Only the score separates a held phone from an empty hand that the detector labels as one."""
_DEFAULT_ARM_LENGTH = 0.25
"""A fraction of the image height, for a layout or a clip without arms."""
_MAX_DISTANCE = 1.0


def _measure_arm_length(positions: NDArray[Any], layout: Layout) -> float:
    """Return the 90th percentile of the arm lengths in `positions` (T, V, 2), since projection shortens most."""
    lengths = []
    for hand in layout.hands:
        arm_joints = [hand]
        # Some layouts have a hand joint beyond the wrist.
        has_wrist_parent = "wrist" in layout.names[layout.parents[hand]].casefold()
        for _ in range(3 if has_wrist_parent else 2):
            arm_joints.append(layout.parents[arm_joints[-1]])
        if min(arm_joints) >= 0:
            arms = positions[:, arm_joints]
            valid_arms = arms[arms.any(-1).all(-1)]
            lengths.extend(np.linalg.norm(np.diff(valid_arms, axis=1), axis=-1).sum(1))
    return (float(np.percentile(lengths, 90)) if lengths else 0) or _DEFAULT_ARM_LENGTH


@dataclass(frozen=True, slots=True)
class InteractionScene:
    """One clip, in units of the image height.

    Attributes:
        boxes: (T, N, 4).
        hands: (T, H, 2); NaN where a hand is missing.
        seen: (T, N); False for a slot without a detection.
        object_track_ids, scores: (T, N).
        arm_length: of the first person, from shoulder to hand.
        is_noisy: whether the boxes come from a detector with many low-scoring boxes.
    """

    boxes: NDArray[Any]
    hands: NDArray[Any]
    seen: NDArray[np.bool_]
    object_track_ids: NDArray[Any]
    scores: NDArray[Any]
    fps: float
    arm_length: float
    is_noisy: bool

    @classmethod
    def from_pack(cls, pack: Pack, clip_index: int) -> Self:
        """Read one clip. If the layout names no hands, every joint counts as a hand."""
        width, height = pack.arrays["size"][clip_index]
        frame_count = pack.lengths[clip_index]
        first_row = pack.arrays["first_body"][clip_index]
        pixels = pack.arrays["pixels"][first_row : first_row + frame_count * pack.person_counts[clip_index]]
        hand_indices = list(pack.columns.layout.hands) or slice(None)
        hands = pixels[:, hand_indices].reshape(frame_count, -1, 2)
        duration = max(float(np.ptp(pack.get_clip_field("times", clip_index))), 1e-6)
        return cls(
            boxes=pack.get_clip_field("boxes", clip_index) * [width / height, 1, width / height, 1],
            hands=np.where(hands.any(-1, keepdims=True), hands / height, np.nan),
            seen=pack.get_clip_field("seen", clip_index),
            object_track_ids=pack.get_clip_field("tracks", clip_index),
            scores=pack.get_clip_field("scores", clip_index),
            fps=max((frame_count - 1) / duration, 1e-3),
            arm_length=_measure_arm_length(pixels[:: pack.person_counts[clip_index]] / height, pack.columns.layout),
            is_noisy=pack.columns.filter_objects,
        )

    def compute_hand_distances(self) -> NDArray[Any]:
        """Return the distance (T, N) from each box's edge to the nearest hand."""
        distances = np.full(self.seen.shape, _MAX_DISTANCE)
        for hand in np.moveaxis(self.hands[:, None], 2, 0):
            offsets = compute_edge_offsets(hand, self.boxes)
            distances = np.fmin(distances, np.hypot(*np.moveaxis(offsets, -1, 0)))
        return distances

    def smooth_along_tracks(
        self, values: NDArray[Any], sigma_seconds: float, *, lookahead_seconds: float = 0, derivative_order: int = 0
    ) -> NDArray[Any]:
        """Apply a Gaussian filter to `values` (T, N, ...) along each object track. Derivatives are per second."""
        from scipy.ndimage import gaussian_filter1d  # slow to import

        result = np.zeros(values.shape)
        frame_indices, slot_indices = np.nonzero(self.seen)
        sigma_frames = max(sigma_seconds * self.fps, 0.7)
        for rows in group_rows_by_id(self.object_track_ids[frame_indices, slot_indices]):
            track_index = (frame_indices[rows], slot_indices[rows])
            smoothed = gaussian_filter1d(
                values[track_index].astype(float), sigma_frames, axis=0, order=derivative_order, mode="nearest"
            )
            shifted_indices = (np.arange(len(rows)) + round(lookahead_seconds * self.fps)).clip(max=len(rows) - 1)
            result[track_index] = smoothed[shifted_indices] * self.fps**derivative_order
        return result

    def compute_speeds(self, sigma_seconds: float) -> NDArray[Any]:
        """Return the speed (T, N) of the box corners, which includes changes of size, such as an opening door's."""
        velocities = self.smooth_along_tracks(self.boxes, sigma_seconds, derivative_order=1)
        return np.linalg.norm(velocities, axis=-1)

    def mask_empty_slots(self, values: NDArray[Any]) -> NDArray[Any]:
        return np.where(self.seen, values, -np.inf)


def score_nearest_edge(scene: InteractionScene) -> NDArray[Any]:
    """Return baseline scores (T, N): the negative distance to the nearest hand."""
    return scene.mask_empty_slots(-scene.compute_hand_distances())


def score_near_and_moving(scene: InteractionScene) -> NDArray[Any]:
    """Return baseline scores (T, N): hand proximity plus speed, smoothed over half a second."""
    proximity = np.exp(-scene.compute_hand_distances() / 0.05)
    motion = np.tanh(scene.compute_speeds(0.07) / 0.1)
    return scene.mask_empty_slots(scene.smooth_along_tracks(proximity + motion, 0.5))


def score_active_objects(scene: InteractionScene) -> NDArray[Any]:
    """Return scores (T, N). An object is active from the start of the reach for it, hence the lookahead."""
    proximity = np.exp(-scene.compute_hand_distances() / 0.2)
    motion = np.tanh(scene.compute_speeds(0.15) / 0.1)
    manipulation = proximity * motion + 0.3 * motion
    scores = (
        scene.smooth_along_tracks(manipulation, 0.6, lookahead_seconds=0.3)
        + 0.3 * scene.smooth_along_tracks(proximity, 0.7, lookahead_seconds=0.3)
        + 0.3 * scene.smooth_along_tracks(manipulation, 2.0)
    )
    return scene.mask_empty_slots(scores * scene.scores)


def _compute_hand_held_confidences(scene: InteractionScene) -> NDArray[Any]:
    """Return (T, N) values that are high for a confidently detected, hand-sized object that stays at a hand."""
    distances = scene.compute_hand_distances()
    is_in_range = distances < _MAX_DISTANCE
    contact = np.exp(-np.square(distances / (_CONTACT_DISTANCE * scene.arm_length))) * is_in_range
    sizes = np.sqrt((scene.boxes[..., 2:] - scene.boxes[..., :2]).prod(-1).clip(0)) / scene.arm_length
    smoothed_contact = scene.smooth_along_tracks(contact, 0.6, lookahead_seconds=0.3)
    smoothed_sizes = scene.smooth_along_tracks(sizes, 0.6, lookahead_seconds=0.3)
    size_weights = 1 / (1 + (smoothed_sizes / _HAND_HELD_SIZE) ** 4)
    detection_weights = scene.scores**_NOISY_SCORE_EXPONENT if scene.is_noisy else scene.scores
    return detection_weights * (smoothed_contact * size_weights) ** _GEOMETRY_EXPONENT


def compute_confidences(scene: InteractionScene, activity: NDArray[Any], *, is_gated: bool) -> NDArray[Any]:
    """Return the (T, N) confidence, from 0 to 1, that each slot is active. `activity` is `score_active_objects`.

    Annotators mark only relevant objects, but a detector also finds the furniture behind a hand. If `is_gated`,
    detected boxes must therefore be hand-held as well.
    """
    min_activity = _MIN_ACTIVE_SCORE if is_gated else _UNGATED_MIN_ACTIVE_SCORE
    confidences = 1 - (1 - MIN_CONFIDENCE) ** (activity.clip(0) / min_activity)
    is_annotated = (scene.scores[scene.seen] >= 1).all()
    if is_annotated or not is_gated:
        return confidences
    return np.minimum(confidences, _compute_hand_held_confidences(scene))
