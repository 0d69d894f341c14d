from pathlib import Path

import numpy as np
import pytest

from hoi_pipeline.data.formats.objects import read_boxes
from hoi_pipeline.data.formats.objects.signatures import differs_from_release_0_2
from hoi_pipeline.data.notes import collect_usage
from hoi_pipeline.errors import InputError
from tests.factories import write_file
from tests.support.box_files import BOX_FILES


@pytest.mark.parametrize("name", BOX_FILES)
def test_all_box_formats_return_equal_boxes(name):
    write_file(Path("labels.txt"), "plate\ncup\n")
    boxes = read_boxes(write_file(Path(name), BOX_FILES[name]), (100, 100), 3)
    assert (boxes.frame.tolist(), boxes.track.tolist(), boxes.vocabulary) == ([1, 2], [0, 0], ("cup",))
    assert boxes.box == pytest.approx(np.array([[10, 20, 40, 60], [20, 20, 50, 60]]))


def test_inverted_corners_are_rejected():
    with pytest.raises(InputError, match="width and height"):
        read_boxes(write_file(Path("a.csv"), "frame,category,x1,y1,x2,y2\n0,cup,300,200,40,40"))


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("a.xml", '<track><polygon points="1,2"/></track>', True),
        ("a.xml", BOX_FILES["a.xml"], False),
        ("a.json", '{"rotation": 30.5}', True),
        ("a.json", '{"rotation": 0.0}', False),
        ("gt.txt", "1,1,5,5,9,9,1,1,1\n1,2,5,5,9,9,0,1,1", True),
        ("a.txt", "1,1,5,5,9,9,0.5,1,0", False),
        ("a.csv", "", False),
    ],
)
def test_content_that_release_0_2_read_differently_is_detected(name, content, expected):
    assert differs_from_release_0_2([write_file(Path(name), content)]) == expected


def test_unused_columns_are_reported():
    with collect_usage() as usage:
        read_boxes(write_file(Path("a.csv"), "frame,label,x1,y1,x2,y2,Occluded\n0,cup,10,20,40,60,1"))
    assert ["'Occluded'" in message for message in usage.unused_content] == [True]
