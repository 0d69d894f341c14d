"""`detect --every auto` with DETR and BlazePose, beside another release on the same videos.

python -m benchmarks.release_comparison CHECKOUT [VIDEO ...] [--precisions half int8]

CHECKOUT is the other release's source directory. Without videos, part of the people video is enlarged to 1080p.
Each command is timed from start to exit, after a warm-up that fills the download cache.
"""

import argparse
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import cv2

import hoi_pipeline as hoi
from benchmarks.common import BENCHMARK_DIRECTORY, DETR, print_figures
from benchmarks.detection import PEOPLE_VIDEO
from hoi_pipeline.configs.stages import DetectorSettings
from hoi_pipeline.data.io.video import read_frames
from hoi_pipeline.detection.downloads import fetch_file
from hoi_pipeline.detection.pose.blazepose import MODEL_FILE
from hoi_pipeline.pipeline.reporting.video_writer import write_video
from hoi_pipeline.pipeline.stages.detect_worker import get_detector


def write_full_hd_people_video() -> Path:
    path = BENCHMARK_DIRECTORY / "people-1080p.mp4"
    if not path.exists():
        frames = read_frames(PEOPLE_VIDEO, frame_range=range(700, 1100))
        write_video(path, ((frame.index / 10, cv2.resize(frame.to_image(), (1920, 1080))) for frame in frames))
    return path


def time_detection(checkout: Path, videos: list[Path], precision: str) -> tuple[float, float]:
    """Return the wall-clock and the CPU seconds."""
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "dataset", "videos").mkdir(parents=True)
        for video in videos:
            Path(directory, "dataset", "videos", video.name).symlink_to(video.resolve())
        options = ["--detector", DETR, "--pose-model", str(fetch_file(MODEL_FILE)), "--precision", precision]
        options += ["--dataset", "dataset", "--every", "auto", "--size", "800", "--device", "cpu"]
        start_usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        start_time = time.perf_counter()
        subprocess.run(
            [sys.executable, "-m", "hoi_pipeline", "detect", *options],
            cwd=directory,
            env=os.environ | {"PYTHONPATH": str(checkout.resolve())},
            stdout=subprocess.DEVNULL,
            check=True,
        )
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        cpu_seconds = usage.ru_utime + usage.ru_stime - start_usage.ru_utime - start_usage.ru_stime
        return time.perf_counter() - start_time, cpu_seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("videos", type=Path, nargs="*")
    parser.add_argument("--precisions", nargs="+", default=["half", "int8"])
    arguments = parser.parse_args()
    videos = arguments.videos or [write_full_hd_people_video()]
    baseline_wall_seconds, baseline_cpu_seconds = time_detection(arguments.checkout, videos, "half")
    print_figures("other release, half", wall_seconds=baseline_wall_seconds, cpu_seconds=baseline_cpu_seconds)
    for precision in arguments.precisions:
        get_detector(DetectorSettings(detector=DETR, precision=precision), "cpu")
        wall_seconds, cpu_seconds = time_detection(Path(hoi.__file__).parents[1], videos, precision)
        print_figures(
            precision, wall_speed=baseline_wall_seconds / wall_seconds, cpu_speed=baseline_cpu_seconds / cpu_seconds
        )


if __name__ == "__main__":
    main()
