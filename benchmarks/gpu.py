"""`detect` beside an expert's own loop on 1080p video, in wall-clock time from the video files to stored boxes.

python -m benchmarks.gpu [detr] [cascade] [--device cuda] [--videos 16] [--frames 240] [--size 800]

Loading the models and one warm-up video are excluded on both sides.
"""

import argparse
import os
import tempfile
import time
from pathlib import Path
from typing import Any

import hoi_pipeline as hoi
from benchmarks import expert_loop
from benchmarks.common import DETR, print_figures
from benchmarks.detection import write_full_hd_video
from benchmarks.synthetic import write_cascade_weights


def measure_detector(name: str, arguments: argparse.Namespace, directory: Path) -> None:
    video_directory = directory / "dataset" / "videos"
    video_directory.mkdir(parents=True)
    paths = [video_directory / f"{index}.mp4" for index in range(arguments.videos)]
    for path in paths:
        path.symlink_to(write_full_hd_video(arguments.frames))
    frame_count = arguments.videos * arguments.frames

    detect_batch = (expert_loop.load_detr if name == "detr" else expert_loop.load_cascade)(arguments.device)
    expert_loop.run_expert_loop(detect_batch, paths[:1], directory, arguments.device, arguments.size)
    start_time = time.perf_counter()
    expert_loop.run_expert_loop(detect_batch, paths, directory, arguments.device, arguments.size)
    expert_fps = frame_count / (time.perf_counter() - start_time)

    options: dict[str, Any] = {"detector": DETR} if name == "detr" else {"weights": write_cascade_weights()}
    options |= {"size": arguments.size, "precision": "half", "pose_model": "none", "device": arguments.device}
    hoi.detect(video_directory.parent, work=directory / "warm-up", every=1, limit=1, **options)
    speedups = {}
    for keyframe_interval in (1, "auto"):
        work = directory / f"every-{keyframe_interval}"
        result = hoi.detect(video_directory.parent, work=work, every=keyframe_interval, **options)
        assert result.done == arguments.videos, result.failures
        speedups[f"speedup_every_{keyframe_interval}"] = frame_count / result.seconds / expert_fps
    print_figures(name, expert_fps=expert_fps, **speedups)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("detectors", nargs="*", choices=["detr", "cascade"])
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--videos", type=int, default=16)
    parser.add_argument("--frames", type=int, default=240)
    parser.add_argument("--size", type=int, default=800)
    arguments = parser.parse_args()
    os.environ["HOI_SKIP_DETECTOR_CHECK"] = "1"  # The Cascade R-CNN's weights are random.
    for name in arguments.detectors or ("detr", "cascade"):
        with tempfile.TemporaryDirectory() as directory:
            measure_detector(name, arguments, Path(directory))


if __name__ == "__main__":
    main()
