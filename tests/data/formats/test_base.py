from pathlib import Path

import pytest

from hoi_pipeline.data.formats.base import FileFormat, FileSource, read_source
from hoi_pipeline.errors import InputError
from tests.factories import write_file

FORMATS = [
    FileFormat((".csv",), lambda source: "specific", lambda source: source.text.startswith("marker")),
    FileFormat((".csv", ".txt"), lambda source: "general"),
]


@pytest.mark.parametrize(
    ("file_name", "text", "expected"),
    [("a.CSV", "marker", "specific"), ("a.csv", "other", "general"), ("a.txt", "marker", "general")],
)
def test_first_matching_format_reads_the_file(file_name, text, expected):
    assert read_source(FileSource([write_file(Path(file_name), text)]), FORMATS, "pose") == expected


def test_unknown_suffix_is_rejected_with_supported_suffixes():
    with pytest.raises(InputError, match=r"a\.bin is not a pose file.*\.csv, \.txt"):
        read_source(FileSource([Path("a.bin")]), FORMATS, "pose")
