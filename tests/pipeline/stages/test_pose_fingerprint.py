"""A change of the pose model or algorithm reuses the stored boxes."""

import json
import os
import shutil
from collections import Counter
from pathlib import Path

import h5py
import numpy as np
import pytest

import hoi_pipeline as hoi
from hoi_pipeline.configs.layout import load_packaged_layout
from hoi_pipeline.data.io.files import hash_content, hash_values
from hoi_pipeline.detection import inference
from hoi_pipeline.detection.pose.estimator import StatelessPoseEstimator
from hoi_pipeline.errors import InputError
from hoi_pipeline.pipeline.execution.stage import FailureCode
from hoi_pipeline.pipeline.stages import detect, detect_state, detect_worker, detector_check, pose
from hoi_pipeline.pipeline.workspace.workspace import open_workspace
from tests import factories
from tests.support.person_detector import PersonDetector

FRAME_COUNT = 10
SAMPLED_FRAME_COUNT = FRAME_COUNT // 2
CLIP_IDS = ("a", "b")


@pytest.fixture(autouse=True)
def call_counts(monkeypatch):
    """Create two clips, and count the calls of mock models. The estimator fails at call number `failure_call`."""
    counts = Counter()

    class CountingDetector(PersonDetector):
        def __init__(self, settings, device):
            super().__init__(settings, device)
            counts["detector_loads"] += 1

        def find(self, prepared):
            counts["detector_frames"] += len(prepared)
            return super().find(prepared)

    class IntervalEstimator(StatelessPoseEstimator):
        """Its output depends on a frame's index within the keyframe interval."""

        layout = load_packaged_layout("coco-17")

        def __init__(self, name):
            self.weights_hash = name

        def estimate_joints(self, frames):
            counts["estimator_calls"] += 1
            if counts["estimator_calls"] == counts["failure_call"]:
                raise RuntimeError("simulated failure")
            counts["estimator_frames"] += len(frames)
            return [
                np.tile([box[0] + index, box[1] + len(self.weights_hash), frame.to_image().mean() / 255], (17, 1))
                for index, (frame, boxes) in enumerate(frames)
                for box in boxes.box
            ]

    def load_estimator(name, device):
        return IntervalEstimator(name)

    load_estimator.cache_clear = lambda: None
    monkeypatch.setattr(detect_worker, "get_cached_estimator", load_estimator)
    hoi.register("detector", "counting", CountingDetector)
    images = np.full((FRAME_COUNT, 48, 64, 3), 200, np.uint8)
    for index, image in enumerate(images):
        image[8:40, 10 + index : 24 + index] = 50
    for clip_id in CLIP_IDS:
        factories.write_video(Path(f"own/videos/{clip_id}.mp4"), images)
    return counts


def run_detect(pose_model, every=4, **options):
    detect_worker.get_cached_detector.cache_clear()
    return hoi.detect("own", detector="counting", pose_model=pose_model, every=every, exact=True, jobs=1, **options)


def read_outputs(work_directory="hoi-work"):
    return [Path(work_directory, f"own/detections/{clip_id}.h5").read_bytes() for clip_id in CLIP_IDS]


def convert_to_legacy_detections():
    """Store the attributes of release 0.2.0, with a modification time older than the videos'."""
    stage = detect.DetectStage(open_workspace("own"))
    for clip in stage.workspace.catalog.clips:
        path = stage.get_output_path(clip.id)
        sampled_hash = hash_content(clip.video, sampled=True)
        with h5py.File(path) as source, h5py.File("legacy.h5", "w") as target:
            for name in source:
                source.copy(name, target)
            target.attrs.update(source.attrs)
            for name in ("box_fingerprint", "pose_fingerprint", "video_sampled_hash"):
                del target.attrs[name]
            target.attrs["video_hash"] = sampled_hash
            target.attrs["fingerprint"] = hash_values(1, hash_values(stage.method), sampled_hash)
        shutil.move("legacy.h5", path)
        os.utime(path, (1, 1))


@pytest.mark.parametrize("is_legacy", [False, True])
@pytest.mark.parametrize("every", [1, 4, "auto"])
def test_new_pose_model_never_loads_detector(call_counts, monkeypatch, every, is_legacy):
    run_detect("first", every)
    run_detect("second", every, work="reference")
    if is_legacy:
        convert_to_legacy_detections()
    hoi.build_cache("own")
    assert call_counts["detector_frames"] > 0
    call_counts.clear()
    monkeypatch.setattr(detector_check, "LONG_JOB_FRAME_COUNT", 1)
    with pytest.raises(InputError, match="--overwrite to replace their poses and keep their boxes"):
        run_detect("second", every)
    assert run_detect("second", every, overwrite=True).done == 2
    assert (call_counts["detector_loads"], call_counts["detector_frames"]) == (0, 0)
    assert read_outputs() == read_outputs("reference")
    assert run_detect("second", every).skipped == 2
    assert hoi.build_cache("own").done == 2


def test_new_pose_revision_never_loads_detector(call_counts, monkeypatch):
    run_detect("first")
    call_counts.clear()
    monkeypatch.setattr(pose, "POSE_REVISION", pose.POSE_REVISION + 1)
    assert run_detect("first").done == 2
    assert (call_counts["detector_loads"], call_counts["estimator_frames"]) == (0, 2 * SAMPLED_FRAME_COUNT)


def test_detector_runs_only_on_clips_without_current_boxes(call_counts):
    run_detect("first", every=1, limit=1)
    call_counts.clear()
    assert run_detect("second", every=1, overwrite=True).done == 2
    assert call_counts["detector_frames"] == FRAME_COUNT


def test_interrupted_pose_estimation_resumes(call_counts, monkeypatch):
    run_detect("first")
    run_detect("second", work="reference")
    call_counts.clear()
    call_counts["failure_call"] = 3
    monkeypatch.setattr(inference, "SAVE_INTERVAL_SECONDS", -1)
    with pytest.raises(RuntimeError, match="simulated failure"):
        run_detect("second", overwrite=True)
    assert run_detect("second").done == 2
    assert (call_counts["detector_loads"], call_counts["estimator_frames"]) == (0, 2 * SAMPLED_FRAME_COUNT)
    assert read_outputs() == read_outputs("reference")


def test_missing_video_fails_with_code_and_keeps_boxes():
    factories.write_table(Path("own/clips.csv"), "clip,label", [(clip_id, "wave") for clip_id in CLIP_IDS])
    run_detect("first")
    expected_content = read_outputs()[0]
    Path("own/videos/a.mp4").unlink()
    result = run_detect("second", overwrite=True)
    assert json.dumps(result.failure_codes) == '{"a": "missing_video"}'
    assert detect.DetectStage(open_workspace("own")).read_failure_code("a") is FailureCode.MISSING_VIDEO
    assert read_outputs()[0] == expected_content


@pytest.mark.parametrize("has_videos", [True, False])
def test_older_blazepose_poses_stay_current_until_detect_replaces_them(call_counts, monkeypatch, has_videos):
    factories.write_table(Path("own/clips.csv"), "clip,label", [(clip_id, "wave") for clip_id in CLIP_IDS])
    with monkeypatch.context() as patch:
        patch.setattr(detect_state, "get_estimator_revision", lambda name: 1)
        run_detect("blazepose")
    convert_to_legacy_detections()
    assert hoi.build_cache("own").done == 2
    if not has_videos:
        Path("own/videos/a.mp4").unlink()
    call_counts.clear()
    expected_count = 2 if has_videos else 0
    assert run_detect("blazepose").done == expected_count
    assert call_counts["detector_loads"] == 0
    assert hoi.build_cache("own").done == expected_count
