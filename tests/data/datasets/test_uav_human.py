from pathlib import Path

import numpy as np

from hoi_pipeline.data.datasets import uav_human
from tests import factories
from tests.factories import write_file
from tests.support.built_in_datasets import get_fold_sizes, scan_built_in_dataset


def test_uav_human_splits_by_subject_and_tracks_people_by_position():
    frames = [
        [("000", factories.generate_body(17, x + frame_index, 500, 300)) for x in (400, 1200)][:: (-1) ** frame_index]
        for frame_index in range(6)
    ]
    for person in range(119):
        write_file(
            Path(f"Skeleton/P{person:03}S00G10B10H10UC022000LC021000A154R0_08241716.txt"),
            factories.format_kinect_text(frames),
        )
    catalog = scan_built_in_dataset("uav-human", ".")
    assert get_fold_sizes(catalog) == {"cross-subject-v1": [(89, 30)], "cross-subject-v2": [(89, 30)]}
    assert catalog.clips[0].label == "close an umbrella"
    joints = uav_human.UavHuman("uav-human", Path()).read_skeleton(catalog.clips[0]).joints
    assert np.abs(np.diff(joints, axis=0)).max() < 2
