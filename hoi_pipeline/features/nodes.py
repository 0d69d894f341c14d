"""Assigns objects to graph nodes, so that an object keeps its node throughout a clip."""

import numpy as np
from numpy.typing import NDArray

from hoi_pipeline.data.indexing import assign_slots, group_rows_by_id
from hoi_pipeline.data.structures.boxes import Boxes

_BASE_DISPLACEMENT = 0.05
"""Added to each track's displacement, so that static objects are ranked by their total score."""


def _compute_track_priority(features: NDArray[np.floating]) -> float:
    """Return the total score times the displacement, for (R, 3) rows of x, y and score."""
    displacement = np.ptp(features[:, :2], axis=0).max()
    return features[:, 2].sum() * (_BASE_DISPLACEMENT + displacement)


def build_object_nodes(instances: Boxes, frame_count: int, nodes_per_category: int) -> NDArray[np.float32]:
    """Return (T, K, 3) box centres and scores for each category except background; zero where absent.

    If a category has more than `nodes_per_category` objects, the longest tracks with the most motion have priority.
    """
    boxes = instances[np.isfinite(instances.box).all(1) & (instances.category > 0)]
    centers = (boxes.box[:, :2] + boxes.box[:, 2:]) / 2
    features = np.column_stack([centers, boxes.score])
    nodes = np.zeros((frame_count, len(instances.vocabulary) - 1, nodes_per_category, 3), np.float32)
    for category_rows in group_rows_by_id(boxes.category):
        category_features = features[category_rows]
        frame_indices = boxes.frame[category_rows]
        object_tracks = group_rows_by_id(boxes.track[category_rows])
        priorities = [_compute_track_priority(category_features[track_rows]) for track_rows in object_tracks]
        ranked_tracks = [object_tracks[index] for index in np.argsort(priorities, kind="stable")[::-1]]
        node_indices, _ = assign_slots(frame_indices, ranked_tracks, nodes_per_category)
        is_assigned = node_indices >= 0
        category_index = boxes.category[category_rows[0]] - 1
        nodes[frame_indices[is_assigned], category_index, node_indices[is_assigned]] = category_features[is_assigned]
    return nodes.reshape(frame_count, -1, 3)
