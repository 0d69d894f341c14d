import pytest
from hypothesis import given
from hypothesis import strategies as st

from hoi_pipeline.data.dataset import Clip, Fold, Segment
from hoi_pipeline.data.datasets.directory.random_split import build_random_fold


@given(st.lists(st.sampled_from("xyz"), min_size=1, max_size=25), st.integers(0, 1000))
def test_adding_clips_never_moves_a_clip(labels, first_id):
    clips = []
    previous_fold = Fold([], [])
    for index, label in enumerate(labels):
        clips.append(Clip(id=str(first_id + index), label=label))
        fold = build_random_fold([[clip] for clip in clips], previous_fold)
        assert set(previous_fold.train) <= set(fold.train)
        assert set(previous_fold.test) <= set(fold.test)
        class_ids = {clip.id for clip in clips if clip.label == label}
        assert class_ids & set(fold.train)
        assert len(class_ids) == 1 or class_ids & set(fold.test)
        previous_fold = fold


def test_large_random_split_is_stable_without_stored_fold():
    groups = [[Clip(id=str(index), label=str(index % 3))] for index in range(600)]
    subset_fold = build_random_fold(groups[:150])
    full_fold = build_random_fold(groups)
    assert set(subset_fold.test) == {name for name in full_fold.test if int(name) < 150}
    assert len(full_fold.test) == pytest.approx(120, abs=30)


@pytest.mark.parametrize("rare_index", range(8))
def test_rare_segment_class_is_trained_on(rare_index):
    segments = [Segment(0, 5, "rare" if index == rare_index else "common") for index in range(8)]
    fold = build_random_fold([[Clip(id=str(index), segments=(segment,))] for index, segment in enumerate(segments)])
    assert str(rare_index) in fold.train
    assert fold.test
