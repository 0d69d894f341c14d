"""Runs of earlier releases are read into the current records."""

import json
from pathlib import Path

import numpy as np
import pytest

from hoi_pipeline.training.runs.migrations import migrate_predictions
from hoi_pipeline.training.runs.storage import Run

RUN_DIRECTORY = Path(__file__).parents[2] / "formats/version-1/compact"


def test_records_serialize_to_the_stored_keys():
    run = Run.open(RUN_DIRECTORY)
    stored_metadata = json.loads((RUN_DIRECTORY / "run.json").read_text())
    assert run.metadata.to_json() | {"format_version": 1} == stored_metadata | {"partial": False}
    assert run.read_fold_result(1).to_json() == json.loads((RUN_DIRECTORY / "fold-1/result.json").read_text())


@pytest.mark.parametrize(
    ("unit", "clip_id", "frame_range"), [("segment", "take[1:2]", [30, 45]), ("clip", "take[1:2][30:45]", [-1, -1])]
)
def test_frame_range_is_parsed_only_from_segment_names(unit, clip_id, frame_range):
    metadata = Run.open(RUN_DIRECTORY).metadata.model_copy(update={"settings": {"unit": unit}})
    arrays = migrate_predictions({"clips": np.array(["take[1:2][30:45]"])}, metadata)
    assert arrays["clip_ids"].tolist() == [clip_id]
    assert arrays["frame_ranges"].tolist() == [frame_range]
