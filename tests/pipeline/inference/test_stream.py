"""Arrays, streams and --camera, on the runs of the release fixture."""

import json
import pickle
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import hoi_pipeline as hoi
from hoi_pipeline import InputError, signals
from hoi_pipeline.pipeline.cli.camera import print_camera_labels
from hoi_pipeline.pipeline.inference import camera
from tests.factories import write_tiny_pose_model
from tests.formats import generate_release_fixture as release
from tests.support.arrays import read_box_lists, read_images, read_joint_array
from tests.support.backbones import write_tiny_backbone
from tests.support.person_detector import PersonDetector

FIXTURE = release.FIXTURE_DIRECTORY
FPS = 10
SIZE = (96, 64)
POSES = FIXTURE / "provided/poses/000.csv"
OBJECTS = FIXTURE / "provided/objects/000.csv"
VIDEO = FIXTURE / "detected/videos/000.mp4"
CUP = {"category": "cup", "box": [10, 10, 20, 20]}


@pytest.fixture(scope="module")
def load_model(tmp_path_factory):
    workspace = shutil.copytree(FIXTURE / "workspace", tmp_path_factory.mktemp("release") / "workspace")
    return lambda dataset, run_name: hoi.load(workspace / dataset / "runs" / run_name, device="cpu")


@pytest.fixture(scope="module")
def segmenter(load_model):
    return load_model("provided", "segmentation-default-795a7d8e")


@pytest.fixture(scope="module")
def recognizer(load_model):
    return load_model("provided", "recognition-default-117b9230")


@pytest.fixture(scope="module")
def joints(segmenter):
    return read_joint_array(POSES, segmenter)


@pytest.fixture(scope="module")
def boxes(joints):
    return read_box_lists(OBJECTS, len(joints))


@pytest.fixture(scope="module")
def video_model(tmp_path_factory):
    """A recognizer of raw video, with a detector, a pose model and a backbone."""
    directory = tmp_path_factory.mktemp("video-model")
    hoi.register("detector", "stream-person", PersonDetector)
    write_tiny_pose_model(directory / "pose")
    result = hoi.run(
        FIXTURE / "estimated",
        work=directory / "work",
        detector="stream-person",
        every=3,
        pose_model=str(directory / "pose"),
        backbone=write_tiny_backbone(directory / "backbone"),
        settings={"epochs": 1, "width": 8, "members": 1, "appearance": True},
        jobs=1,
    )
    return hoi.load(result.run)


def push_all(stream, joints, boxes):
    labels = []
    for frame_joints, frame_boxes in zip(joints, boxes, strict=True):
        labels += stream.push(joints=frame_joints, boxes=frame_boxes)
    return labels + stream.flush()


def list_frame_labels(clip):
    labels = [None] * clip["frames"]
    for segment in clip["segments"]:
        labels[segment["start"] : segment["end"]] = [segment["label"]] * (segment["end"] - segment["start"])
    return labels


def list_probabilities(result):
    return {entry["label"]: entry["probability"] for entry in result["clips"][0]["top"]}


def test_arrays_give_the_same_result_as_files(segmenter, recognizer, joints, boxes):
    for model in (segmenter, recognizer):
        (expected,) = model.predict(poses=POSES, objects=OBJECTS, fps=FPS, size=SIZE)["clips"]
        (clip,) = model.predict(joints=joints, boxes=boxes, fps=FPS, size=SIZE)["clips"]
        for active_object in expected.get("objects", ()):
            active_object["track"] += 1  # The table reader renumbers track ids from 0.
        assert clip == expected | {"clip": "arrays"}


def test_fractions_and_other_letter_case_give_the_same_probabilities(recognizer, joints, boxes):
    expected = list_probabilities(recognizer.predict(joints=joints, boxes=boxes))
    fractional_boxes = [
        [box | {"box": np.divide(box["box"], SIZE * 2), "category": box["category"].upper()} for box in frame_boxes]
        for frame_boxes in boxes
    ]
    result = recognizer.predict(joints=joints / SIZE, boxes=fractional_boxes, size=SIZE)
    assert list_probabilities(result) == pytest.approx(expected, abs=1e-4)
    assert result["assumed"]["fps"] == pytest.approx(FPS)


def test_frames_give_the_same_probabilities_as_the_video(video_model):
    path = FIXTURE / "estimated/videos/000.mp4"
    expected = video_model.predict(path)
    result = video_model.predict(frames=np.array(read_images(path)), fps=expected["clips"][0]["fps"])
    assert list_probabilities(result) == pytest.approx(list_probabilities(expected), abs=0.01)


def test_delay_longer_than_the_recording_gives_the_offline_labels(segmenter, recognizer, joints, boxes):
    for model in (segmenter, recognizer):
        (clip,) = model.predict(joints=joints, boxes=boxes, fps=FPS, timeline=True)["clips"]
        labels = push_all(model.stream(FPS, delay=60), joints, boxes)
        assert [entry["label"] for entry in labels] == list_frame_labels(clip)
        assert any(entry["label"] for entry in labels)


@settings(max_examples=5, deadline=None, derandomize=True, database=None)
@given(delay=st.floats(0, 1), fps=st.sampled_from([5, 10, 29.97]))
def test_each_frame_is_labelled_once_within_the_delay(segmenter, joints, boxes, delay, fps):
    stream = segmenter.stream(fps, delay=delay)
    frame_indices = []
    for index in range(12):
        frame_indices += [entry["frame"] for entry in stream.push(joints=joints[index], boxes=boxes[index])]
        assert (index + 1 - len(frame_indices)) / fps <= delay + 1e-5
    frame_indices += [entry["frame"] for entry in stream.flush()]
    assert frame_indices == list(range(12))


def test_flush_starts_a_new_recording_and_arrays_may_be_reused(segmenter, joints, boxes):
    stream = segmenter.stream(FPS)
    expected = push_all(stream, joints, boxes)
    reused_array = np.zeros(joints.shape[1:], np.float32)
    labels = []
    for frame_joints, frame_boxes in zip(joints, boxes, strict=True):
        reused_array[:] = frame_joints
        labels += stream.push(joints=reused_array, boxes=frame_boxes)
    assert labels + stream.flush() == expected
    assert stream.flush() == []


def test_frames_without_a_person_have_no_label(segmenter, recognizer, joints, boxes):
    for model in (segmenter, recognizer):
        labels = push_all(model.stream(FPS), [[]] * 30 + list(joints), [[]] * 30 + boxes)
        assert len(labels) == 30 + len(joints)
        assert {(entry["label"], entry["probability"]) for entry in labels[:15]} == {(None, None)}


def test_memory_is_bounded_with_detection_poses_and_appearance(video_model):
    images = read_images(FIXTURE / "estimated/videos/000.mp4")
    stream = video_model.stream(FPS)
    state_sizes = []
    label_count = 0
    for index in range(84):
        label_count += len(stream.push(images[index % len(images)]))
        if index % 42 == 41:
            buffer = stream._buffer
            detections = buffer._detector.get_detections()
            assert detections.poses.frame.max() == len(buffer.get_times()) - len(buffer._new_images) - 1
            state = (buffer._frames, buffer._new_images, detections, buffer._embedder._samples)
            state_sizes.append(len(pickle.dumps(state)))
    assert state_sizes[1] < 1.1 * state_sizes[0]
    assert label_count + len(stream.flush()) == 84


def test_objects_are_detected_when_only_joints_are_provided(load_model):
    release.register_detector()
    model = load_model("detected", "recognition-default-9b6d8e7c")
    poses_path = FIXTURE / "detected/poses/000.csv"
    arrays = {"frames": read_images(VIDEO), "joints": read_joint_array(poses_path, model)}
    expected = list_probabilities(model.predict(VIDEO, poses=poses_path))
    assert list_probabilities(model.predict(**arrays, fps=FPS)) == pytest.approx(expected, abs=0.02)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"joints": np.ones((9, 3))}, r"shape \(9, 3\).*joint_scores"),
        ({"joint_scores": [1, 1]}, "joint_scores has shape"),
        ({"boxes": None}, "same inputs"),
        ({"boxes": np.ones((1, 4))}, "list of dicts"),
        ({"boxes": [CUP | {"box": [20, 20, 5, 5]}]}, "x1 <= x2"),
        ({"boxes": [CUP | {"score": 90}]}, "from 0 to 1"),
        ({"boxes": [CUP | {"category": "spanner"}]}, "does not know: 'spanner'"),
        ({"image": np.zeros((64, 96, 3))}, "uint8"),
        ({"time": 0}, "must increase"),
    ],
)
def test_invalid_frame_is_rejected_and_the_stream_continues(segmenter, joints, arguments, message):
    stream = segmenter.stream(FPS)
    valid_arguments = {"joints": joints[0], "boxes": [CUP]}
    stream.push(**valid_arguments)
    with pytest.raises(InputError, match=message):
        stream.push(**valid_arguments | arguments)
    stream.push(**valid_arguments)
    assert [entry["frame"] for entry in stream.flush()] == [0, 1]


def test_invalid_arguments_are_rejected(segmenter, joints, boxes):
    for call, message in [
        (lambda: segmenter.stream(0), "fps is 0"),
        (lambda: segmenter.stream(FPS, delay=-1), "delay is -1"),
        (lambda: segmenter.stream(FPS).push(joints=joints[0]), "Pass `boxes`"),
        (lambda: segmenter.stream(FPS).push(np.zeros((64, 96, 3), np.uint8)), "Pass `joints`"),
        (lambda: push_all(segmenter.stream(FPS), joints * 10, boxes), r"size=\(width, height\)"),
        (lambda: segmenter.predict(joints=joints[1:], boxes=boxes), "lengths"),
        (lambda: segmenter.predict(poses=joints), "takes a path"),
        (lambda: segmenter.predict(joints=joints, objects=OBJECTS), "cannot be combined"),
    ]:
        with pytest.raises(InputError, match=message):
            call()


def test_camera_option_prints_the_labels_of_a_file(video_model, cli):
    run = video_model.run.directory
    output = cli("predict", run, "--camera", VIDEO, "--delay", "0.5")
    assert "0.00 s" in output
    assert "--output" in cli("predict", run, "--camera", VIDEO, "-o", "out.csv", status=2)
    assert "only to --camera" in cli("predict", run, VIDEO, "--delay", "1", status=2)
    assert "neither a camera index" in cli("predict", run, "--camera", "missing.mp4", status=2)


def test_json_lines_have_every_frame(video_model):
    with Path("out.jsonl").open("w") as output:
        print_camera_labels(video_model, str(VIDEO), None, output, as_json=True)
    frame_indices = [json.loads(line)["frame"] for line in Path("out.jsonl").read_text().splitlines()]
    assert frame_indices == list(range(len(read_images(VIDEO))))


def test_stop_signal_flushes_the_remaining_labels(video_model):
    labels = []
    with signals.handle_stop_signals():
        for entry in camera.label_camera(video_model, str(VIDEO), 0.4):
            if not labels:
                signal.raise_signal(signal.SIGINT)
            labels.append(entry)
    assert [entry["frame"] for entry in labels] == list(range(5))


class FakeCapture:
    """Replaces `cv2.VideoCapture` with a camera that delivers three blue BGR images."""

    def __init__(self, index):
        self.images = [np.full((64, 96, 3), (255, 0, 0), np.uint8)] * 3 if index == 0 else []

    def isOpened(self):
        return bool(self.images)

    def get(self, property_id):
        return 0.0

    def read(self):
        return (True, self.images.pop()) if self.images else (False, None)

    def release(self):
        self.images = []


def test_camera_frames_are_rgb_with_increasing_times(video_model, monkeypatch):
    monkeypatch.setattr(camera.cv2, "VideoCapture", FakeCapture)
    with camera.open_frame_source("0") as source:
        times, images = zip(*source.images, strict=True)
    assert (np.diff(times) > 0).all()
    assert [image[0, 0].tolist() for image in images] == [[0, 0, 255]] * 3
    with pytest.raises(InputError, match="Camera 1 does not open"):
        list(camera.label_camera(video_model, "1", 1))
    with pytest.raises(InputError, match="Camera 0 stopped"):
        list(camera.label_camera(video_model, "0", 1))
