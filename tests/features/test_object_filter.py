import numpy as np
import pytest

from hoi_pipeline.data.structures.boxes import Boxes
from hoi_pipeline.features.object_filter import filter_boxes

VOCABULARY = ("background", "cup", "bottle")
TIMES = np.arange(60) / 30
CORNERS = np.array([0.1, 0.1, 0.2, 0.3])


def build_track(frames, *, score=0.9, category=1, track=0, offset=0):
    corners = np.broadcast_to(CORNERS + offset, (len(frames), 4))
    return Boxes.of(VOCABULARY, box=corners, frame=frames, score=score, category=category, track=track)


def filter_tracks(*tracks):
    return filter_boxes(Boxes.concatenate(tracks), TIMES)


def test_annotated_boxes_are_unchanged():
    boxes = Boxes.concatenate([build_track([3], score=1), build_track([3, 5], score=1, track=1)])
    assert filter_boxes(boxes, TIMES) is boxes


@pytest.mark.parametrize("category", [1, 2])
def test_duplicates_are_suppressed_within_and_across_categories(category):
    duplicate = build_track(range(60), score=0.6, category=category, track=1, offset=0.005)
    neighbor = build_track(range(60), score=0.6, track=2, offset=0.1)
    filtered = filter_tracks(build_track(range(60)), duplicate, neighbor)
    assert filtered.track.tolist() == [0, 2] * 60


def test_category_and_score_are_voted_along_a_track():
    cup = build_track(range(0, 60, 2), score=0.4)
    bottle = build_track(range(1, 60, 2), score=0.8, category=2, track=1)
    filtered = filter_tracks(cup, bottle)
    assert filtered.category.tolist() == [2] * 60
    assert set(filtered.track) == {0}
    assert filtered.score == pytest.approx(0.6)


def test_short_and_low_scoring_tracks_are_dropped():
    assert len(filter_tracks(build_track([4, 5]), build_track(range(60), score=0.15, track=1, offset=0.5))) == 0


def test_only_short_gaps_are_interpolated():
    filtered = filter_tracks(build_track(range(10)), build_track([*range(14, 20), *range(45, 60)], offset=0.05))
    assert filtered.frame.tolist() == [*range(20), *range(45, 60)]
    assert filtered.box[11] == pytest.approx(CORNERS + 0.02)


@pytest.mark.parametrize("seed", range(5))
def test_a_track_has_one_category_and_at_most_one_box_per_frame(seed):
    rng = np.random.default_rng(seed)
    tracks = [
        build_track(
            np.flatnonzero(rng.random(60) < 0.5),
            score=rng.uniform(0.3, 0.9),
            category=rng.integers(1, 3),
            track=track_id,
            offset=rng.uniform(0, 0.15),
        )
        for track_id in range(8)
    ]
    filtered = filter_tracks(*tracks)
    assert len(set(zip(filtered.track, filtered.frame, strict=True))) == len(filtered) > 0
    assert len(set(zip(filtered.track, filtered.category, strict=True))) == len(set(filtered.track))


def test_a_suppressed_box_suppresses_no_other_box_in_any_block():
    frames = range(400)  # 1,200 rows, so that a block of non-maximum suppression ends inside a frame.
    tracks = [
        build_track(frames, score=0.9 - 0.1 * track_id, track=track_id, offset=0.015 * track_id)
        for track_id in range(3)
    ]
    filtered = filter_boxes(Boxes.concatenate(tracks), np.arange(400) / 30)
    assert filtered.track.tolist() == [0, 2] * 400


def test_a_gap_between_two_tracks_is_not_interpolated():
    filtered = filter_tracks(build_track(range(10)), build_track(range(13, 23), track=1, offset=0.5))
    assert filtered.frame.tolist() == [*range(10), *range(13, 23)]
