import numpy as np

from hoi_pipeline.data.structures.boxes import Boxes
from hoi_pipeline.features.nodes import build_object_nodes


def test_node_keeps_its_object_when_scores_swap():
    positions = [0.1, 0.8, 0.3, 0.8]
    boxes = Boxes.of(
        ("background", "a", "b"),
        box=[(position, 0, position, 0) for position in positions],
        frame=[0, 0, 1, 1],
        track=[4, 9, 4, 9],
        score=[0.9, 0.5, 0.5, 0.9],
        category=2,
    )
    assert np.allclose(build_object_nodes(boxes, 2, nodes_per_category=2)[..., 0], [[0, 0, 0.1, 0.8], [0, 0, 0.3, 0.8]])
