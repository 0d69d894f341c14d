from pathlib import Path

import pytest

from hoi_pipeline.data.dataset import Clip
from hoi_pipeline.data.datasets.directory.duplicates import find_duplicate_clips
from tests.factories import write_file


@pytest.mark.parametrize("content", ["", "frame,joint,x,y\n", "frame,joint,x,y\n0,head,0,0\n1,head,0,0\n"])
def test_identical_empty_pose_files_are_not_duplicates(content):
    assert (
        find_duplicate_clips([Clip(id=name, poses=(write_file(Path(f"{name}.csv"), content),)) for name in "ab"]) == []
    )


def test_duplicate_videos_must_match_in_every_byte():
    contents = {"a": "x" * 20_000, "b": "x" * 20_000, "c": "y" + "x" * 19_999}
    clips = [Clip(id=name, video=write_file(Path(f"{name}.mp4"), content)) for name, content in contents.items()]
    assert find_duplicate_clips(clips) == [["a", "b"]]
