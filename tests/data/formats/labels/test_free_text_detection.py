"""Detection of label tracks that hold comments."""

import pytest

from hoi_pipeline.data.formats.labels.free_text import find_free_text_tracks


@pytest.mark.parametrize(
    ("track", "labels", "expected"),
    [
        ("Notes@anna", ["ok"], True),
        ("coderComments2", ["ok"], True),
        ("misc", ["she looks away here", "camera was bumped", "check this one again"], True),
        ("note_taking", ["write", "erase"], False),
        ("step", ["pick up leg", "put down leg", "spin the leg"] * 2, False),
    ],
)
def test_free_text_is_detected_by_name_or_by_values(track, labels, expected):
    annotations = [("action", "lift"), *((track, label) for label in labels)]
    assert find_free_text_tracks(annotations) == ({track} if expected else set())
