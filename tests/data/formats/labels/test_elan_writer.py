from pathlib import Path

import pytest

from hoi_pipeline.data.dataset import Segment
from hoi_pipeline.data.formats.labels.elan import read_elan
from hoi_pipeline.data.formats.labels.elan_writer import format_elan
from tests.factories import write_file

SEGMENTS = [Segment(0, 1.5, "<café> & tea", "default", True), Segment(0.2, 0.9, "cut", "right hand", True)]


@pytest.mark.parametrize("segments", [SEGMENTS, []])
def test_segments_and_video_round_trip(segments):
    video_path = Path("my clip.mp4")
    document = read_elan(write_file(Path("a.eaf"), format_elan(segments, video_path)))
    assert document.segments == segments
    assert [video.url for video in document.videos] == [video_path.absolute().as_uri()]
    assert document.is_unedited_prediction


def test_zero_duration_and_control_characters_produce_valid_annotation():
    document = read_elan(write_file(Path("a.eaf"), format_elan([Segment(0, 0, "a\x01b", timed=True)], None)))
    assert document.segments == [Segment(0, 0.001, "a b", timed=True)]
