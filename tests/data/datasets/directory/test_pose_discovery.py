"""The output files of DeepLabCut, SLEAP and MMPose, from their names to their values."""

import itertools
from pathlib import Path

import h5py
import numpy as np
import pytest

from hoi_pipeline.data.datasets.directory import DirectoryDataset, parsed_poses
from hoi_pipeline.data.datasets.directory.pose_discovery import parse_pose_path
from hoi_pipeline.data.notes import collect_usage
from hoi_pipeline.errors import InputError
from hoi_pipeline.features.alignment import align_skeleton
from hoi_pipeline.pipeline.stages.conventions import resolve_conventions
from tests.factories import write_file, write_table

STEM = "cage1DLC_resnet50_demoJan5shuffle1_1000"
NOSE = 1
"""The index among the sorted body parts."""


def build_data_frame(individuals=("mouse1", "mouse2"), offset=0.0):
    columns = list(itertools.product(["net"], individuals, ("nose", "left_paw", "right_paw"), ("x", "y", "likelihood")))
    points = np.array([[100, 50, 0.9], [110, 70, 0.9], [120, 90, 0.9]])
    row = np.ravel([points + np.array([200 * index + offset, 0, 0]) for index in range(len(individuals))])
    return columns, np.tile(row, (3, 1))


def write_csv(stem, columns, values):
    level_names = ("scorer", "individuals", "bodyparts", "coords")
    levels = [(name, *level) for name, level in zip(level_names, zip(*columns, strict=True), strict=True)]
    rows = [(index, *row) for index, row in enumerate(values)]
    write_table(Path(f"poses/{stem}.csv"), ",".join(levels[0]), levels[1:] + rows)


def write_fixed_hdf5(columns, blocks):
    Path("poses").mkdir()
    with h5py.File(f"poses/{STEM}_el.h5", "w") as file:
        group = file.create_group("df_with_missing")
        group.attrs["nblocks"] = len(blocks)
        group["axis1"] = np.arange(3)
        remaining_columns = iter(columns)
        for index, values in enumerate(blocks):
            group[f"block{index}_values"] = values
            group.attrs[f"block{index}_items_nlevels"] = 4
            for level, names in enumerate(zip(*itertools.islice(remaining_columns, values.shape[1]), strict=True)):
                distinct_names, codes = np.unique(np.array(names, np.bytes_), return_inverse=True)
                group[f"block{index}_items_level{level}"] = distinct_names
                group[f"block{index}_items_label{level}"] = codes


def open_dataset():
    dataset = DirectoryDataset("own", Path())
    (clip,) = dataset.scan().clips
    assert clip.id == "cage1"
    return dataset, clip


def read_skeleton():
    dataset, clip = open_dataset()
    return align_skeleton(clip, dataset.read_skeleton(clip), None).skeleton


@pytest.mark.parametrize(
    "name",
    [
        f"{STEM}_el_filtered.h5",
        "cage1DeepCut_resnet50_demoJan5shuffle1_1000.csv",
        "cage1_superanimal_topviewmouse_hrnet_w32_fasterrcnn_resnet50_fpn_v2.csv",
        "labels.v001.000_cage1.analysis.csv",
        "cage1.mp4.predictions.000_cage1.analysis.csv",
        "cage1.mp4.predictions.analysis.csv",
        "cage1.analysis.csv",
    ],
)
def test_clip_name_is_the_video_name(name):
    assert parse_pose_path((), Path(name)).names[0] == "cage1"


@pytest.mark.parametrize("stem", ["cage1DeepCut_resnet50_1000", "cage1_superanimal_topviewmouse_hrnet_w32"])
def test_other_deeplabcut_names_are_read(stem):
    write_csv(stem, *build_data_frame(["animal0"]))
    skeleton = read_skeleton()
    assert skeleton.valid.shape == (3, 1, 3)
    assert skeleton.joints[0, 0, NOSE].tolist() == [100, 50]


def test_filtered_table_is_used_and_other_files_are_reported():
    write_csv(STEM, *build_data_frame(["mouse1"]))
    write_csv(f"{STEM}_filtered", *build_data_frame(["mouse1"], offset=0.5))
    side_files = [f"{STEM}{ending}" for ending in (".h5", "_filtered.h5", "_meta.pickle", "_filtered_skeleton.csv")]
    for name in side_files:
        write_file(Path("poses", name), "")
    with collect_usage() as usage:
        assert read_skeleton().joints[0, 0, NOSE].tolist() == [100.5, 50]
    reasons = {path.name: reason for path, reason in usage.unused_files.items()}
    assert reasons.keys() == {f"{STEM}.csv", *side_files}
    assert "filtered" in reasons[f"{STEM}.csv"]


def test_fixed_layout_is_read_from_all_blocks():
    columns, values = build_data_frame()
    write_fixed_hdf5(columns, [values[:, :4], values[:, 4:].astype(np.float32)])
    skeleton = read_skeleton()
    assert skeleton.valid.shape == (3, 2, 3)
    assert skeleton.joints[0, :, NOSE].tolist() == [[100, 50], [300, 50]]


def test_fixed_layout_with_non_numeric_block_is_rejected():
    columns, values = build_data_frame()
    write_fixed_hdf5(columns, [values.astype(np.bytes_)])
    with pytest.raises(InputError, match="text or pickled objects"):
        read_skeleton()


def test_short_table_is_padded_to_the_stated_length():
    write_csv(f"{STEM}_el", *build_data_frame())
    write_file(Path("clips.csv"), "clip,frames\ncage1,5\n")
    assert read_skeleton().valid.sum((1, 2)).tolist() == [6, 6, 6, 0, 0]


def test_points_of_no_individual_are_reported():
    columns, values = build_data_frame(["pup1", "single"])
    columns[9:] = [("net", "single", f"adult_{name}", coordinate) for *_, name, coordinate in columns[9:]]
    write_csv(f"{STEM}_el", columns, values)
    with collect_usage() as usage:
        assert read_skeleton().valid.shape == (3, 1, 3)
    assert "adult_nose, adult_left_paw, adult_right_paw" in " ".join(usage.unused_content)


@pytest.mark.parametrize(
    ("name", "message"), [("tracks", "SLEAP.*Export Analysis CSV"), ("data", "unsupported format")]
)
def test_other_hdf5_formats_are_named_as_unsupported(name, message):
    Path("poses").mkdir()
    with h5py.File("poses/cage1.h5", "w") as file:
        file[name] = np.ones((2, 2, 2, 2))
    with pytest.raises(InputError, match=message):
        read_skeleton()


def write_mmpose(links, frame_count=2):
    metadata = {"keypoint_id2name": dict(enumerate(["nose", "left_wrist", "right_wrist"])), "skeleton_links": links}
    instance = {"keypoints": [[320, 100], [380, 300], [260, 300]], "keypoint_scores": [0.9] * 3}
    frames = [{"frame_id": index + 1, "instances": [instance]} for index in range(frame_count)]
    write_file(Path("poses/results_cage1.json"), {"meta_info": metadata, "instance_info": frames})


@pytest.mark.parametrize("links", [[[0, 1], [0, 2]], [[1, 0], [1, 2], [2, 0]], {"__ndarray__": [[0, 1], [0, 2]]}])
def test_skeleton_links_become_bones(links):
    write_mmpose(links)
    layout = read_skeleton().layout
    assert layout.names == ("left_wrist", "nose", "right_wrist")
    assert layout.parents == (1, -1, 1)


def test_only_caches_that_gain_bones_become_stale():
    def list_fingerprint_terms():
        dataset, clip = open_dataset()
        return resolve_conventions(dataset, [clip]).list_fingerprint_terms(clip)

    write_mmpose([])
    assert list_fingerprint_terms() == []
    write_mmpose([[0, 1]])
    assert list_fingerprint_terms() == ["bones"]
    write_file(Path("layout.yaml"), "names: [nose, left_wrist, right_wrist]")
    assert list_fingerprint_terms() == []


def test_surveyed_file_is_not_parsed_again(monkeypatch):
    write_mmpose([[0, 1]], frame_count=1500)
    expected = read_skeleton()
    dataset, clip = open_dataset()
    resolve_conventions(dataset, [clip], Path("index"))
    monkeypatch.setattr(parsed_poses, "read_pose_detections", None)
    skeleton = dataset.read_skeleton(clip)
    assert skeleton.layout == expected.layout
    assert np.array_equal(skeleton.joints, expected.joints)
    assert not list(Path("index").rglob("*.npz"))
