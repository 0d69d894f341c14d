import pickle
from pathlib import Path

import numpy as np
import openpyxl
import pytest

import hoi_pipeline as hoi
from hoi_pipeline.data.usage_notes import summarize_paths
from hoi_pipeline.pipeline.commands.localization import read_interactions
from tests.factories import generate_noise_images, write_file, write_table, write_video

ROOT = Path("own")
POSE_ROWS = [(frame, joint, 100 + frame, 200) for frame in range(10) for joint in ("nose", "left_wrist")]
TABLES = {
    "clips": ("clip,frames,fps,width,height", [("a", 10, 10, 640, 480)]),
    "poses/a": ("frame,joint,x,y", POSE_ROWS),
    "objects/a": ("frame,category,x1,y1,x2,y2", [(0, "cup", 100, 200, 140, 260)]),
    "labels/a": ("start_frame,end_frame,label", [(2, 7, "pour")]),
    "interactions": ("clip,start,end,category", [("a", 2, 7, "cup")]),
}


def write_dataset(root=ROOT):
    for name, (header, rows) in TABLES.items():
        write_table(root / f"{name}.csv", header, rows)


def test_every_table_may_be_a_workbook():
    write_dataset(Path("text/own"))
    for name, (header, rows) in TABLES.items():
        workbook = openpyxl.Workbook()
        for row in (header.split(","), *rows):
            workbook.active.append(row)
        (ROOT / name).parent.mkdir(parents=True, exist_ok=True)
        workbook.save(ROOT / f"{name}.xlsx")
    result = hoi.check(ROOT)
    assert result == hoi.check("text/own")
    assert (result["frames"], result["boxes"], result["segments"]) == (10, 1, {"pour": 1})
    assert (result["problems"], result["unused_files"]) == ([], {})
    assert read_interactions(ROOT, None).segments == read_interactions(Path("text/own"), None).segments


def test_check_names_every_unused_file_with_its_reason():
    write_dataset()
    expected_reasons = {
        "README.md": "not part of the dataset layout",
        "study.boris": "export the aggregated events",
        "a.mp4": "only from videos/",
        "subjects.csv": "top level",
        "interactions.xlsx": "takes precedence",
        "poses/a.xlsx": "takes precedence",
        "poses/a.c3d": "motion capture",
        "poses/b.csv": "no listed clip",
        "objects/a.foo": "not supported in objects/",
        "videos/a.srt": "subtitles",
        "videos/a.jpg": "frames",
        "old/labels/a.eaf": "only videos/",
    }
    for name in (*expected_reasons, ".DS_Store", "work/own/log.txt"):
        write_file(ROOT / name, "")
    result = hoi.check(ROOT, work=ROOT / "work")
    assert result["problems"] == []
    assert result["unused_files"].keys() == expected_reasons.keys()
    for name, reason in expected_reasons.items():
        assert reason in result["unused_files"][name]
        assert any(name in note for note in result["notes"])


@pytest.mark.parametrize("worker_count", [1, 2])
def test_check_merges_content_notes_from_workers(worker_count):
    for clip_id in "ab":
        write_video(ROOT / f"videos/{clip_id}.h264", generate_noise_images(3))
    (note,) = (note for note in hoi.check(ROOT, jobs=worker_count)["notes"] if "raw stream" in note)
    assert note.startswith("videos/a.h264, videos/b.h264: ")


def test_many_paths_are_counted_by_directory_and_suffix():
    paths = [ROOT / f"depth/{clip}/{frame}.png" for clip in range(50) for frame in range(40)]
    summary = summarize_paths([*paths, ROOT / "depth/calibration.ini"], ROOT)
    assert summary == "depth/0/0.png and 1,999 more depth/*.png, depth/calibration.ini"


def test_check_names_unused_columns_of_every_table():
    for name, (header, rows) in TABLES.items():
        write_table(ROOT / f"{name}.csv", f"{header},remark", [(*row, "ok") for row in rows])
    notes = [note for note in hoi.check(ROOT)["notes"] if "remark" in note]
    assert [name for name in TABLES if not any(f"{name}.csv" in note for note in notes)] == []


def test_check_names_unlisted_clips_of_a_multi_clip_file():
    write_table(ROOT / "clips.csv", "clip", [("a",)])
    annotations = [{"frame_dir": clip_id, "keypoint": np.ones((1, 3, 17, 2))} for clip_id in "ab"]
    write_file(ROOT / "poses/all.pkl", pickle.dumps(annotations))
    result = hoi.check(ROOT)
    assert "1 entries of multi-clip pose files belong to no listed clip: b." in result["notes"]
    assert result["unused_files"] == {}
