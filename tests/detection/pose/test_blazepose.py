"""`--pose-model blazepose`: its download from a loopback server, and its selection as the default."""

import configparser
import dataclasses
import hashlib
import http.server
import json
import shutil
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
from matplotlib import cbook
from packaging.requirements import Requirement
from PIL import Image

import hoi_pipeline as hoi
from hoi_pipeline.configs.stages import VITPOSE
from hoi_pipeline.data.io.video import Frame
from hoi_pipeline.detection import downloads
from hoi_pipeline.detection.detector import DetectorError
from hoi_pipeline.detection.pose import blazepose, load_estimator
from hoi_pipeline.pipeline.stages import detect, detect_worker
from hoi_pipeline.pipeline.workspace.workspace import open_workspace
from tests import factories
from tests.support.person_detector import PersonDetector

CONTENT = b"model weights"
CACHED_PATH = Path("downloads/pose_landmark_full.tflite")
REMEDY_PATTERN = r".*npm pack @mediapipe/pose.*--pose-model PATH"


class ModelHandler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.request_count += 1
        if self.server.status is None:
            self.server.shutdown_event.wait()
            return
        self.send_response(self.server.status)
        self.end_headers()
        self.wfile.write(self.server.content)


@pytest.fixture(autouse=True)
def server(monkeypatch):
    """Serves `content` with `status` in place of the publisher. If `status` is None, it never responds."""
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), ModelHandler) as server:
        server.content = CONTENT
        server.status = 200
        server.request_count = 0
        server.shutdown_event = threading.Event()
        url = f"http://127.0.0.1:{server.server_port}/model"
        monkeypatch.setattr(blazepose, "MODEL_FILE", dataclasses.replace(blazepose.MODEL_FILE, url=url))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown_event.set()
        server.shutdown()
    detect_worker.get_cached_estimator.cache_clear()


@pytest.fixture
def remote_file(server):
    return dataclasses.replace(blazepose.MODEL_FILE, sha256=hashlib.sha256(CONTENT).hexdigest())


@pytest.fixture
def real_model(server, blazepose_path):
    server.content = blazepose_path.read_bytes()
    return blazepose_path


@pytest.fixture
def video_dataset():
    hoi.register("detector", "person-detector", PersonDetector)
    for index in range(6):
        image = np.full((48, 64, 3), 200, np.uint8)
        image[8:40, 10 + 4 * index : 24 + 4 * index] = 50
        factories.write_video(Path("own/videos", "ab"[index % 2], f"{index}.mp4"), [image] * 3)
    return "own"


def read_portrait():
    return np.array(Image.open(cbook.get_sample_data("grace_hopper.jpg", asfileobj=False)))


def get_stored_pose_model(dataset):
    return detect.DetectStage(open_workspace(dataset)).settings.pose_model


def test_file_is_downloaded_once_and_verified_on_each_use(server, remote_file):
    assert downloads.fetch_file(remote_file).read_bytes() == CONTENT
    assert downloads.fetch_file(remote_file) == CACHED_PATH.resolve()
    assert list(CACHED_PATH.parent.iterdir()) == [CACHED_PATH]
    CACHED_PATH.write_bytes(b"corrupt")
    with pytest.raises(DetectorError, match=f"SHA-256.*Delete it{REMEDY_PATTERN}"):
        downloads.fetch_file(remote_file)
    assert server.request_count == 1


@pytest.mark.parametrize(
    ("status", "content", "expected_cause"),
    [(404, b"", "404"), (200, CONTENT[:5], "SHA-256"), (200, b"<html>", "SHA-256"), (None, b"", "timed out")],
)
def test_failed_download_stores_nothing(server, remote_file, monkeypatch, status, content, expected_cause):
    server.status = status
    server.content = content
    if status is None:
        monkeypatch.setattr(downloads, "TIMEOUT_SECONDS", 0.05)
    with pytest.raises(DetectorError, match=expected_cause + REMEDY_PATTERN):
        downloads.fetch_file(remote_file)
    assert not CACHED_PATH.parent.exists()


def test_missing_model_path_error_names_the_sources():
    with pytest.raises(DetectorError, match=f"--pose-model blazepose{REMEDY_PATTERN}"):
        load_estimator("missing.tflite")


def test_missing_runtime_is_reported_before_downloading(server, monkeypatch):
    monkeypatch.setitem(sys.modules, "ai_edge_litert.interpreter", None)
    with pytest.raises(DetectorError, match=f"LiteRT.*--pose-model {VITPOSE}"):
        load_estimator("blazepose")
    assert server.request_count == 0


@pytest.mark.parametrize(
    ("system", "machine", "expected"),
    [
        ("linux", "x86_64", True),
        ("linux", "aarch64", True),
        ("darwin", "arm64", True),
        ("win32", "AMD64", True),
        ("darwin", "x86_64", False),
        ("linux", "ppc64le", False),
    ],
)
def test_runtime_is_required_only_on_platforms_with_a_wheel(system, machine, expected):
    config = configparser.ConfigParser()
    config.read(Path(__file__).parents[3] / "setup.cfg")
    (line,) = [line for line in config["options"]["install_requires"].splitlines() if "litert" in line]
    assert Requirement(line).marker.evaluate({"sys_platform": system, "platform_machine": machine}) is expected


def test_real_model_locates_the_face_in_a_portrait(real_model):
    image = read_portrait()
    frame = Frame(0, 0, lambda: image, None)
    poses = load_estimator("blazepose").estimate_tracks([(frame, hoi.Boxes.of(box=[0, 20, 512, 600]))])
    nose, left_shoulder, right_shoulder = poses.points[0, [0, 11, 12], :2]
    assert np.abs(nose - (265, 225)).max() < 25
    assert right_shoulder[0] < nose[0] < left_shoulder[0]


def test_real_model_locates_the_face_in_a_half_body_image(shared, blazepose_path):
    image = np.array(Image.open(shared / "unidet/astronaut.png").convert("RGB"))
    frame = Frame(0, 0, lambda: image, None)
    poses = load_estimator(str(blazepose_path)).estimate_tracks([(frame, hoi.Boxes.of(box=[15, 10, 235, 246]))])
    nose, left_shoulder, right_shoulder = poses.points[0, [0, 11, 12], :2]
    assert np.abs(nose - (143, 80)).max() < 15
    assert right_shoulder[0] < nose[0] < left_shoulder[0]


def test_detections_made_with_the_path_stay_current_with_the_name(real_model, video_dataset):
    hoi.detect(video_dataset, detector="person-detector", pose_model=real_model, exact=True, jobs=1)
    paths = list(Path("hoi-work/own/detections").glob("*.h5"))
    modification_times = [path.stat().st_mtime_ns for path in paths]
    hoi.detect(video_dataset, device="cpu")
    assert get_stored_pose_model(video_dataset) == str(real_model.resolve())
    Path("BlazePose").mkdir()
    hoi.detect(video_dataset, pose_model="BlazePose")
    assert get_stored_pose_model(video_dataset) == "blazepose"
    assert len(paths) == 6
    assert [path.stat().st_mtime_ns for path in paths] == modification_times


def test_cpu_workspace_stores_blazepose_and_predicts_with_it(server, real_model, video_dataset, cli):
    video_without_person = shutil.copy("own/videos/a/0.mp4", "rectangle.mp4")
    portrait = read_portrait()[::2, ::2]
    for index, path in enumerate(sorted(Path("own/videos").glob("*/*.mp4"))):
        factories.write_video(path, [np.roll(portrait, index, axis=1)] * 3)
    options = ["--dataset", video_dataset, "--detector", "person-detector", "--exact", "--device", "cpu", "--jobs", 1]
    settings = [*factories.QUICK_SETTINGS, "appearance=false"]
    assert "pose model is BlazePose" in cli("run", *options, "--name", "first", *settings)
    assert get_stored_pose_model(video_dataset) == "blazepose"
    stage = detect.DetectStage(open_workspace(video_dataset))
    stage.apply_options("cpu", has_gpu=True)
    assert stage.settings.pose_model == "blazepose"

    CACHED_PATH.unlink()
    detect_worker.get_cached_estimator.cache_clear()
    # For a video of the workspace, `predict` would reuse the stored poses and load no model.
    factories.write_video(Path("new.mp4"), [np.roll(portrait, 10, axis=1)] * 3)
    result = cli("predict", "first", "new.mp4", "--json")
    assert result["clips"][0]["label"] in ("a", "b")
    assert server.request_count == 2

    assert "nobody in any frame" in cli("predict", "first", video_without_person, status=2)
    # A run of 0.2.0 stores no `pose_revision`, and receives unfiltered poses.
    metadata_path = Path("hoi-work/own/runs/first/run.json")
    metadata = json.loads(metadata_path.read_text())
    del metadata["detector"]["pose_revision"]
    metadata_path.write_text(json.dumps(metadata))
    assert cli("predict", "first", video_without_person, "--json")["clips"][0]["label"] in ("a", "b")


@pytest.mark.parametrize(("gpu_count", "expected_model"), [(0, "blazepose"), (1, VITPOSE)])
def test_submit_fetches_the_default_for_the_gpus_of_the_jobs(video_dataset, monkeypatch, gpu_count, expected_model):
    def reject_model(name, device):
        raise DetectorError(f"requested {name}")

    reject_model.cache_clear = lambda: None
    monkeypatch.setattr(detect_worker, "get_cached_estimator", reject_model)
    with pytest.raises(DetectorError, match=f"requested {expected_model}"):
        hoi.submit("detect", {"dataset": video_dataset, "detector": "person-detector"}, gpus=gpu_count)


def test_tracking_is_independent_of_interval_boundaries(blazepose_path):
    image = read_portrait()
    boxes = hoi.Boxes.of(box=[0, 20, 512, 600])
    frames = [
        (Frame(index, index / 2, lambda: image, None), dataclasses.replace(boxes, frame=np.int32([index])))
        for index in range(2)
    ]
    estimator = load_estimator(str(blazepose_path))
    expected_points = estimator.estimate_tracks(frames).points
    resumed_poses = estimator.estimate_tracks(frames[1:], estimator.estimate_tracks(frames[:1]))
    np.testing.assert_array_equal(resumed_poses.points[0], expected_points[1])
    assert not np.array_equal(*expected_points)
