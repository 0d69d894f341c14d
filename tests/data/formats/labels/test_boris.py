from pathlib import Path

import pytest

from hoi_pipeline.data.dataset import Segment
from hoi_pipeline.data.formats.labels import read_labels
from hoi_pipeline.errors import InputError
from tests.factories import write_file
from tests.support.label_files import BORIS_AGGREGATED, BORIS_TABULAR


@pytest.mark.parametrize("text", [BORIS_AGGREGATED, BORIS_TABULAR])
def test_boris_state_events_become_segments(text):
    observations, point_event_count, _ = read_labels(write_file(Path("a.tsv"), text), "a")
    assert ([(*observation.playlist, observation.segments) for observation in observations], point_event_count) == (
        [("/v/a.mp4", [Segment(1.2, 3, "cut", "Ada", True)])],
        1,
    )


def test_unpaired_boris_event_is_rejected_with_its_line():
    with pytest.raises(InputError, match="line 6: 'cut' never stops"):
        read_labels(write_file(Path("a.csv"), BORIS_TABULAR.rsplit("3.000")[0]), "a")
