from pathlib import Path

import numpy as np
import pytest

from hoi_pipeline.data.formats.poses import read_pose_detections
from hoi_pipeline.data.notes import collect_usage
from hoi_pipeline.errors import InputError
from tests.factories import write_file


def read_skeleton(text, **options):
    return read_pose_detections([write_file(Path("a.csv"), text)], "a").to_skeleton(size=(640, 480), **options)


@pytest.mark.parametrize(
    "text",
    [
        "track,frame_idx,instance.score,nose.x,nose.y,nose.score,tail.x,tail.y,tail.score\n"
        "a,0,1,100,50,1,120,90,1\nb,0,1,300,50,1,320,90,1\na,1,1,101,50,1,121,90,1\nb,1,1,301,50,1,321,90,1\n",
        "track,frame_idx,instance.score,nose.x,nose.y,nose.score,tail.x,tail.y,tail.score\n"
        ",0,,100,50,,120,90,\n,0,,300,50,,320,90,\n,1,,301,50,,321,90,\n,1,,101,50,,121,90,\n",
        "frame_idx,video_path,inst0.nose.x,inst0.nose.y,inst0.tail.x,inst0.tail.y,"
        "inst1.nose.x,inst1.nose.y,inst1.tail.x,inst1.tail.y\n"
        "0,a.mp4,100,50,120,90,300,50,320,90\n1,a.mp4,101,50,121,90,301,50,321,90\n",
        "frame_idx,track,instance_idx,node,x,y\n"
        + "".join(
            f"{frame},,{person},{node},{x + frame + 200 * person},{y}\n"
            for frame in range(2)
            for person in range(2)
            for node, x, y in (("nose", 100, 50), ("tail", 120, 90))
        ),
    ],
    ids=["analysis", "untracked", "frames", "points"],
)
def test_sleap_exports_give_equal_tracks(text):
    skeleton = read_skeleton(text)
    assert skeleton.layout.names == ("nose", "tail")
    assert skeleton.valid.all()
    assert skeleton.joints[:, :, 0].tolist() == [[[100, 50], [300, 50]], [[101, 50], [301, 50]]]


def test_mediapipe_table_is_2d_with_times_in_milliseconds():
    names = ("NOSE", "LEFT_WRIST", "RIGHT_WRIST")
    header = ",".join(f"{coordinate}_{name}" for name in names for coordinate in ("X", "Y", "Z", "visibility"))
    row = "0.5,0.25,-0.1,0.99,0.75,0.5,-0.2,0.9,0.25,0.5,-0.2,0.9"
    with collect_usage() as usage:
        skeleton = read_skeleton(f"time,{header}\n0,{row}\n100,{row}\n300,{row}\n")
    assert skeleton.layout.names == ("left_wrist", "nose", "right_wrist")
    assert skeleton.joints.shape == (4, 1, 3, 2)
    assert skeleton.pixels[0, 0].tolist() == [[480, 240], [320, 120], [160, 240]]
    assert skeleton.times == pytest.approx([0, 0.1, 0.2, 0.3])
    assert skeleton.valid.all((1, 2)).tolist() == [True, True, False, True]
    assert all(word in " ".join(usage.unused_content) for word in ("milliseconds", "relative depth"))


@pytest.mark.parametrize(
    ("header", "names"),
    [
        ("x0,y0,x1,y1", ("0", "1")),
        ("x1,y1,x2,y2", ("0", "1")),
        ("landmark_0_x,landmark_0_y,landmark_1_x,landmark_1_y", ("0", "1")),
        ("kp0_x,kp0_y,kp1_x,kp1_y", ("0", "1")),
        ("leftWristX,leftWristY,noseX,noseY", ("left_wrist", "nose")),
        ("Left Wrist x (px),Left Wrist y (px),Nose x (px),Nose y (px)", ("left_wrist", "nose")),
        (
            "PoseLandmark.LEFT_WRIST_x,PoseLandmark.LEFT_WRIST_y,PoseLandmark.NOSE_x,PoseLandmark.NOSE_y",
            ("left_wrist", "nose"),
        ),
    ],
)
def test_column_spellings_give_equal_joints(header, names):
    with collect_usage() as usage:
        skeleton = read_skeleton(f"Study 1\n{header},class\n10,20,30,40,pour\n,,,,\n11,20,30,40,pour\n")
    assert skeleton.layout.names == names
    assert skeleton.joints[:, 0].tolist() == [[[10, 20], [30, 40]], [[0, 0], [0, 0]], [[11, 20], [30, 40]]]
    assert "`class`" in " ".join(usage.unused_content)


def test_world_landmarks_stay_3d():
    skeleton = read_skeleton("frame,nose_x,nose_y,nose_z,nose_visibility\n0,0.125,-0.5,-0.25,1\n")
    assert skeleton.joints.ravel().tolist() == [0.125, -0.5, -0.25]


def test_unset_visibility_does_not_mask_joints():
    assert read_skeleton("frame,wrist_x,wrist_y,wrist_visibility\n0,0.5,0.5,0\n").valid.all()


def test_frames_that_end_at_the_clip_length_count_from_one():
    skeleton = read_skeleton("frame,nose_x,nose_y\n1,10,20\n2,11,20\n", frame_count=2)
    assert skeleton.joints[:, 0, 0, 0].tolist() == [10, 11]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("frame,nose_x,nose_y\n0,1,2\n0,3,4\n", "line 3: `frame` repeats"),
        ("frame,video,nose_x,nose_y\n0,a,1,2\n1,b,3,4\n", "several videos"),
        ("person,nose_x,nose_y\na,1,2\nb,3,4\n", "no `frame` column"),
        ("time,nose_x,nose_y\n0,1,2\n33333,3,4\n", "unit is unknown"),
        ("frame,nose_x,nose_y,noseX\n0,1,2,3\n", "two columns"),
        ("frame,nose_x,nose_y\n0,a,2\n", "line 2: `nose_x` is 'a'"),
        ("frame,x9999,y9999\n0,1,2\n", "joints, above the limit"),
    ],
)
def test_invalid_wide_table_is_rejected(text, message):
    with pytest.raises(InputError, match=message):
        read_skeleton(text)


def test_table_without_rows_has_one_masked_person():
    assert not np.any(read_skeleton("frame,nose_x,nose_y\n").valid)
