"""Detection beside the libraries' own loops: speed as a ratio in one run, and recall of DETR's own boxes.

python -m benchmarks.detection detr|hands|cascade|memory...

The baseline takes seconds for a frame, so it runs on a sample of each video's frames.
"""

import functools
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from benchmarks.accuracy import prepare_cache
from benchmarks.baselines import DetectionFunction, load_mmdet_baseline, load_transformers_baseline
from benchmarks.common import (
    BENCHMARK_DIRECTORY,
    DETR,
    SHARED_DATA,
    measure_command,
    measure_cpu_time,
    print_figures,
    run_selected,
    unpack_dataset,
)
from benchmarks.synthetic import write_cascade_weights
from hoi_pipeline.configs.stages import DetectorSettings
from hoi_pipeline.data.io.video import estimate_frame_count, read_frames
from hoi_pipeline.data.structures.boxes import Boxes
from hoi_pipeline.detection.audit import MIN_REFERENCE_SCORE, compare_detections, match_boxes
from hoi_pipeline.detection.detector import Detector
from hoi_pipeline.detection.inference import VideoRequest, detect_videos
from hoi_pipeline.detection.storage import read_detections
from hoi_pipeline.pipeline.reporting.video_writer import write_video
from hoi_pipeline.pipeline.stages.detect import DetectStage
from hoi_pipeline.pipeline.stages.detect_worker import build_video_request, get_detector
from hoi_pipeline.pipeline.workspace.workspace import open_workspace

BOTTLE_VIDEO, PEOPLE_VIDEO = (
    SHARED_DATA / "videos" / name for name in ("bottle-detection.mp4", "one-by-one-person-detection.mp4")
)
_OBJECT_CLASSES = ("pour", "swing_baseball", "catch", "shoot_ball", "pick", "push")


def write_full_hd_video(frames: int = 240) -> Path:
    """Upscale part of the bottle video, as the shared data has no 1080p video."""
    if not (path := BENCHMARK_DIRECTORY / f"1080p-{frames}.mp4").exists():
        source_frames = read_frames(BOTTLE_VIDEO, frame_range=range(150, 150 + frames))
        write_video(path, ((frame.index / 30, cv2.resize(frame.to_image(), (1920, 1080))) for frame in source_frames))
    return path


def select_samples() -> dict[str, list[tuple[VideoRequest, list[int]]]]:
    """Return each video with the indices of the frames that are scored."""
    workspace = open_workspace(**unpack_dataset("jhmdb"))
    clips = [
        clip for label in _OBJECT_CLASSES for clip in [c for c in workspace.catalog.clips if c.label == label][2::8][:3]
    ]

    def sample_evenly(path: Path, count: int) -> list[tuple[VideoRequest, list[int]]]:
        return [
            (VideoRequest(path), ((np.arange(count) + 0.5) * estimate_frame_count(path) / count).astype(int).tolist())
        ]

    jhmdb_videos = [build_video_request(workspace.dataset, clip) for clip in clips]
    return {
        "bottles": sample_evenly(BOTTLE_VIDEO, 24),
        "people": sample_evenly(PEOPLE_VIDEO, 24),
        "1080p": sample_evenly(write_full_hd_video(), 6),
        "J-HMDB": [(video, [int(fraction * len(video.hands)) for fraction in (0.3, 0.7)]) for video in jhmdb_videos],
    }


def read_images(video: VideoRequest, frames: list[int]) -> list[np.ndarray]:
    return [frame.to_image() for frame in read_frames(video.path) if frame.index in frames]


def wrap_detector(detector: Detector) -> DetectionFunction:
    return lambda image: detector.find([detector.prepare(image)])[0]


def measure_speedups(baseline: DetectionFunction, images: list[np.ndarray], **models: str) -> dict[str, float]:
    """Return the baseline's seconds for a frame, and the speed-up at each precision."""
    detectors = [wrap_detector(get_detector(DetectorSettings(**models, precision=p), "cpu")) for p in ("fp32", "half")]
    baseline_seconds, fp32_seconds, half = np.min(
        [[measure_cpu_time(functools.partial(run, i))[1] for run in (baseline, *detectors)] for i in images], 0
    )
    return {
        "baseline_seconds": baseline_seconds,
        "fp32_speed": baseline_seconds / fp32_seconds,
        "half_speed": baseline_seconds / half,
    }


def detect_on_frames(detect_objects: DetectionFunction, video: VideoRequest, frames: list[int]) -> Boxes:
    detections = zip(frames, map(detect_objects, read_images(video, frames)), strict=True)
    return Boxes.concatenate(
        [replace(boxes, frame=np.full(len(boxes), frame, np.int32)) for frame, boxes in detections]
    )


def measure_detr() -> None:
    baseline = load_transformers_baseline()
    for name, videos in select_samples().items():
        figures = measure_speedups(baseline, read_images(*videos[0])[:2], detector=DETR)
        half = get_detector(DetectorSettings(detector=DETR, precision="half"), "cpu")
        results, seconds = measure_cpu_time(
            lambda d=half, videos=videos: list(detect_videos(d, [v for v, _ in videos], "auto"))
        )
        matches = []
        for (video, frames), sparse in zip(videos, results, strict=True):
            expected, dense_boxes = (
                detect_on_frames(detect_objects, video, frames) for detect_objects in (baseline, wrap_detector(half))
            )
            matches.append(
                [
                    match_boxes(expected[expected.score > MIN_REFERENCE_SCORE], boxes)
                    for boxes in (dense_boxes, sparse.boxes)
                ]
            )
        dense_matches, auto_matches = np.concatenate(matches, 1)
        keyframe_masks = np.concatenate([sparse.is_keyframe for sparse in results])
        print_figures(
            f"DETR, {name}",
            **figures,
            auto_speed=figures["baseline_seconds"] * len(keyframe_masks) / seconds,
            keyframe_percentage=100 * keyframe_masks.mean(),
            boxes=len(dense_matches),
            half_recall=100 * dense_matches.mean(),
            auto_recall=100 * auto_matches.mean(),
        )


def measure_recall_near_hands() -> None:
    """Compare `auto` with the same detector on every frame."""
    dense, auto = (DetectStage(open_workspace(**prepare_cache("jhmdb", every))) for every in (1, "auto"))
    matches = []
    keyframe_masks = []
    for clip in dense.workspace.catalog.clips:
        reference, sparse = (read_detections(stage.get_output_path(clip.id)) for stage in (dense, auto))
        matches.append(compare_detections(reference, sparse, build_video_request(dense.workspace.dataset, clip).hands))
        keyframe_masks.append(sparse.is_keyframe)
    is_matched, is_in_next_frame, _, is_near_hand = np.concatenate(matches, 1)
    print_figures(
        "DETR, all of J-HMDB",
        keyframe_percentage=100 * np.concatenate(keyframe_masks).mean(),
        boxes=len(is_matched),
        recall=100 * is_matched.mean(),
        next_frame=100 * is_in_next_frame.mean(),
        boxes_near_hands=is_near_hand.sum(),
        recall_near_hands=100 * is_matched[is_near_hand].mean(),
        next_frame_near_hands=100 * is_in_next_frame[is_near_hand].mean(),
    )


def measure_cascade() -> None:
    figures = measure_speedups(
        load_mmdet_baseline(),
        read_images(VideoRequest(write_full_hd_video()), [0, 100, 200]),
        weights=write_cascade_weights(),
    )
    half = get_detector(DetectorSettings(weights=write_cascade_weights(), precision="half"), "cpu")
    (sparse,), seconds = measure_cpu_time(
        lambda: list(detect_videos(half, [VideoRequest(write_full_hd_video())], "auto"))
    )
    print_figures(
        "Cascade R-CNN, 1080p", **figures, auto_speed=figures["baseline_seconds"] * len(sparse.is_keyframe) / seconds
    )


def measure_memory() -> None:
    """Measure the decoder's and tracker's memory with the demo's small detector, in one process for each length."""
    peaks: dict[str, Any] = {}
    for minutes in (1, 10):
        with tempfile.TemporaryDirectory() as directory:
            image = np.full((180, 320, 3), 200, np.uint8)
            frames = (
                (t / 30, cv2.circle(image.copy(), (20 + t % 280, 90), 9, (230, 60, 50), -1))
                for t in range(1800 * minutes)
            )
            write_video(Path(directory, "dataset/videos/a.mp4"), frames)
            Path(directory, "dataset/poses").mkdir()
            Path(directory, "dataset/poses/a.csv").write_text("frame,joint,x,y\n0,head,5,5\n")
            arguments = ["detect", "--dataset", "dataset", "--detector", "demo-colours", "--every", "auto"]
            peaks[f"megabytes_{minutes}_minutes"] = measure_command(Path(directory), *arguments)["megabytes"]
    print_figures("Memory", **peaks)


if __name__ == "__main__":
    run_selected(
        {"detr": measure_detr, "hands": measure_recall_near_hands, "cascade": measure_cascade, "memory": measure_memory}
    )
