"""Reads box exports in the directory layouts that their tools write."""

from pathlib import Path

import numpy as np
import pytest

from hoi_pipeline.data.dataset import Clip
from hoi_pipeline.data.datasets.directory.box_discovery import apply_sequence_info, find_objects
from hoi_pipeline.data.datasets.directory.matching import ClipKey, match_files
from hoi_pipeline.data.formats.objects import read_boxes
from hoi_pipeline.data.notes import collect_usage
from hoi_pipeline.data.structures.coordinates import DatasetUnit
from hoi_pipeline.errors import InputError
from tests.factories import write_file

ROOT = Path("objects")
SIZE = (640, 480)
CUP = (100, 200, 140, 260)
JAR = (300, 200, 340, 260)
YOLO_LINE = "0 0.25 0.5 0.125 0.25"
YOLO_BOX = (120, 180, 200, 300)


def find_clip_paths(files, clip_ids=("kitchen",)):
    for name, content in files.items():
        write_file(ROOT / name, content)
    matches = match_files([ClipKey.parse(clip_id) for clip_id in clip_ids], [], [], find_objects(ROOT))
    assert not matches.failures
    assert not matches.unassigned["box files"]
    return {clip_id: clip.boxes.paths for clip_id, clip in matches.clips.items()}


def read_clips(files, clip_ids=("kitchen",), frame_count=100):
    paths_by_clip = find_clip_paths(files, clip_ids)
    return [read_boxes(paths, SIZE, frame_count, DatasetUnit(), clip_id) for clip_id, paths in paths_by_clip.items()]


def list_rows(boxes):
    corners = np.round(boxes.box.astype(float), 2).tolist()
    categories = [boxes.vocabulary[index] for index in boxes.category]
    return sorted(zip(boxes.frame.tolist(), categories, map(tuple, corners), strict=True))


def read_rows(files, frame_count=100):
    return list_rows(read_clips(files, frame_count=frame_count)[0])


def build_coco(names, size=SIZE, **fields):
    images = [{"id": index, "file_name": name, "width": size[0], "height": size[1]} for index, name in enumerate(names)]
    annotations = [{"image_id": image["id"], "category_id": 1, "bbox": [100, 200, 40, 60]} | fields for image in images]
    return {"images": images, "categories": [{"id": 1, "name": "cup"}], "annotations": annotations}


@pytest.mark.parametrize(
    "name",
    [
        "kitchen/_annotations.coco.json",
        "kitchen/result.json",
        "kitchen/train/_annotations.coco.json",
        "kitchen/annotations/instances_default.json",
        "kitchen/annotations/instances_Train.json",
    ],
)
def test_coco_export_is_named_after_its_directory(name):
    content = build_coco(["images/1/0a1b2c3d-frame_0.jpg", "images/1/99887766-frame_1.jpg"])
    assert read_rows({name: content}) == [(0, "cup", CUP), (1, "cup", CUP)]


def test_roboflow_subsets_are_merged_split_by_video_and_rescaled():
    files = {
        "train/_annotations.coco.json": build_coco(
            ["kitchen_mp4-0000_jpg.rf.0a7fa.jpg", "pantry_mp4-0000_jpg.rf.f0e7a.jpg"], (320, 240)
        ),
        "valid/_annotations.coco.json": build_coco(["kitchen_mp4-0001_jpg.rf.a123456789.jpg"], (320, 240)),
    }
    kitchen, pantry = read_clips(files, ("kitchen", "pantry"))
    expected_box = (200, 400, 280, 520)
    assert list_rows(kitchen) == [(0, "cup", expected_box), (1, "cup", expected_box)]
    assert list_rows(pantry) == [(0, "cup", expected_box)]


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"bbox": [], "segmentation": [[100, 200, 140, 210, 130, 260]]}, CUP),
        ({"attributes": {"rotation": 90.0}}, (90, 210, 150, 250)),
    ],
)
def test_coco_shapes_give_their_bounds(fields, expected):
    assert read_rows({"kitchen.json": build_coco(["0.jpg"], **fields)}) == [(0, "cup", expected)]


def test_coco_images_of_another_video_are_reported():
    with collect_usage() as usage:
        assert read_rows({"kitchen.json": build_coco(["kitchen_0.jpg", "pantry_0.jpg"])}) == [(0, "cup", CUP)]
    assert "another video" in next(iter(usage.unused_content))


def format_cvat_task(task_id, name, subset="default", start_frame=0, step=1):
    return (
        f"<task><id>{task_id}</id><name>Task {task_id}</name><size>2</size><mode>interpolation</mode>"
        f"<subset>{subset}</subset><start_frame>{start_frame}</start_frame><stop_frame>{start_frame + step}"
        f"</stop_frame><frame_filter>step={step}</frame_filter><source>{name}.mp4</source></task>"
    )


def format_cvat_box(box, attributes):
    return '<box xtl="{}" ytl="{}" xbr="{}" ybr="{}" {}/>'.format(*box, attributes)


def test_cvat_project_offsets_frames_within_each_subset():
    tasks = format_cvat_task(1, "kitchen", start_frame=4, step=2) + format_cvat_task(2, "pantry")
    tasks += format_cvat_task(3, "hall", subset="test")
    content = (
        f"<annotations><version>1.1</version><meta><project><tasks>{tasks}</tasks></project></meta>"
        f"""<track label="cup" task_id="1">{format_cvat_box(CUP, 'frame="4"')}</track>"""
        f"""<track label="jar" task_id="2">{format_cvat_box(JAR, 'frame="8"')}</track>"""
        f"""<image id="1" name="frame_000001" task_id="3">{format_cvat_box(JAR, 'label="jar"')}</image>"""
        "</annotations>"
    )
    kitchen, pantry, hall = read_clips({"annotations.xml": content}, ("kitchen", "pantry.mp4", "hall"))
    assert list_rows(kitchen) == [(4, "cup", CUP), (5, "cup", CUP), (6, "cup", CUP)]
    assert list_rows(pantry) == [(0, "jar", JAR), (1, "jar", JAR)]
    assert list_rows(hall) == [(1, "jar", JAR)]
    with pytest.raises(InputError, match="0 tasks for clip 'garage'"):
        read_boxes(ROOT / "annotations.xml", clip_id="garage")


def format_cvat_track(shape):
    meta = f"<meta>{format_cvat_task(1, 'kitchen')}</meta>"
    return f'<annotations>{meta}<track label="cup"><{shape} frame="0" outside="0"/></track></annotations>'


@pytest.mark.parametrize(
    "shape",
    [
        'polygon points="100,200;140,210;130,260"',
        'polyline points="100,260;140,200"',
        'points points="100,200;140,260"',
        'box xtl="90" ytl="210" xbr="150" ybr="250" rotation="90"',
        'ellipse cx="120" cy="230" rx="30" ry="20" rotation="90"',
        'mask rle="0, 2400" left="100" top="200" width="40" height="60"',
        'cuboid xtl1="100" ytl1="210" xbl1="100" ybl1="260" xtr1="130" ytr1="210" xbr1="130" ybr1="260" '
        'xtl2="110" ytl2="200" xbl2="110" ybl2="250" xtr2="140" ytr2="200" xbr2="140" ybr2="250"',
    ],
)
def test_cvat_shapes_give_their_bounds(shape):
    assert read_rows({"annotations.xml": format_cvat_track(shape)}) == [(0, "cup", CUP), (1, "cup", CUP)]


@pytest.mark.parametrize(("shape", "expected"), [('points points="100,200"', "no area"), ("skeleton", "<skeleton>")])
def test_unused_cvat_shapes_are_reported(shape, expected):
    with collect_usage() as usage:
        assert read_rows({"kitchen.xml": format_cvat_track(shape)}) == []
    assert [expected in message and "'cup'" in message for message in usage.unused_content] == [True]


def test_mot_ground_truth_supersedes_detections_and_omits_ignored_rows():
    files = {
        "kitchen/gt/gt.txt": "1,1,100,200,40,60,1,1,1.0\n2,1,100,200,40,60,1,1,1.0\n2,2,5,5,9,9,0,1,1.0\n",
        "kitchen/gt/labels.txt": "cup\n",
        "kitchen/det/det.txt": "1,-1,101,199,40,61,0.9\n",
    }
    with collect_usage() as usage:
        assert read_rows(files) == [(0, "cup", CUP), (1, "cup", CUP)]
    assert list(usage.unused_files) == [ROOT / "kitchen/det/det.txt"]
    assert "ignored" in next(iter(usage.unused_content))


def test_mot_sequence_info_describes_the_clip():
    files = {
        "kitchen/det/det.txt": "1,-1,100,200,40,60,0.9\n",
        "kitchen/seqinfo.ini": "[Sequence]\nname=MOT17-02\nframeRate=14\nseqLength=9\nimWidth=640\nimHeight=480\n",
    }
    assert read_rows(files) == [(0, "pedestrian", CUP)]
    clip = apply_sequence_info(Clip(id="kitchen", fps=10, objects=find_clip_paths({})["kitchen"]))
    assert (clip.fps, clip.frames, clip.size) == (10, 9, SIZE)


@pytest.mark.parametrize(
    ("names", "other_files"),
    [
        (["kitchen/frame_000000.txt", "kitchen/frame_000002.txt"], {"kitchen/classes.txt": "cup\n"}),
        (
            ["kitchen/obj_train_data/frame_000000.txt", "kitchen/obj_train_data/frame_000002.txt"],
            {"kitchen/obj.names": "cup", "kitchen/train.txt": "a.jpg", "kitchen/obj_train_data/frame_000001.txt": ""},
        ),
        (["kitchen/labels/train/0.txt", "kitchen/labels/val/2.txt"], {"kitchen/data.yaml": "names:\n  0: cup"}),
        (
            ["train/labels/kitchen_mp4-0_jpg.rf.0a7f.txt", "test/labels/kitchen_mp4-2_jpg.rf.b3.txt"],
            {"data.yaml": "nc: 1\nnames: ['cup']", "README.roboflow.txt": "An export."},
        ),
        (
            ["kitchen/labels/0a1b2c3d-frame_0.txt", "kitchen/labels/ffeeddcc-frame_2.txt"],
            {"kitchen/classes.txt": "cup", "kitchen/notes.json": {"categories": []}},
        ),
        (
            ["runs/detect/predict2/labels/kitchen_1.txt", "runs/detect/predict2/labels/kitchen_3.txt"],
            {"obj.names": "cup"},
        ),
    ],
)
def test_yolo_layouts_give_equal_boxes(names, other_files):
    assert read_rows(dict.fromkeys(names, YOLO_LINE) | other_files) == [(0, "cup", YOLO_BOX), (2, "cup", YOLO_BOX)]


def test_yolo_directory_with_several_videos_beside_mot_text():
    files = {"take_1_1.txt": YOLO_LINE, "take_2_5.txt": YOLO_LINE, "take_3.txt": "2 1 100 200 40 60 1"}
    assert [boxes.frame.tolist() for boxes in read_clips(files, ("take_1", "take_2", "take_3"))] == [[0], [4], [1]]


@pytest.mark.parametrize(
    "shape",
    [
        YOLO_LINE,
        "0 0.1875 0.375 0.3125 0.375 0.3125 0.625 0.1875 0.625",
        "0 0.1875 0.375 0.3125 0.4 0.3 0.5 0.25 0.625 0.2 0.5",
        YOLO_LINE + " 0.2 0.4 0.9" * 17,
    ],
)
@pytest.mark.parametrize(
    ("suffix", "score", "track"), [("", 1, -1), (" 0.5", 0.5, -1), (" 7", 1, 0), (" 0.5 1", 0.5, 0)]
)
def test_yolo_lines_have_optional_confidence_and_track_id(shape, suffix, score, track):
    (boxes,) = read_clips({"labels/kitchen_1.txt": shape + suffix})
    assert list_rows(boxes) == [(0, "class 0", YOLO_BOX)]
    assert (boxes.score.tolist(), boxes.track.tolist()) == ([score], [track])


@pytest.mark.parametrize(
    ("keypoints", "configuration"), [(" 0.2 0.4 2 0 0 0", ""), (" 0.2 0.4 0.3 0.6", "kpt_shape: [2, 2]")]
)
def test_yolo_pose_labels_give_their_box(keypoints, configuration):
    files = {"kitchen/0.txt": YOLO_LINE + keypoints, "data.yaml": f"names: [cup]\n{configuration}"}
    assert read_rows(files) == [(0, "cup", YOLO_BOX)]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"kitchen/0.txt": "0 160 240 80 120"}, "fractions of the image"),
        ({"kitchen/0.txt": f"{YOLO_LINE}\n0 0.5"}, "line 2"),
        ({"kitchen/0.txt": "1 0.5 0.5 0.1 0.1", "classes.txt": "cup"}, "class 1, which"),
        ({"kitchen.txt": YOLO_LINE}, "one file for each frame"),
        ({"kitchen.xml": "<annotation><object/></annotation>"}, "Pascal VOC XML, which is not a supported"),
        ({"kitchen.json": {"_via_settings": {}}}, "VIA JSON"),
        ({"kitchen.json": {"boxes": []}}, "unsupported box format"),
    ],
)
def test_invalid_and_unsupported_files_are_named(files, message):
    with pytest.raises(InputError, match=message):
        read_rows(files)


def build_label_studio_task(name, keyframes, frame_count=100):
    sequence = [{"x": 10, "y": 50, "width": 10, "height": 25, "enabled": False} | keyframe for keyframe in keyframes]
    value = {"framesCount": frame_count, "labels": ["cup"], "sequence": sequence}
    result = {"type": "videorectangle", "from_name": "box", "value": value}
    return {"data": {"video": f"/data/upload/1/0a1b2c3d-{name}.mp4"}, "annotations": [{"result": [result]}]}


def test_label_studio_rectangles_are_interpolated_while_enabled():
    keyframes = [{"frame": 1, "enabled": True}, {"frame": 3, "x": 20}, {"frame": 99, "enabled": True}]
    tasks = [
        build_label_studio_task("kitchen", keyframes),
        build_label_studio_task("pantry", [{"frame": 2, "x": 50, "rotation": 90}]),
    ]
    kitchen, pantry = read_clips({"project-1-at-2026.json": tasks}, ("kitchen", "pantry"))
    expected_lefts = {0: 64, 1: 96, 2: 128, 98: 64, 99: 64}
    assert list_rows(kitchen) == [(frame, "cup", (x, 240, x + 64, 360)) for frame, x in expected_lefts.items()]
    assert list_rows(pantry) == [(1, "cup", (200, 240, 320, 304))]


def test_label_studio_frames_are_scaled_to_the_clip_frame_rate():
    task = build_label_studio_task("kitchen", [{"frame": 11, "enabled": True}, {"frame": 12}], frame_count=50)
    assert [frame for frame, _, _ in read_rows({"kitchen.json": [task]})] == [20, 21, 22, 23]
