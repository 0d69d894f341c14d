"""Groups the active objects of a clip into episodes of use by one hand."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hoi_pipeline.features.people import compute_joint_distances, count_window_samples
from hoi_pipeline.features.storage import CachedClip
from hoi_pipeline.pipeline.inference.postprocessing import SampleBoundaries
from hoi_pipeline.pipeline.inference.results import ActiveObject, ObjectEpisode
from hoi_pipeline.training.metrics.segments import find_label_runs

_MAX_GAP_SECONDS = 0.5
"""An episode continues across this much time without an active object."""
_HAND_WINDOW_SECONDS = 1.0
"""The window of the median filter on the nearest hand."""
_BOTH_HANDS_MARGIN = 0.02
"""Both hands use an object if their distances to it differ by at most this much, in image heights."""


def _list_hand_names(clip: CachedClip) -> list[str]:
    """Return the name of each hand code: the layout's first hand, both, and its last hand."""
    layout = clip.skeleton.layout
    joint_names = [layout.names[joint_index] for joint_index in layout.hands]
    names = [next((side for side in ("left", "right") if side in name.casefold()), name) for name in joint_names]
    return [names[0], "both", names[-1]]


def _find_hands(clip: CachedClip, sample_indices: NDArray[Any], boxes: NDArray[Any]) -> NDArray[Any] | None:
    """Return the hand code for each of `boxes`, or None if no hand is visible in any of the samples."""
    from scipy.ndimage import median_filter  # slow to import

    hands = clip.skeleton.layout.hands
    if not hands:
        return None
    distances: NDArray[Any] = np.full((2, len(boxes)), np.inf)
    for hand_distances, joint_index in zip(distances, hands, strict=False):
        for person_index in range(clip.skeleton.valid.shape[1]):
            person_distances = compute_joint_distances(clip, sample_indices, boxes, person_index, [joint_index])
            np.minimum(hand_distances, person_distances, out=hand_distances)
    measured_rows = np.flatnonzero(np.isfinite(distances).any(0))
    if not len(measured_rows):
        return None
    differences: NDArray[Any] = distances[0, measured_rows] - distances[1, measured_rows]
    codes = np.digitize(differences, [-_BOTH_HANDS_MARGIN, _BOTH_HANDS_MARGIN])
    codes = median_filter(codes, count_window_samples(clip, _HAND_WINDOW_SECONDS), mode="reflect")
    next_indices = np.searchsorted(measured_rows, np.arange(len(boxes)))
    return codes[next_indices.clip(max=len(codes) - 1)]


def _group_samples(clip: CachedClip, active_objects: Sequence[ActiveObject | None]) -> list[dict[int, ActiveObject]]:
    """Return the active object by sample index, for each uninterrupted use of one object track."""
    groups: list[dict[int, ActiveObject]] = []
    previous_index = -1
    for sample_index, active_object in enumerate(active_objects):
        if active_object is None:
            continue
        is_same_track = bool(groups) and groups[-1][previous_index].object_track_id == active_object.object_track_id
        if not is_same_track or clip.times[sample_index] - clip.times[previous_index + 1] > _MAX_GAP_SECONDS:
            groups.append({})
        groups[-1][sample_index] = active_object
        previous_index = sample_index
    return groups


def find_episodes(clip: CachedClip, active_objects: Sequence[ActiveObject | None]) -> list[ObjectEpisode]:
    """Return the episodes in `active_objects`, which has an entry for each sample. A change of hand starts one."""
    boundaries = SampleBoundaries.from_clip(clip)
    episodes = []
    for group in _group_samples(clip, active_objects):
        sample_indices = np.array(list(group))
        entries = list(group.values())
        ((category, _),) = Counter(entry.category for entry in entries).most_common(1)
        hand_codes = _find_hands(clip, sample_indices, np.array([entry.box for entry in entries]))
        hand_runs = find_label_runs(np.zeros(len(entries), int) if hand_codes is None else hand_codes)
        for first_row, stop_row, hand_code in zip(*hand_runs, strict=True):
            episode = ObjectEpisode(
                category=category,
                object_track_id=entries[0].object_track_id,
                hand=None if hand_codes is None else _list_hand_names(clip)[hand_code],
                span=boundaries.get_span(sample_indices[first_row], sample_indices[stop_row - 1] + 1),
            )
            episodes.append(episode)
    return episodes
