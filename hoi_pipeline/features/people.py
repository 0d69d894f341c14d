"""Splits a clip into one clip for each person, with only that person's skeleton, objects and appearance."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hoi_pipeline.data.indexing import group_rows_by_id
from hoi_pipeline.data.structures.boxes import compute_edge_offsets
from hoi_pipeline.features.alignment import find_nearest_indices
from hoi_pipeline.features.embeddings.storage import REGION_NAMES, ClipEmbeddings
from hoi_pipeline.features.slots import fill_slots
from hoi_pipeline.features.storage import CachedClip

_SMOOTHING_SECONDS = 1.0
"""The window over which the distance from an object to a person is averaged."""
_SHARED_OBJECT_MARGIN = 0.02
"""An object also belongs to a person who is at most this much farther than the nearest one, in image heights."""
_MAX_OCCLUSION_SECONDS = 0.5
"""A person who is missing for at most this long counts as present."""


@dataclass(frozen=True, slots=True, kw_only=True)
class PersonClip:
    """One person of a clip, from their first pose sample to their last.

    Attributes:
        person_index: the index on the person axis of the source clip's skeleton.
        samples: the samples of the source clip that `clip` covers.
        clip: its `frames` and `times` are those of the source clip.
        is_present: for each sample of `clip`, whether the person is in view or briefly occluded.
    """

    person_index: int
    samples: slice
    clip: CachedClip
    is_present: NDArray[np.bool_]


def count_window_samples(clip: CachedClip, seconds: float) -> int:
    """Return the odd number of samples of `clip` that is nearest to a duration of `seconds`."""
    sample_rate = (len(clip.times) - 1) / max(float(np.ptp(clip.times)), 1e-6)
    return min(2 * round(seconds * sample_rate / 2), 2 * len(clip.times)) + 1


def compute_joint_distances(
    clip: CachedClip, sample_indices: NDArray[Any], boxes: NDArray[Any], person_index: int, joint_indices: list[int]
) -> NDArray[Any]:
    """Return the distance from each of `boxes` (R, 4), in pixels, to the nearest of a person's `joint_indices`.

    The unit is the image height. The distance is inf where none of the joints has image coordinates.
    """
    distances: NDArray[Any] = np.full(len(boxes), np.inf)
    if clip.skeleton.pixels is None or clip.size is None:
        return distances
    for joint_index in joint_indices:
        points = clip.skeleton.pixels[sample_indices, person_index, joint_index]
        offsets = compute_edge_offsets(points, boxes)
        joint_distances: NDArray[Any] = np.linalg.norm(offsets, axis=-1) / clip.size[1]
        distances = np.fmin(distances, np.where(points.any(-1), joint_distances, np.inf))
    return distances


def _compute_object_distances(clip: CachedClip, person_index: int) -> NDArray[Any]:
    """Return the smoothed distance from each box to the person's hands or, if they are missing, to any joint."""
    from scipy.ndimage import uniform_filter1d  # slow to import

    instances = clip.instances
    layout = clip.skeleton.layout
    boxes = instances.box * np.tile(clip.size or (1, 1), 2)
    distances = compute_joint_distances(clip, instances.frame, boxes, person_index, list(layout.hands))
    has_no_hand = np.isinf(distances)
    distances[has_no_hand] = compute_joint_distances(
        clip, instances.frame[has_no_hand], boxes[has_no_hand], person_index, list(range(len(layout.names)))
    )
    measured_rows = np.flatnonzero(np.isfinite(distances))
    window_size = count_window_samples(clip, _SMOOTHING_SECONDS)
    for track_rows in group_rows_by_id(instances.track[measured_rows]):
        rows = measured_rows[track_rows]
        distances[rows] = uniform_filter1d(distances[rows], window_size, mode="nearest")
    return distances


def _bridge_occlusions(is_visible: NDArray[np.bool_], times: NDArray[np.float64]) -> NDArray[np.bool_]:
    """`is_visible` must be true in its first and last sample."""
    visible_times = times[is_visible]
    next_indices = np.searchsorted(visible_times, times)
    gap_seconds: NDArray[np.float64] = visible_times[next_indices] - visible_times[np.maximum(next_indices - 1, 0)]
    return is_visible | (gap_seconds <= _MAX_OCCLUSION_SECONDS)


def _select_person(clip: CachedClip, person_index: int, is_own_object: NDArray[np.bool_]) -> PersonClip:
    is_visible = clip.skeleton.valid[:, person_index].any(-1)
    visible_indices = np.flatnonzero(is_visible)
    samples = slice(int(visible_indices[0]), int(visible_indices[-1]) + 1)
    times = clip.times[samples]
    is_in_span = (clip.instances.frame >= samples.start) & (clip.instances.frame < samples.stop)
    instances = clip.instances[is_own_object & is_in_span]
    instances = replace(instances, frame=instances.frame - samples.start)
    person_clip = replace(
        clip,
        times=times,
        video_frames=clip.frames[samples],
        skeleton=clip.skeleton[samples].select_person(person_index),
        instances=instances,
        objects=fill_slots(instances, len(times), clip.objects.valid.shape[1]),
        labels=clip.labels[samples],
        segments=clip.segments[:0],
        extra_arrays={},
    )
    is_present = _bridge_occlusions(is_visible[samples], times)
    return PersonClip(person_index=person_index, samples=samples, clip=person_clip, is_present=is_present)


def add_appearance(clip: CachedClip, embeddings: ClipEmbeddings) -> CachedClip:
    """Return a person's `clip` with the samples of `embeddings` that show the person, or else the nearest ones."""
    shows_person = embeddings.valid[:, REGION_NAMES.index("person")]
    rows = np.flatnonzero(shows_person)
    if not len(rows):
        rows = np.unique(find_nearest_indices(embeddings.frames, clip.frames))
    sample_indices = find_nearest_indices(embeddings.frames[rows], clip.frames)
    arrays = {
        "appearance": embeddings.embeddings[rows],
        "appearance_valid": embeddings.valid[rows],
        "appearance_index": np.where(clip.frames >= 0, sample_indices, -1).astype(np.int32),
    }
    return replace(clip, extra_arrays=arrays)


def split_people(clip: CachedClip) -> Iterator[PersonClip]:
    """Yield each person who has a valid joint, with the objects that are nearest to them, and without appearance."""
    person_indices = np.flatnonzero(clip.skeleton.valid.any((0, 2))).tolist()
    distances = [_compute_object_distances(clip, person_index) for person_index in person_indices]
    min_distances: NDArray[Any] = np.min(distances, axis=0, initial=np.inf)
    for person_index, person_distances in zip(person_indices, distances, strict=True):
        yield _select_person(clip, person_index, person_distances <= min_distances + _SHARED_OBJECT_MARGIN)
