from pathlib import Path

import pytest

import hoi_pipeline as hoi
from hoi_pipeline.errors import InputError
from hoi_pipeline.features.image_bounds import JointCounts
from hoi_pipeline.pipeline.stages import cache_worker
from hoi_pipeline.pipeline.stages.cache_reader import CacheReader
from hoi_pipeline.pipeline.workspace.workspace import open_workspace
from tests.factories import write_table

JOINT_COUNT = 20


def write_dataset(outside_counts, size=(640, 480), outside_x=900):
    for clip, outside_count in outside_counts.items():
        rows = [(0, joint, outside_x if joint < outside_count else 100, 100 + joint) for joint in range(JOINT_COUNT)]
        write_table(Path(f"own/poses/{clip}.csv"), "frame,joint,x,y", rows)
    write_table(Path("own/clips.csv"), "clip,label,width,height", [(clip, "wave", *size) for clip in outside_counts])


@pytest.mark.parametrize("outside_x", [900, -900])
def test_clip_with_every_joint_outside_fails(outside_x):
    write_dataset({"a": 20, "b": 19, "c": 0}, outside_x=outside_x)
    failures = hoi.build_cache("own").failures
    assert list(failures) == ["a"]
    assert "a.csv has every joint outside the image" in failures["a"]


def test_dataset_with_nearly_all_joints_outside_fails_until_corrected():
    write_dataset({"a": 19, "b": 19})
    for _ in range(2):
        result = hoi.build_cache("own")
        assert (result.done, result.skipped, result.failed) == (0, 0, 2)
        assert "95% of the dataset's joints" in result.failures["a"]
    with pytest.raises(InputError, match="2 of 2 clips"):
        CacheReader(open_workspace("own"), None, partial=False)
    write_dataset({"a": 19, "b": 19}, size=(1280, 720))
    assert hoi.build_cache("own").done == 2
    assert hoi.build_cache("own").skipped == 2


def test_existing_cache_file_is_checked_and_kept(monkeypatch):
    write_dataset({"a": 20, "b": 0})
    with monkeypatch.context() as patch:
        patch.setattr(cache_worker, "count_joints", lambda clip, cached: JointCounts())
        assert hoi.build_cache("own").done == 2
    Path("hoi-work/own/index/cache.joint-counts.json").unlink()
    result = hoi.build_cache("own")
    assert (result.skipped, list(result.failures)) == (1, ["a"])
    assert hoi.status("own")["datasets"]["own"]["stages"]["cache"]["failed"] == 1
    assert Path("hoi-work/own/cache/a.h5").exists()


def test_unknown_image_size_is_accepted():
    write_dataset({"a": 20}, size=("", ""), outside_x=-900)
    assert hoi.build_cache("own").done == 1


@pytest.mark.parametrize(
    ("outside_counts", "expected"), [({"a": 20, "b": 0}, "every joint"), ({"a": 19, "b": 19}, "95% of the dataset's")]
)
def test_check_reports_a_problem(outside_counts, expected):
    write_dataset(outside_counts)
    (problem,) = hoi.check("own")["problems"]
    assert expected in problem
