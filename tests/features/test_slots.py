import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from hoi_pipeline.data.structures.boxes import Boxes
from hoi_pipeline.features.slots import fill_slots


@given(st.lists(st.tuples(st.integers(0, 3), st.floats(0.125, 1, width=32)), max_size=40), st.integers(1, 12))
def test_slots_repeat_top_scoring_boxes_or_hold_background(rows, slot_count):
    frame, score = np.reshape(rows, (-1, 2)).T
    boxes = Boxes.of(
        ("background", "cup"), box=np.tile([0, 0, 1, 1], (len(rows), 1)), frame=frame, score=score, category=1
    )
    slots = fill_slots(boxes, 4, slot_count)
    for frame_index in range(4):
        top_scores = sorted(score[frame == frame_index], reverse=True)[:slot_count]
        assert slots.scores[frame_index].tolist() == ((top_scores or [0]) * slot_count)[:slot_count]
        assert slots.valid[frame_index].tolist() == [slot < len(top_scores) for slot in range(slot_count)]
        assert set(slots.categories[frame_index]) == {int(bool(top_scores))}
