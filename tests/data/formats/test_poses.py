import os
import pickle
from pathlib import Path

import numpy as np
import pytest

from hoi_pipeline.configs.layout import read_layout
from hoi_pipeline.data.formats.poses import read_pose_detections
from hoi_pipeline.errors import InputError
from tests.factories import generate_body, write_file, write_table
from tests.support.pose_files import (
    ACTOR_JOINTS,
    BYSTANDER_JOINTS,
    POSE_WRITERS,
    read_only_skeleton,
    write_alphapose,
    write_mmpose_demo,
    write_pose_table,
    write_pyskl,
)


@pytest.mark.parametrize("writer", POSE_WRITERS)
def test_all_pose_formats_return_equal_tracks(writer):
    writer()
    skeleton = read_only_skeleton()
    assert skeleton.valid.sum((1, 2)).tolist() == [0] + [34] * 7
    assert skeleton.joints[1:, 0] == pytest.approx(ACTOR_JOINTS[1:])
    assert skeleton.joints[1:, 1] == pytest.approx(np.tile(BYSTANDER_JOINTS, (7, 1, 1)))


@pytest.mark.parametrize(
    ("writer", "name"),
    [
        (write_pose_table, "coco-17"),
        (write_alphapose, "coco-17"),
        (write_mmpose_demo, "coco-17"),
        (write_pyskl, "numbered"),
    ],
)
def test_layout_is_not_inferred_from_joint_count(writer, name):
    writer()
    assert read_only_skeleton().layout.name == name


def test_layout_with_wrong_joint_count_is_rejected():
    write_pyskl()
    write_file(Path("layout.yaml"), "name: openpose-18")
    with pytest.raises(InputError, match="17 joints, but the layout has 18"):
        read_only_skeleton()


def test_layout_resolves_parent_names_and_infers_mirror_pairs():
    layout = read_layout(
        write_file(Path("layout.yaml"), "Names: [Head, LWrist, wrist_R]\nparents: [-1, head, 0]\nup: +Z")
    )
    assert (layout.parents, layout.pairs, layout.hands, layout.head, layout.up) == (
        (-1, 0, 0),
        ((1, 2),),
        (1, 2),
        0,
        "z",
    )


def test_pickle_cannot_execute_code():
    class CodeExecutingObject:
        def __reduce__(self):
            return os.mkdir, ("ran",)

    with pytest.raises(InputError, match="could run code"):
        read_pose_detections([write_file(Path("a.pkl"), pickle.dumps([CodeExecutingObject()]))], "a")
    assert not Path("ran").exists()


def test_transient_person_is_ranked_below_smaller_actor():
    rows = [
        (frame_index, 1, joint_index, *position)
        for frame_index in range(40)
        for joint_index, position in enumerate(
            generate_body(5, 300, 200, 120) + np.eye(5)[0, :, None] * 30 * np.sin(frame_index)
        )
    ]
    rows += [
        (frame_index, 0, joint_index, *position)
        for frame_index in range(20)
        for joint_index, position in enumerate(
            generate_body(5, 30 * frame_index, 330, 200) + np.eye(5)[0, :, None] * 30 * np.sin(frame_index)
        )
    ]
    skeleton = read_pose_detections([write_table(Path("a.csv"), "frame,person,joint,x,y", rows)], "a").to_skeleton()
    assert skeleton.valid.any(2).sum(0).tolist() == [40, 20]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([(10**9, 0, 0, 1, 1)], "frames, above the limit"),
        ([(0, 0, 10**6, 1, 1)], "joints, above the limit"),
        ([(0, person, 0, 1, 1) for person in range(101)], "people in one frame, above the limit"),
        ([(0, 0, 0, 1, 1), (0, 0, 0, 2, 2)], "line 3: joint 0 is given twice"),
        ([(0, 0, 0, "12 px", 1)], "line 2: `x` is '12 px'"),
    ],
)
def test_invalid_pose_table_is_rejected(rows, message):
    with pytest.raises(InputError, match=message):
        read_pose_detections([write_table(Path("a.csv"), "frame,person,joint,x,y", rows)], "a").to_skeleton()


def test_oversized_file_is_rejected_before_reading():
    with Path("a.csv").open("wb") as file:
        file.truncate(3 << 30)
    with pytest.raises(InputError, match="above the limit"):
        read_pose_detections([Path("a.csv")], "a")
