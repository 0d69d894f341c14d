import tracemalloc
from pathlib import Path

import numpy as np
import pytest

import hoi_pipeline as hoi
from hoi_pipeline.features.storage import read_clip
from hoi_pipeline.pipeline.stages import conventions
from hoi_pipeline.pipeline.stages.cache import CacheStage
from hoi_pipeline.pipeline.workspace.workspace import open_workspace
from tests import factories
from tests.factories import write_file, write_table
from tests.support.three_joint_dataset import BOX_HEADER, FRACTIONS, PIXELS, write_dataset


def read_cached_clip(clip):
    return read_clip(Path(f"hoi-work/own/cache/{clip}.h5"))


@pytest.mark.parametrize(
    ("name", "content"),
    [("a.csv", "frame,joint,x,y\n"), ("a.csv", "frame,joint,x,y,z\n3,head,,,\n"), ("a.json", "[]")],
)
def test_clip_with_nobody_has_dataset_layout_labels_and_boxes(name, content, cli):
    write_dataset({"a": [], "b": np.column_stack([FRACTIONS, np.ones(3)])}, "frame,joint,x,y,z")
    Path("own/poses/a.csv").unlink()
    write_file(Path("own/poses", name), content)
    write_table(Path("own/objects/a.csv"), BOX_HEADER, [(2, "cup", 64, 48, 320, 240)])
    write_table(Path("own/segments.csv"), "clip,start_frame,end_frame,label", [("a", 1, 3, "leave")])
    assert "nobody in any frame: a." in cli("build-cache", "--dataset", "own")
    clip = read_cached_clip("a")
    assert clip.skeleton.joints.shape == (4, 1, 3, 3)
    assert not clip.skeleton.valid.any()
    assert clip.skeleton.layout == read_cached_clip("b").skeleton.layout
    assert clip.labels[:, 0].tolist() == [-1, 0, 0, -1]
    assert clip.instances.box[0] == pytest.approx([0.1, 0.1, 0.5, 0.5])


@pytest.mark.parametrize("frame_count", [0, 3])
def test_kinect_clip_with_nobody_is_cached(frame_count):
    factories.write_ntu_dataset(Path("datasets/ntu60"))
    path = min(Path("datasets/ntu60").rglob("*.skeleton"))
    write_file(path, factories.format_kinect_text([[]] * frame_count))
    result = hoi.build_cache("ntu60", objects="none")
    assert (result.failed, result.counts["empty_clips"]) == (0, 1)


@pytest.mark.parametrize("outlier", [2.1, -0.3, 40])
@pytest.mark.parametrize("is_projection", [False, True])
def test_off_screen_joint_keeps_fractions(outlier, is_projection):
    points = FRACTIONS.copy()
    points[2, 1] = outlier
    if is_projection:
        write_dataset({"a": np.column_stack([np.ones((3, 3)), points])}, "frame,joint,x,y,z,u,v")
    else:
        write_dataset({"a": points})
    hoi.build_cache("own")
    assert read_cached_clip("a").skeleton.pixels[0, 0] == pytest.approx(points * (640, 480))


def test_mostly_off_screen_clips_follow_dataset_in_worker_processes():
    offsets = np.array([[0], [1], [1]])  # One joint stays inside the image.
    poses = {"a": FRACTIONS + 3 * offsets, "b": FRACTIONS - offsets, "c": FRACTIONS, "d": FRACTIONS, "e": FRACTIONS}
    write_dataset(poses)
    hoi.build_cache("own", jobs=2)
    for clip, points in poses.items():
        assert read_cached_clip(clip).skeleton.pixels[0, 0] == pytest.approx(points * (640, 480))


def test_centered_coordinates_have_no_pixels():
    write_dataset({"a": FRACTIONS - 0.6})
    hoi.build_cache("own")
    assert read_cached_clip("a").skeleton.pixels is None


@pytest.mark.parametrize(("majority", "minority"), [(PIXELS, FRACTIONS), (FRACTIONS, PIXELS)])
def test_contradicting_pose_file_fails_and_names_both_files(majority, minority):
    write_dataset({"a": minority})
    hoi.build_cache("own")
    write_dataset({"a": minority, "b": majority, "c": majority})
    failures = hoi.build_cache("own").failures
    assert list(failures) == ["a"]
    assert "a.csv has joints in" in failures["a"]
    assert "b.csv" in failures["a"] or "c.csv" in failures["a"]


def test_box_unit_is_inferred_for_dataset():
    write_dataset(dict.fromkeys("abcd", PIXELS))
    for clip, right in {"a": 0.5, "b": 0.5, "c": 2.1, "d": 320}.items():
        write_table(Path(f"own/objects/{clip}.csv"), BOX_HEADER, [(0, "cup", 0.25, 0.25, right, 0.5)])
    failures = hoi.build_cache("own").failures
    assert list(failures) == ["d"]
    assert "d.csv has boxes in pixels" in failures["d"]
    assert read_cached_clip("c").instances.box[0] == pytest.approx([0.25, 0.25, 1, 0.5])


@pytest.mark.parametrize(("points", "box"), [(PIXELS, (0.1, 0.1, 0.5, 0.5)), (FRACTIONS, (64, 48, 320, 240))])
def test_fractions_with_boxes_require_image_size(points, box):
    write_dataset({"a": points}, size=("", ""))
    write_table(Path("own/objects/a.csv"), BOX_HEADER, [(0, "cup", *box)])
    assert "`width` and `height`" in hoi.build_cache("own").failures["a"]


def test_summaries_are_memoized_and_extend_only_affected_fingerprints(monkeypatch):
    write_dataset({"a": FRACTIONS, "b": FRACTIONS * [[1], [1], [4]]})
    hoi.build_cache("own")
    monkeypatch.setattr(conventions, "summarize_poses", None)
    stage = CacheStage(open_workspace("own"))
    assert [bool(stage.survey.list_fingerprint_terms(clip)) for clip in stage.workspace.catalog.clips] == [False, True]
    assert hoi.build_cache("own").skipped == 2


OUTLYING_FRAMES = (0, 2_999_999)
CVAT_BOXES = "".join(f'<box frame="{frame}" xtl="10" ytl="20" xbr="40" ybr="60"/>' for frame in OUTLYING_FRAMES)
MMPOSE_BODY = {"keypoints": [[50, 60]] * 17, "keypoint_scores": [1] * 17}
OUTLYING_FILES = {
    "table": (
        "poses/a.csv",
        "frame,time,joint,x,y\n"
        + "".join(f"{frame},{frame / 30},{joint},50,60\n" for frame in OUTLYING_FRAMES for joint in range(17)),
    ),
    "deeplabcut": ("poses/a.csv", "scorer,n,n\nbodyparts,nose,nose\ncoords,x,y\n0,50,60\n2999999,50,60\n"),
    "alphapose": (
        "poses/a.json",
        [{"image_id": f"{frame}.jpg", "keypoints": [50, 60, 1] * 17} for frame in OUTLYING_FRAMES],
    ),
    "mmpose": ("poses/a.json", [{"frame_id": frame, "instances": [MMPOSE_BODY]} for frame in OUTLYING_FRAMES]),
    "openpose": ("poses/a/a_000002999999_keypoints.json", {"people": [{"pose_keypoints_2d": [50, 60, 1] * 25}]}),
    "boxes": ("objects/a.csv", f"{BOX_HEADER}\n2999999,cup,10,20,40,60\n"),
    "cvat": ("objects/a.xml", f'<annotations><track label="cup">{CVAT_BOXES}</track></annotations>'),
}


@pytest.mark.parametrize("file_format", OUTLYING_FILES)
def test_outlying_frame_number_is_rejected_before_allocation(file_format):
    name, content = OUTLYING_FILES[file_format]
    write_file(Path("own", name), content)
    if name.startswith("objects"):
        write_table(Path("own/poses/a.csv"), "frame,joint,x,y", [(0, "head", 50, 60)])
    tracemalloc.start()
    try:
        failures = hoi.build_cache("own").failures
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert "frame 2,999,999 after a gap" in failures["a"]
    assert peak_bytes < 20e6


def test_stated_length_allows_long_gap():
    write_table(Path("own/poses/a.csv"), "frame,joint,x,y", [(110_000, "head", 50, 60)])
    write_table(Path("own/clips.csv"), "clip,frames", [("a", 110_001)])
    assert hoi.build_cache("own", slots=1).counts["frames"] == 110_001
