import shutil
from pathlib import Path

import numpy as np
import pytest

import hoi_pipeline as hoi
from hoi_pipeline.data.datasets.ikea_asm import IkeaAsm
from tests import factories
from tests.support.built_in_datasets import read_cached_clip

CAMERA_DIRECTORY = Path("ikea/Lack_Side_Table/0000_oak_table_01_01_2019/dev3")


def create_dataset():
    return IkeaAsm("ikea-asm", factories.write_ikea_dataset(Path("ikea"), frames=28))


def test_logits_become_confidences_and_visibility_masks_joints():
    dataset = create_dataset()
    logits = [12, 0, -2, -1000, *[5] * 13]
    person = {
        "pose_keypoints_2d": np.column_stack([factories.generate_body(17, 960, 540, 600), logits]).ravel().tolist(),
        "keypoint_visibility": [1] * 16 + [0],
        "boxes": [800, 240, 1120, 840],
    }
    placeholder = {"pose_keypoints_2d": [0] * 51, "keypoint_visibility": [0] * 17, "boxes": [0] * 4}
    for path, entry in zip(sorted(CAMERA_DIRECTORY.rglob("*_keypoints.json")), (person, placeholder), strict=False):
        factories.write_file(path, {"people": [entry]})
    skeleton = dataset.read_skeleton(dataset.scan().clips[0])
    assert skeleton.valid[0, 0].tolist() == [True] * 16 + [False]
    assert skeleton.scores[0, 0, :3] == pytest.approx([1, 0.5, 0.119], abs=1e-3)
    assert not skeleton.valid[1].any()


@pytest.mark.parametrize(("first_id", "first_image_id"), [(1, 1), (0, 1), (0, 0), (100, 100)])
def test_manual_and_pseudo_ground_truth_are_merged(first_id, first_image_id):
    dataset = create_dataset()
    shutil.rmtree(CAMERA_DIRECTORY / "seg")
    manual = {
        "images": [{"id": 0, "file_name": "000005.jpg"}],
        "annotations": [{"image_id": 0, "category_id": 1, "bbox": [10, 20, 30, 40]}],
    }
    pseudo = {
        "images": [{"id": first_id + index, "file_name": f"00000{6 + index}.jpg"} for index in range(2)],
        "annotations": [{"image_id": first_image_id, "category_id": 2, "bbox": [50, 60, 10, 10]}],
    }
    factories.write_file(CAMERA_DIRECTORY / "manual_coco_format.json", manual)
    factories.write_file(CAMERA_DIRECTORY / "pseudo_gt_coco_format.json", pseudo)
    boxes = dataset.read_objects(dataset.scan().clips[0])
    assert boxes.frame.tolist() == [5, 6]
    assert boxes.box.tolist() == [[10, 20, 40, 60], [50, 60, 60, 70]]
    assert [boxes.vocabulary[index] for index in boxes.category] == ["table_top", "leg"]


def test_cache_without_reader_revision_is_stale(monkeypatch):
    create_dataset()
    with monkeypatch.context() as patch:
        patch.setattr(IkeaAsm, "list_fingerprint_terms", lambda self: [])
        hoi.build_cache("ikea-asm", root="ikea")
    assert hoi.build_cache("ikea-asm", root="ikea").done == 3


def test_ikea_reads_assembler_corner_boxes_and_inclusive_ends():
    assert not hoi.build_cache("ikea-asm", root=factories.write_ikea_dataset(Path("ikea"))).failed
    clip = read_cached_clip("ikea-asm", "Lack_Side_Table/0000_oak_table_01_01_2019")
    assert clip.labels[[9, 10, 24, 25, 39], 0].tolist() == [0, 1, 1, -1, 2]
    assert clip.skeleton.joints[0, 0] == pytest.approx(factories.generate_body(17, 960, 540, 600))
    assert clip.objects.boxes[7, 0] * [1920, 1080, 1920, 1080] == pytest.approx([700, 500, 760, 690])
