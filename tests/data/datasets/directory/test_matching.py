import shutil
from pathlib import Path

import openpyxl
import pytest

from hoi_pipeline.data.datasets.directory import DirectoryDataset
from hoi_pipeline.data.io.tables import read_table
from hoi_pipeline.errors import InputError
from tests.factories import write_file


def scan_files(*paths, clips=None):
    """Scan a dataset whose files each contain their own path."""
    for path in paths:
        write_file(Path("own", path), path)
    if clips:
        write_file(Path("own/clips.csv"), clips)
    return DirectoryDataset("own", Path("own")).scan()


def get_paths(catalog):
    return {
        clip.id: [path.relative_to("own").as_posix() for path in (clip.video, *clip.poses, *clip.objects) if path]
        for clip in catalog.clips
    }


def write_workbook(path, **worksheets):
    workbook = openpyxl.Workbook()
    for name, rows in worksheets.items():
        worksheet = workbook.create_sheet(name)
        for row in rows:
            worksheet.append(row)
    path.parent.mkdir(parents=True, exist_ok=True)
    workbook.save(path)
    return path


@pytest.mark.parametrize("path", ["videos/anna/take2.mp4", "poses/anna/take2.csv", "objects/anna/take2.csv"])
@pytest.mark.parametrize("separator", ["/", "\\"])
def test_listed_clip_never_gets_file_of_another_directory(path, separator):
    anna, ben = (f"{name}{separator}take2" for name in ("anna", "ben"))
    assert get_paths(scan_files(path, clips=f"clip\n{anna}\n{ben}\n")) == {anna: [path], ben: []}
    assert get_paths(scan_files(clips=f"clip\n{ben}\n")) == {ben: []}


@pytest.mark.parametrize("path", ["poses/2/1/a.csv", "poses/1/1/a.csv", "poses/3/a.csv"])
def test_numeric_directories_are_compared_in_order(path):
    assert get_paths(scan_files(path, clips="clip,subject\n1/2/a,3\n")) == {"1/2/a": []}


def test_unlisted_clip_never_gets_file_of_another_directory():
    drink = ["videos/drink/1.mp4", "poses/drink/1.csv", "objects/drink/1.csv"]
    catalog = scan_files(*drink, "videos/wave/1.mp4")
    assert get_paths(catalog) == {"drink/1": drink, "wave/1": ["videos/wave/1.mp4"]}
    shutil.rmtree("own/videos/drink")
    shutil.rmtree("own/poses")
    catalog = scan_files()
    assert get_paths(catalog) == {"1": ["videos/wave/1.mp4"]}
    assert "objects/drink/1.csv" in catalog.notes[0]


def test_label_selects_video_and_video_directory_excludes_other_files():
    catalog = scan_files("videos/drink/1.mp4", "videos/wave/1.mp4", "objects/drink/1.csv", clips="clip,label\n1,wave\n")
    assert get_paths(catalog) == {"1": ["videos/wave/1.mp4"]}


@pytest.mark.parametrize("clip_id", [None, "a", "a.mp4", "drink/a", "videos/train/drink/a.mp4", "C:\\data\\a.mp4"])
def test_files_match_across_directory_depths(clip_id):
    paths = ["videos/train/drink/a.mp4", "poses/Drink/a.csv", "objects/a.csv"]
    assert list(get_paths(scan_files(*paths, clips=clip_id and f"clip\n{clip_id}\n")).values()) == [paths]


def test_file_that_matches_two_clips_is_an_error():
    catalog = scan_files("videos/drink/1.mp4", "videos/wave/1.mp4", "objects/1.csv")
    assert set(catalog.failures) == {"drink/1", "wave/1"}
    assert "1.csv matches several clips: drink/1, wave/1" in catalog.problems[0]


@pytest.mark.parametrize("other_paths", [[], ["poses/0001.csv"], ["poses/0001.csv", "poses/0002.csv"]])
def test_two_videos_with_one_name_are_an_error(other_paths):
    catalog = scan_files("videos/0001.mp4", "videos/0002.mp4", "videos/0002.mov", *other_paths)
    assert [clip.id for clip in catalog.clips] == ["0001"]
    assert catalog.problems == [catalog.failures["0002"]]
    assert "0002.mov, own/videos/0002.mp4" in catalog.problems[0]


def test_listed_suffix_selects_one_of_two_videos():
    catalog = scan_files("videos/2.mp4", "videos/2.mov", clips="clip\n2.mov\n2.mp4\n")
    assert get_paths(catalog) == {"2.mov": ["videos/2.mov"], "2.mp4": ["videos/2.mp4"]}


def test_leading_zeros_are_restored_from_file_names():
    catalog = scan_files("videos/007.mp4", "videos/8.mp4", "videos/08.mp4", "videos/000.mp4", clips="clip\n7.0\n8\n0\n")
    assert get_paths(catalog) == {"000": ["videos/000.mp4"], "007": ["videos/007.mp4"], "8": ["videos/8.mp4"]}
    with pytest.raises(InputError, match="clip 7 could be any of 007, 07"):
        scan_files("videos/07.mp4", clips="clip\n7\n")


def test_workbook_is_read_like_csv():
    rows = [["Study"], [], ["Clip", "Label", "Participant ID", "FPS"], [1, "a", 1, 29.97], ["002", "b", 2, 30]]
    write_workbook(Path("own/clips.xlsx"), readme=[["Recorded in May"]], data=rows)
    catalog = scan_files("videos/001.mp4", "videos/002.mp4")
    assert [(clip.id, clip.subject, clip.fps) for clip in catalog.clips] == [("001", "1", 29.97), ("002", "2", 30)]
    assert list(catalog.protocols) == ["cross-subject"]
    catalog = scan_files(clips="clip\n001\n")
    assert [clip.id for clip in catalog.clips] == ["001"]
    assert "clips.xlsx is not read" in catalog.notes[0]


def test_ambiguous_or_corrupt_workbook_is_rejected():
    path = write_workbook(Path("clips.xlsx"), may=[["clip"], ["a"]], june=[["clip"], ["b"]])
    with pytest.raises(InputError, match="several worksheets: may, june"):
        read_table(path, ["clip"])
    with pytest.raises(InputError, match="not a readable workbook"):
        read_table(write_file(path, path.read_bytes()[:200]), ["clip"])


@pytest.mark.parametrize("character", ["\0", "\x01", "\x1b", "\x7f"])
@pytest.mark.parametrize("row", ["b{}c,x,s", "b,x{},s", "b,x,{}s"])
def test_control_character_is_rejected_with_its_line(character, row):
    with pytest.raises(InputError, match=rf"clips.csv, line 3: .*control character U\+{ord(character):04X}"):
        scan_files(clips=f"clip,label,subject\na,x,s\n{row.format(character)}\n")


def test_row_with_invalid_video_properties_is_a_failure():
    catalog = scan_files(clips="clip,fps\na,30\na,25\nb,0\nc,30\nc,30\nTotal,99999\n")
    assert [clip.id for clip in catalog.clips] == ["c"]
    assert set(catalog.failures) == {"a", "b"}
    assert len(catalog.problems) == 3


def test_spellings_on_free_text_track_are_not_problems():
    rows = ["a,0,5,drink,action", "a,0,5,Looks away,comments", "a,6,9,looks away.,comments"]
    write_file(Path("own/segments.csv"), "\n".join(["clip,start_frame,end_frame,label,track", *rows, ""]))
    assert scan_files(clips="clip\na\n").problems == []
