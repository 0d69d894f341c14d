import pytest
import torch

from hoi_pipeline.training.models.layers.sampling import FrameSampler, LoopingSampler


def test_split_people_samples_each_person_with_source_frame_index():
    presence_mask = torch.tensor([[[False, False], [True, True], [True, False], [False, True]]])
    frame_indices, person_indices = FrameSampler(4, split_people=True).eval()(presence_mask)
    assert frame_indices.tolist() == [[1, 1, 1, 2, 3]]
    assert person_indices.flatten().tolist() == [0, 0, 1, 0, 1]


@pytest.mark.parametrize(("length", "expected"), [(3, [1, 2, 0, 1]), (4, [0, 1, 2, 3]), (12, [1, 4, 7, 10])])
def test_short_clips_loop_and_long_clips_are_segmented(length, expected):
    frame_indices, _ = LoopingSampler(4, FrameSampler(6)).eval()(torch.ones(1, length, 1, dtype=torch.bool))
    assert frame_indices[0, :5].tolist() == [0, *expected]
    assert (frame_indices[0, 5:].diff() >= 0).all()
