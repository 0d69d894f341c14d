from hypothesis import given, settings, strategies

from hoi_pipeline.data.dataset import Segment
from hoi_pipeline.data.formats.labels.overlaps import describe_overlaps, merge_repeated_labels


def list_frames(segments):
    return {frame for segment in segments for frame in range(segment.start, segment.end)}


@settings(derandomize=True, max_examples=50)
@given(strategies.lists(strategies.tuples(strategies.integers(0, 30), strategies.integers(1, 10))))
def test_merging_keeps_frames_and_removes_overlaps(spans):
    segments = [Segment(start, start + length, "hold") for start, length in spans]
    merged_segments = merge_repeated_labels(segments)
    assert list_frames(merged_segments) == list_frames(segments)
    assert describe_overlaps(merged_segments) == []
