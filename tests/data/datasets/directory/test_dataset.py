import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest

import hoi_pipeline as hoi
from hoi_pipeline.data.datasets.directory import DirectoryDataset
from hoi_pipeline.features.storage import read_clip
from tests import factories
from tests.factories import write_file, write_table


def write_poses(path, frame_count=5, header="frame,joint,x,y", joints=("head", "left_hand")):
    return write_table(
        Path(path),
        header,
        [
            (frame_index, joint, 10 + frame_index, 20, frame_index / 4)[: header.count(",") + 1]
            for frame_index in range(frame_count)
            for joint in joints
        ],
    )


def test_directories_define_labels_and_split_is_deterministic():
    for label, take in np.ndindex(2, 5):
        write_poses(
            f"own/poses/{label}/{'take' if take == 0 else f'é {label}.{take}'}.csv", frame_count=2 + 5 * label + take
        )
    catalog = DirectoryDataset("own", Path("own")).scan()
    assert {"0/take", "1/take", "é 0.1"} < {clip.id for clip in catalog.clips}
    (fold,) = catalog.protocols["random"]
    assert (catalog.classes, len(fold.train), len(fold.test)) == (("0", "1"), 7, 3)
    assert "No split is given" in catalog.notes[0]


def test_clip_id_cannot_escape_the_workspace(tmp_path):
    write_poses("deep/own/poses/x.csv")
    write_table(Path("deep/own/clips.csv"), "clip", [["../../../x"]])
    assert hoi.build_cache("deep/own", work="deep/work").done == 1
    assert [path.parent for path in tmp_path.rglob("*.h5")] == [tmp_path / "deep/work/own/cache"]


def test_joint_missing_from_one_clip_is_masked():
    write_poses("own/poses/a.csv")
    write_poses("own/poses/b.csv", joints=["Head"])
    hoi.build_cache("own")
    assert read_clip(Path("hoi-work/own/cache/b.h5")).skeleton.valid[0, 0].tolist() == [True, False]


def test_mismatched_frame_counts_require_timestamps():
    factories.write_video(Path("own/videos/a.mp4"), factories.generate_noise_images(31))
    write_poses("own/poses/a.csv", frame_count=40)
    assert "40 frames, but" in hoi.build_cache("own", objects="none").failures["a"]
    write_poses("own/poses/a.csv", frame_count=6, header="frame,joint,x,y,time")
    hoi.build_cache("own")
    assert read_clip(Path("hoi-work/own/cache/a.h5")).video_frames[[0, 2, 4, 5]].tolist() == [0, 15, 30, -1]


def test_labels_in_seconds_use_frame_timestamps():
    factories.write_video(Path("own/videos/a.mp4"), factories.generate_noise_images(5), times=[0, 0.1, 0.9, 1.0, 1.1])
    write_poses("own/poses/a.csv")
    factories.write_elan_file(Path("own/videos/a.eaf"), {"hand": [(0, 900, "x"), (1000, 1200, "y")]})
    hoi.build_cache("own", objects="none")
    assert read_clip(Path("hoi-work/own/cache/a.h5")).labels[:, 0].tolist() == [0, 0, -1, 1, 1]


def test_clip_without_person_is_cached_and_counted():
    write_poses("own/poses/a.csv")
    write_table(Path("own/poses/b.csv"), "frame,joint,x,y", [(0, "head", 0, 0)])
    result = hoi.build_cache("own")
    assert (result.done, result.failures, result.counts["empty_clips"]) == (2, {}, 1)


def test_empty_clip_is_excluded_from_training(table_dataset, cli):
    write_table(table_dataset / "poses/010.csv", "frame,joint,x,y", [(0, "head", 0, 0)])
    result = cli("run", "--dataset", table_dataset, *factories.QUICK_SETTINGS, "--json")
    assert hoi.load(result["run"]).run.metadata.excluded_clips == ["010"]


def test_object_tensors_are_independent_of_label(table_dataset):
    write_file(table_dataset / "prior.yaml", "drink: [cup]\ncall: [phone]")

    def build_object_tensors():
        assert hoi.build_cache(table_dataset).done
        with h5py.File("hoi-work/tabled/cache/000.h5") as file:
            return file.attrs["label"], {
                f"{group}/{key}": array[()].tolist()
                for group in ("objects", "instances")
                for key, array in file[group].items()
            }

    original_tensors = build_object_tensors()
    write_file(table_dataset / "clips.csv", (table_dataset / "clips.csv").read_text().replace("000,drink", "000,call"))
    assert (original_tensors[0], build_object_tensors()) == ("drink", ("call", original_tensors[1]))
    assert set(original_tensors[1]["instances/category"]) == {1, 2}


def test_check_reports_every_problem_in_one_pass_and_writes_nothing(table_dataset, cli):
    rows = [line.split(",") for line in (table_dataset / "clips.csv").read_text().splitlines()]
    write_table(
        table_dataset / "clips.csv",
        ",".join([*rows[0], "split"]),
        [[*row, "test" if row_index % 5 else "train"] for row_index, row in enumerate(rows[1:])],
    )
    shutil.move(table_dataset / "poses/001.csv", table_dataset / "poses/stray.csv")
    write_file(table_dataset / "objects/002.csv", "frame,category\n")
    factories.write_video(table_dataset / "videos/003.mp4", factories.generate_noise_images(10))
    write_file(table_dataset / "segments.csv", "clip,start,end,label\n010,0,9,a\n010,8,20,b\n011,0,500,a\n")
    write_file(table_dataset / "prior.yaml", "drink: [cup, chalice]")
    report = cli("check", "--dataset", table_dataset, "--json", status=1)
    for expected_text in (
        "subject s0",
        "001 has no pose file",
        "002.csv has no header",
        "003.mp4 has 10 frames",
        "'a' (frames 0 to 9) overlaps 'b'",
        "run to frame 500",
    ):
        assert any(expected_text in problem for problem in report["problems"]), expected_text
    assert all(expected_text in " ".join(report["notes"]) for expected_text in ("stray.csv", "chalice"))
    assert (report["classes"], report["near_hand"]) == ({"call": 6, "drink": 6}, pytest.approx(50, abs=10))
    assert not Path("hoi-work").exists()


def test_check_notes_joints_outside_the_image_and_renders_previews(video_dataset, cli):
    write_file(
        video_dataset / "poses/0001.csv",
        (video_dataset / "poses/0001.csv").read_text().replace(",0,neck,", ",0,neck,9"),
    )
    assert "outside the" in cli("check", "--dataset", video_dataset, "--preview", "previews", "--limit", 2)
    assert sorted(path.name for path in Path("previews").iterdir()) == ["0001.jpg", "0002.jpg"]
