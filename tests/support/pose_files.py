"""Writers of the same two people in every supported pose format."""

import pickle
from pathlib import Path

import h5py
import numpy as np

from hoi_pipeline.configs.layout import load_packaged_layout
from hoi_pipeline.data.datasets.directory import DirectoryDataset
from tests.factories import generate_body, write_file, write_table

JOINT_NAMES = load_packaged_layout("coco-17").names


ACTOR_JOINTS = np.array(
    [
        generate_body(17, 200 + frame_index, 240, 200) + 20 * np.sin(frame_index) * (np.arange(17) == 9)[:, None]
        for frame_index in range(8)
    ]
).round(2)


BYSTANDER_JOINTS = generate_body(17, 500, 240, 150).round(2)


# Frame 0 has no person, and the order of the two people alternates.
PEOPLE_BY_FRAME = [[]] + [
    [ACTOR_JOINTS[frame_index], BYSTANDER_JOINTS][:: (-1) ** frame_index] for frame_index in range(1, 8)
]


def flatten_keypoints(person):
    return np.column_stack([person, np.full(17, 0.9)]).ravel().tolist()


def write_pose_table():
    rows = [
        (frame_index, person_index, name, *position)
        for frame_index, people in enumerate(PEOPLE_BY_FRAME)
        for person_index, joints in enumerate(people)
        for name, position in zip(JOINT_NAMES, joints, strict=True)
    ]
    write_table(Path("poses/my clip.csv"), "frame,person,joint,x,y", rows)


def write_openpose(directory="poses/my clip"):
    for frame_index, people in enumerate(PEOPLE_BY_FRAME):
        content = {
            "people": [
                {"person_id": [-1], "pose_keypoints_2d": flatten_keypoints(joints), "hand_left_keypoints_2d": []}
                for joints in people
            ]
        }
        write_file(Path(directory, f"my clip_{frame_index:012}_keypoints.json"), content)


def write_openpose_without_subdirectory():
    write_openpose("poses")


def write_alphapose():
    entries = [
        {"image_id": f"{frame_index}.jpg", "keypoints": flatten_keypoints(joints), "score": 2.7, "idx": [[0.0]]}
        for frame_index, people in enumerate(PEOPLE_BY_FRAME)
        for joints in people
    ]
    write_file(Path("poses/my clip/alphapose-results.json"), entries[::-1])


def build_mmpose_frames(first_frame_id):
    false_positive = {"keypoints": BYSTANDER_JOINTS.tolist(), "keypoint_scores": [0.02] * 17}
    return [
        {
            "frame_id": frame_index + first_frame_id,
            "instances": [{"keypoints": joints.tolist(), "keypoint_scores": [0.9] * 17} for joints in people]
            or [false_positive],
        }
        for frame_index, people in enumerate(PEOPLE_BY_FRAME)
    ]


def write_mmpose_demo():
    write_file(
        Path("poses/results_my clip.json"),
        {"meta_info": {"keypoint_id2name": dict(enumerate(JOINT_NAMES))}, "instance_info": build_mmpose_frames(1)},
    )


def write_mmpose_inferencer():
    write_file(Path("poses/my clip.json"), build_mmpose_frames(0))


def build_joint_array():
    return np.array([people or np.zeros((2, 17, 2)) for people in PEOPLE_BY_FRAME])


def write_pyskl(protocol=4):
    entry = {
        "frame_dir": "my clip",
        "label": np.int64(3),
        "img_shape": (480, 640),
        "keypoint": build_joint_array().swapaxes(0, 1),
    }
    write_file(
        Path("poses/all.pkl"),
        pickle.dumps({"split": {"train": ["my clip"]}, "annotations": [entry]}, protocol),
    )


def write_pyskl_protocol_2():
    write_pyskl(2)


def write_pyskl_protocol_5():
    write_pyskl(5)


def build_deeplabcut_columns():
    columns = [
        ("net", individual, name, coordinate)
        for individual in "ab"
        for name in JOINT_NAMES
        for coordinate in ("x", "y", "likelihood")
    ]
    values = np.concatenate(
        [np.where(build_joint_array(), build_joint_array(), np.nan), np.full((8, 2, 17, 1), 0.9)], -1
    ).reshape(8, -1)
    return [*columns, ("net", "single", "cup", "x")], np.column_stack([values, np.ones(8)])


def write_deeplabcut_csv():
    columns, values = build_deeplabcut_columns()
    levels = [
        (name, *level)
        for name, level in zip(
            ("scorer", "individuals", "bodyparts", "coords"), zip(*columns, strict=True), strict=True
        )
    ]
    rows = [
        (frame_index, *("" if np.isnan(value) else value for value in row)) for frame_index, row in enumerate(values)
    ]
    write_table(Path("poses/my clipDLC_resnet50_1.csv"), ",".join(levels[0]), levels[1:] + rows)


def write_deeplabcut_hdf5():
    columns, values = build_deeplabcut_columns()
    Path("poses").mkdir()
    with h5py.File("poses/my clipDLC_resnet50_1.h5", "w") as file:
        rows = np.array(list(enumerate(values)), [("index", "i8"), ("values_block_0", "f8", (len(columns),))])
        file.create_dataset("df_with_missing/table", data=rows).attrs["values_block_0_kind"] = np.bytes_(
            pickle.dumps(columns, 0)
        )


def read_only_skeleton():
    dataset = DirectoryDataset("own", Path())
    (clip,) = dataset.scan().clips
    assert clip.id == "my clip"
    return dataset.read_skeleton(clip)


POSE_WRITERS = [
    write_pose_table,
    write_openpose,
    write_openpose_without_subdirectory,
    write_alphapose,
    write_mmpose_demo,
    write_mmpose_inferencer,
    write_pyskl,
    write_pyskl_protocol_2,
    write_pyskl_protocol_5,
    write_deeplabcut_csv,
    write_deeplabcut_hdf5,
]
