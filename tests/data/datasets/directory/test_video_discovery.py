from pathlib import Path

import pytest

from hoi_pipeline.configs.layout import Layout
from hoi_pipeline.data.datasets.directory import DirectoryDataset
from hoi_pipeline.data.notes import collect_usage
from hoi_pipeline.errors import InputError
from hoi_pipeline.pipeline.inference.recordings import open_recordings
from tests.factories import generate_noise_images, write_file, write_video
from tests.support.label_files import BORIS_AGGREGATED


def write_videos(*names):
    content = write_video(Path("source.m2ts"), generate_noise_images(3)).read_bytes()
    for name in names:
        write_file(Path("own/videos", name), content)


def scan_videos():
    catalog = DirectoryDataset("own", Path("own")).scan()
    assert catalog.problems == []
    return {clip.id: clip.video.name for clip in catalog.clips}


def open_video_argument(path):
    return open_recordings("own", Layout, path, None, None, None)


def test_any_suffix_defines_a_clip():
    write_videos("walk/a.m2ts", "walk/b.xyz", "walk/c", "walk/2024.01.05")
    write_file(Path("own/videos/walk/README"), "Recorded in May.\n")
    write_file(Path("own/videos/walk/a.jpg"), "")
    expected_names = {"a": "a.m2ts", "b": "b.xyz", "c": "c", "2024.01.05": "2024.01.05"}
    assert scan_videos() == expected_names
    recordings = open_video_argument("own/videos/walk")
    assert {clip.id: clip.video.name for clip in recordings.clips} == expected_names
    assert "README" in recordings.warnings[0]
    assert [clip.id for clip in open_video_argument("own/videos/walk/b.xyz").clips] == ["b"]


def test_clip_table_may_include_an_unknown_suffix():
    write_videos("b.xyz")
    write_file(Path("own/clips.csv"), "clip\nb.xyz\n")
    assert scan_videos() == {"b.xyz": "b.xyz"}


def test_raw_streams_and_previews_do_not_replace_other_videos():
    write_videos("a.mp4", "a.h264", "b/preview.gif")
    for index in range(3):
        write_file(Path(f"own/videos/b/{index}.jpg"), "")
    with collect_usage() as usage:
        assert scan_videos() == {"a": "a.mp4", "b": "b"}
    assert {path.name for path in usage.unused_files} == {"a.h264", "preview.gif"}
    assert [(clip.id, clip.video.name) for clip in open_video_argument("own/videos/b").clips] == [("b", "b")]


def test_predict_rejects_a_file_that_is_not_a_video():
    with pytest.raises(InputError, match="is not a video"):
        open_video_argument(write_file(Path("notes.nfo"), "Recorded in May.\n" * 100))


def test_dataset_without_clips_names_its_files():
    write_file(Path("own/videos/all.zip"), "")
    with pytest.raises(InputError, match=r"has no clips.*archives are not supported.*all\.zip"):
        scan_videos()


def test_label_files_may_name_a_video_with_an_unknown_suffix():
    write_videos("a.xyz")
    write_file(Path("own/labels/study.tsv"), BORIS_AGGREGATED.replace("a.mp4", "a.xyz"))
    (clip,) = DirectoryDataset("own", Path("own")).scan().clips
    assert [segment.label for segment in clip.segments] == ["cut"]
