import json
from pathlib import Path

import numpy as np
import pytest

import hoi_pipeline as hoi
from hoi_pipeline.data.datasets.bimanual import IMAGE_SIZE, Bimanual
from hoi_pipeline.features.storage import read_clip
from tests import factories
from tests.support.built_in_datasets import read_cached_clip

TAKE_ID = "subject_1/task_3_k_pouring/take_0"


def convert_to_pixels(pattern):
    for path in Path("kit/bimacs_derived_data").glob(f"{pattern}/*.json"):
        entries = json.loads(path.read_text())
        for point in (value for entry in entries for value in entry.values() if "x" in value):
            point.update(
                {key: point[key] * scale for key, scale in zip("xywh", IMAGE_SIZE * 2, strict=True) if key in point}
            )
        factories.write_file(path, entries)


@pytest.fixture
def dataset():
    factories.write_bimanual_dataset(Path("kit"), frames=32)


def build_take():
    assert not hoi.build_cache("bimanual", root="kit").failed
    return read_clip(Path("hoi-work/bimanual/cache", f"{TAKE_ID.replace('/', '%2F')}.h5"))


@pytest.mark.parametrize("directory_name", ["body_pose", "2d_objects"])
def test_pixels_and_fractions_give_the_same_cache(directory_name, dataset):
    expected = build_take()
    convert_to_pixels(f"*/*/*/{directory_name}")
    actual = build_take()
    assert actual.skeleton.joints == pytest.approx(expected.skeleton.joints)
    assert actual.objects.boxes == pytest.approx(expected.objects.boxes)


@pytest.mark.parametrize("directory_name", ["body_pose", "2d_objects"])
def test_take_in_another_unit_fails(directory_name, dataset):
    convert_to_pixels(f"{TAKE_ID}/{directory_name}")
    failures = hoi.build_cache("bimanual", root="kit").failures
    assert list(failures) == [TAKE_ID]
    assert "Convert all files to one unit" in failures[TAKE_ID]


def test_false_detection_adds_no_person(dataset):
    expected = build_take()
    path = Path("kit/bimacs_derived_data", TAKE_ID, "body_pose/frame_3.json")
    factories.write_file(path, [{"Neck": {"x": 0.02, "y": 0.1, "confidence": 1}}, *json.loads(path.read_text())])
    actual = build_take().skeleton
    assert np.array_equal(actual.joints, expected.skeleton.joints)
    assert actual.dropped_body_count == 1


def test_cache_without_reader_revision_is_stale(dataset, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(Bimanual, "list_fingerprint_terms", lambda self: [])
        build_take()
    assert hoi.build_cache("bimanual", root="kit").done == 4
    assert hoi.build_cache("bimanual", root="kit").skipped == 4


def test_bimanual_reads_hand_tracks_3d_boxes_and_frame_rates():
    assert not hoi.build_cache("bimanual", root=factories.write_bimanual_dataset(Path("kit"))).failed
    clip = read_cached_clip("bimanual", "subject_1/task_3_k_pouring/take_1")
    assert clip.times[15] == pytest.approx(1)
    assert clip.labels[[0, 11, 12, 29, 30, 39]].T.tolist() == [[5] * 6, [0, 0, 1, 1, -1, -1]]
    first_frame_boxes = clip.instances[clip.instances.frame == 0]
    assert [first_frame_boxes.vocabulary[category] for category in first_frame_boxes.category] == ["cup", "bowl"]
    assert first_frame_boxes.box[0] == pytest.approx([0.45, 0.65, 0.55, 0.85])
    assert first_frame_boxes.box3d[1].tolist() == [10, 0, -1300, 90, 95, -1220]
    assert clip.objects.valid.sum(1).tolist() == [1] * 40
