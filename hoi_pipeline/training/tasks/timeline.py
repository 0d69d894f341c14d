"""A recognizer's sliding-window timeline, and the rule by which it rejects windows that show no action."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from hoi_pipeline.configs.base import Settings
from hoi_pipeline.training.data.pack import Pack
from hoi_pipeline.training.tasks.base import Examples, Indices
from hoi_pipeline.training.tasks.recognition import Recognition

_MAX_CLIPS_PER_CLASS = 30
_CALIBRATION_QUANTILE = 0.1
_MOTION_MARGIN = 0.5
_CONFIDENCE_MARGIN = 0.25
"""Small, because a model is more confident on its training clips than on new ones."""


class RejectionRule(Settings):
    """A window is background if it is below either threshold of its most probable class."""

    min_motion: tuple[float, ...]
    min_confidence: tuple[float, ...]


def calibrate_rejection(
    task: Recognition, examples: Examples, train_indices: Indices, window_seconds: float
) -> RejectionRule:
    """Set each class's thresholds well below what the central window of its training clips reaches."""
    pack = examples.pack
    class_count = len(task.shape.classes)
    chance_probability = 1 / class_count
    min_motion = [0.0] * class_count
    min_confidence = [0.0] * class_count
    for label in np.unique(examples.labels[train_indices]):
        sample_indices = train_indices[examples.labels[train_indices] == label]
        sample_indices = sample_indices[:: 1 + len(sample_indices) // _MAX_CLIPS_PER_CLASS]
        window_lengths = np.array(
            [_count_window_frames(pack, sample_index, window_seconds) for sample_index in sample_indices]
        )
        starts = (pack.lengths[sample_indices] - window_lengths) // 2
        windows = pack.slice_clips(
            [pack.clips[sample_index] for sample_index in sample_indices],
            sample_indices,
            starts,
            starts + window_lengths,
        )
        window_indices = np.arange(len(sample_indices))
        motions = [_measure_motion(windows, index) for index in range(len(sample_indices))]
        motion = np.quantile(motions, _CALIBRATION_QUANTILE)
        confidence = np.quantile(np.max(task.predict(windows, window_indices), 1), _CALIBRATION_QUANTILE)
        min_motion[label] = float(_MOTION_MARGIN * motion)
        min_confidence[label] = float(chance_probability + _CONFIDENCE_MARGIN * (confidence - chance_probability))
    return RejectionRule(min_motion=tuple(min_motion), min_confidence=tuple(min_confidence))


def predict_timeline(
    task: Recognition, pack: Pack, window_seconds: float, rule: RejectionRule | None
) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
    """Return the labels (T,) and class probabilities (T, classes) of the pack's first clip.

    Windows are a quarter of their length apart. The label is -1 for background and, unless the task has appearance,
    for frames without a person.
    """
    frame_count = int(pack.lengths[0])
    class_count = len(task.shape.classes)
    window_length = _count_window_frames(pack, 0, window_seconds)
    starts = np.unique(np.arange(0, frame_count, max(window_length // 4, 1)).clip(max=frame_count - window_length))
    windows = pack.slice_clips([pack.clips[0]] * len(starts), np.zeros_like(starts), starts, starts + window_length)
    # The last column is background.
    weighted_sums = np.zeros((frame_count, class_count + 1))
    weights = np.hanning(window_length + 2)[1:-1, None]
    for index, outputs in enumerate(task.predict_all_outputs(windows, np.arange(len(starts)))):
        probabilities = np.pad(outputs, (0, class_count + 1 - len(outputs)))
        if rule and _is_rejected(rule, outputs, _measure_motion(windows, index)):
            probabilities = np.eye(1, class_count + 1, class_count)[0]
        weighted_sums[starts[index] : starts[index] + window_length] += weights * probabilities
    labels = weighted_sums.argmax(1)
    has_person = pack.get_presence_mask(np.array([0]), int(pack.person_counts[0]))[0].any(1).numpy()
    has_input = has_person | (task.appearance is not None)
    is_action = has_input & (labels != class_count) & (labels != task.background_index)
    class_probabilities = weighted_sums[:, :-1] / weighted_sums.sum(1, keepdims=True).clip(1e-9)
    return np.where(is_action, labels, -1), class_probabilities


def _is_rejected(rule: RejectionRule, probabilities: NDArray[Any], motion: float) -> bool:
    label = int(probabilities.argmax())
    return bool(motion < rule.min_motion[label] or probabilities[label] < rule.min_confidence[label])


def _count_window_frames(pack: Pack, sample_index: int, window_seconds: float) -> int:
    times = pack.get_clip_field("times", sample_index)
    frame_count = round(window_seconds * (len(times) - 1) / max(float(np.ptp(times)), 1e-9))
    return min(max(frame_count, 2), len(times))


def _measure_motion(pack: Pack, sample_index: int) -> float:
    """Return the mean distance of the most mobile joint from its mean position, in units of the body's radius."""
    frames = np.arange(pack.lengths[sample_index])[None]
    batch = pack.gather_batch(
        np.array([sample_index]), frames, np.arange(pack.person_counts[sample_index]), objects=False
    )
    joints = batch.joints[0].numpy().astype(np.float64)
    valid = batch.valid[0].numpy()

    def measure_spread(axis: int) -> NDArray[np.float64]:
        counts = valid.sum(axis, keepdims=True).clip(1)
        center = joints.sum(axis, keepdims=True) / counts[..., None]
        return (np.linalg.norm(joints - center, axis=-1) * valid / counts).sum(axis)

    radii = measure_spread(2)
    radius = np.median(radii[radii > 0]) if radii.any() else 1
    return float(measure_spread(0).max(initial=0) / radius)
