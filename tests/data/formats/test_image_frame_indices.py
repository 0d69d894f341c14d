from pathlib import Path

import pytest

from hoi_pipeline.data.formats.objects import read_boxes
from hoi_pipeline.errors import InputError
from tests.factories import write_file


def write_coco(names):
    annotations = [{"image_id": index, "category_id": 1, "bbox": [100, 200, 40, 60]} for index in range(len(names))]
    images = [{"id": index, "file_name": name} for index, name in enumerate(names)]
    return write_file(Path("a.json"), {"images": images, "annotations": annotations})


def write_cvat(names):
    box = '<box label="cup" xtl="100" ytl="200" xbr="140" ybr="260"/>'
    images = "".join(f'<image id="{index}" name="{name}">{box}</image>' for index, name in enumerate(names))
    return write_file(Path("a.xml"), f"<annotations>{images}</annotations>")


@pytest.mark.parametrize("write_annotations", [write_coco, write_cvat])
@pytest.mark.parametrize(
    ("names", "frame_count", "expected"),
    [
        (["a_mp4-0000_jpg.rf.0a1b7f.jpg", "a_mp4-0001_jpg.rf.f0e7a.jpg", "a_mp4-0002_jpg.rf.88.jpg"], 100, [0, 1, 2]),
        (["train/cam2_20_PNG.rf.Xy12Z.jpg", "train/cam2_5_jp2.rf.ab3.jpg"], 100, [20, 5]),
        (["frame_000000.jpg", "frame_000010", "frame_000020.PNG"], 100, [0, 10, 20]),
        (["0001.jpg", "0002.jpg", "0003.jpg"], 3, [0, 1, 2]),
        (["IMG_4021.jpg", "IMG_4022.jpg", "IMG_4025.jpg"], 3, [0, 1, 2]),
    ],
)
def test_frame_index_comes_from_image_name(write_annotations, names, frame_count, expected):
    assert read_boxes(write_annotations(names), None, frame_count).frame.tolist() == expected


def test_cvat_images_without_numbers_use_ids_and_duplicates_are_rejected():
    assert read_boxes(write_cvat(["open.jpg", "shut.jpg"])).frame.tolist() == [0, 1]
    with pytest.raises(InputError, match="same frame number"):
        read_boxes(write_cvat(["a/1.jpg", "b/1.jpg"]))
