from pathlib import Path

import pytest

from hoi_pipeline.data.dataset import Segment
from hoi_pipeline.data.formats.labels.table import read_segments
from hoi_pipeline.errors import InputError
from tests.factories import write_file
from tests.support.label_files import SEGMENT_TABLE

SEGMENT_TABLE_VARIANTS = {
    "semicolons": SEGMENT_TABLE.replace(",", ";"),
    "tabs and CRLF": SEGMENT_TABLE.replace(",", "\t").replace("\n", "\r\n"),
    "a title, a BOM and capitals": "\ufeffMy study, wave 2\n\n"
    + SEGMENT_TABLE.replace("clip,start,end,label", "Clip, START ,End,Label"),
    "empty rows and a trailing separator": SEGMENT_TABLE.replace("\n", ",\n,,,\n\n"),
    "floats and loose accents": SEGMENT_TABLE.replace("10", "10.0").replace("é", "e\u0301"),
    "a code fence and no-break spaces": "```csv\n" + SEGMENT_TABLE.replace(" ", "\xa0") + "```\n",
    "two files joined": "clip,start,end,label\n" + SEGMENT_TABLE,
}


@pytest.mark.parametrize("variant", SEGMENT_TABLE_VARIANTS)
def test_table_variants_return_equal_segments(variant):
    assert read_segments(write_file(Path("a.csv"), SEGMENT_TABLE_VARIANTS[variant])).segments == {
        "007": [Segment(0, 10, "null"), Segment(10, 25, "café au lait")]
    }


@pytest.mark.parametrize(
    "text",
    ["start,end,label\n2,62.5,a", "start;end;label\n0:02;0:01:02,5;a", "Start (s),End (s),label\n2,62.5,a"],
)
def test_seconds_and_clock_times_are_parsed(text):
    assert read_segments(write_file(Path("a.csv"), text), clip="c").segments == {
        "c": [Segment(2, 62.5, "a", timed=True)]
    }


def test_ambiguous_decimal_separator_is_rejected():
    with pytest.raises(InputError, match="line 2: `end` is 1,250, which may be thousands"):
        read_segments(write_file(Path("a.csv"), "clip;start;end;label\na;0;1,250;b"))


def test_time_column_names_mark_integers_as_seconds():
    assert read_segments(write_file(Path("a.csv"), "start_time,end_time,label\n2,5,a"), clip="c").segments["c"][0].timed
