"""Label coverage, category counts and previews of `check`."""

from pathlib import Path

import pytest

import hoi_pipeline as hoi
from hoi_pipeline.data.io.video import read_frames
from hoi_pipeline.errors import InputError
from tests.factories import write_file, write_table


def test_check_reports_the_coverage_of_each_label_track(table_dataset, cli):
    rows = [("000", 0, 54, "drink", "right"), ("001", 10, 64, "call", "right"), ("000", 0, 27, "hold", "left")]
    write_table(table_dataset / "segments.csv", "clip,start,end,label,track", rows)
    assert hoi.check(table_dataset)["coverage"] == {
        "left": {"percent": 2.5, "frames": 27, "clips": 1},
        "right": {"percent": 10, "frames": 108, "clips": 2},
    }
    assert "Label track right: 10.0% of the frames are labelled, in 2 of 12 clips" in cli(
        "check", "--dataset", table_dataset
    )


def test_check_names_clips_without_a_person(table_dataset):
    rows = [(frame, 0, joint, "", "") for frame in range(90) for joint in ("head", "left_hand", "right_hand")]
    write_table(table_dataset / "poses/000.csv", "frame,person,joint,x,y", rows)
    assert hoi.check(table_dataset)["nobody"] == ["000"]


def test_preview_replaces_no_file_and_rejects_source_directories(table_dataset, cli):
    arguments = ("check", "--dataset", table_dataset, "--limit", 1, "--preview")
    for directory in ("videos/previews", "poses"):
        assert "source" in cli(*arguments, table_dataset / directory, status=2)
    assert not list(table_dataset.rglob("*.jpg"))
    image = write_file(Path("images/000.jpg"), b"user image")
    assert "--overwrite" in cli(*arguments, "images", status=2)
    assert image.read_bytes() == b"user image"
    cli(*arguments, "images", "--overwrite")
    assert image.read_bytes().startswith(b"\xff\xd8")


def test_coverage_counts_only_the_clips_checked(table_dataset, cli):
    write_table(table_dataset / "segments.csv", "clip,start_frame,end_frame,label", [("000", 0, 45, "drink")])
    assert "in 1 of 1 clips checked" in cli("check", "--dataset", table_dataset, "--limit", "1")


def test_check_counts_boxes_by_category(table_dataset, cli):
    rows = [(frame, "cup", 0, 0, 9, 9, 0.5) for frame in range(10)]
    write_table(table_dataset / "objects/000.csv", "frame,category,x1,y1,x2,y2,score", rows)
    assert list(hoi.check(table_dataset, limit=2)["categories"].items()) == [
        ("cup", {"boxes": 100, "clips": 2, "mean_score": 0.95}),
        ("phone", {"boxes": 90, "clips": 1, "mean_score": 1}),
    ]
    assert "cup 100 2 0.95" in " ".join(cli("check", "--dataset", table_dataset, "--limit", 2).split())


def test_preview_clip_writes_every_frame_of_a_clip_beyond_the_limit(video_dataset, cli):
    arguments = ("check", "--dataset", video_dataset, "--limit", 1, "--preview-clip", "0003.mp4", "--preview")
    result = cli(*arguments, "previews", "--json")
    assert result["previews"] == [str(path) for path in Path("previews").iterdir()] == ["previews/0003.mp4"]
    assert any("Run `detect` first" in note for note in result["notes"])
    source_path = video_dataset / "videos/0003.mp4"
    assert len(list(read_frames(Path("previews/0003.mp4")))) == len(list(read_frames(source_path)))
    assert "--overwrite" in cli(*arguments, "previews", status=2)
    assert "never overwritten" in cli(*arguments, source_path.parent, "--overwrite", status=2)


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"preview_clips": "000"}, "Name it with --preview"),
        ({"preview_clips": "999", "preview": "previews"}, "'999' is not a clip"),
        ({"preview": "clip.mp4"}, "takes a directory"),
    ],
)
def test_invalid_preview_options_are_rejected(table_dataset, options, expected_message):
    with pytest.raises(InputError, match=expected_message):
        hoi.check(table_dataset, **options)
