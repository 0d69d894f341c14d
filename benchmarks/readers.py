"""Memory and CPU time of reading one long recording from a pose table and a box table.

`python -m benchmarks.readers full` uses two hours at 30 fps, and `tenth` 12 minutes. `predict` labels the two hours.
To compare releases, set HOI_BASELINE to the directory that contains another release's package.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

from benchmarks.common import BENCHMARK_DIRECTORY, print_figures, run_selected
from hoi_pipeline.configs.layout import load_packaged_layout

_FULL_FRAME_COUNT = 2 * 3600 * 30
_FRAMES_PER_BATCH = 10_000
_PERSON_COUNT = 2
_JOINT_NAMES = load_packaged_layout("coco-17").names
_CATEGORIES = ("cup", "bowl", "spoon", "bottle", "phone")
_WRITE_OPTIONS = pyarrow.csv.WriteOptions(include_header=False, quoting_style="none")


def _generate_poses(frames: np.ndarray, generator: np.random.Generator) -> pa.Table:
    frame, person, joint = np.indices((len(frames), _PERSON_COUNT, len(_JOINT_NAMES))).reshape(3, -1)
    frame = frames[frame]
    x = 400 + 400 * person + 60 * np.sin(joint + frame / 40) + generator.normal(0, 2, len(frame))
    y = 150 + 25 * joint + generator.normal(0, 2, len(frame))
    score = generator.uniform(0.5, 1, len(frame))
    columns = [frame, person, pa.array(_JOINT_NAMES).take(joint), x.round(2), y.round(2), score.round(3)]
    return pa.table(columns, names=["frame", "person", "joint", "x", "y", "score"])


def _generate_boxes(frames: np.ndarray, generator: np.random.Generator) -> pa.Table:
    frame, track = np.indices((len(frames), len(_CATEGORIES))).reshape(2, -1)
    x = 100 + 200 * track + generator.normal(0, 2, len(frame))
    y = 500 + generator.normal(0, 2, len(frame))
    corners = [values.round(1) for values in (x, y, x + 60, y + 80)]
    columns = [frames[frame], track, pa.array(_CATEGORIES).take(track), *corners]
    return pa.table(columns, names=["frame", "track", "category", "x1", "y1", "x2", "y2"])


def write_dataset(frame_count: int, clip_count: int = 1) -> Path:
    """Write `clip_count` recordings of two people and five objects, unless they exist."""
    root = BENCHMARK_DIRECTORY / "readers" / f"{clip_count}x{frame_count}"
    if (root / "clips.csv").exists():
        return root
    generator = np.random.default_rng(0)
    for directory_name, generate_table in (("poses", _generate_poses), ("objects", _generate_boxes)):
        (root / directory_name).mkdir(parents=True, exist_ok=True)
        for clip_index in range(clip_count):
            with (root / directory_name / f"clip{clip_index}.csv").open("wb") as file:
                for start in range(0, frame_count, _FRAMES_PER_BATCH):
                    table = generate_table(np.arange(start, min(start + _FRAMES_PER_BATCH, frame_count)), generator)
                    if not start:
                        file.write(f"{','.join(table.column_names)}\n".encode())
                    pyarrow.csv.write_csv(table, file, _WRITE_OPTIONS)
    middle = frame_count // 2
    segments = [
        f"clip{index},0,{middle},pour\nclip{index},{middle},{frame_count},stir\n" for index in range(clip_count)
    ]
    (root / "segments.csv").write_text("clip,start,end,label\n" + "".join(segments))
    clips = [f"clip{index},s{index},{frame_count},30,1280,720\n" for index in range(clip_count)]
    (root / "clips.csv").write_text("clip,subject,frames,fps,width,height\n" + "".join(clips))
    return root


def _measure_usage(package_directory: Path, *arguments: object) -> dict[str, float]:
    """Return the CPU time and the peak resident memory of a command, from the kernel's accounting on Linux."""
    command = [sys.executable, "-m", "hoi_pipeline", *map(str, arguments)]
    process = subprocess.Popen(command, cwd=package_directory, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    assert not process.returncode
    return {"cpu_seconds": usage.ru_utime + usage.ru_stime, "megabytes": usage.ru_maxrss * 1024 / 1e6}


def _create_work_directory(name: str) -> Path:
    directory = BENCHMARK_DIRECTORY / "readers" / f"work-{name}"
    shutil.rmtree(directory, ignore_errors=True)
    return directory


def benchmark_cache(frame_count: int) -> None:
    root = write_dataset(frame_count)
    packages = {"current": Path(__file__).parents[1]}
    if baseline := os.environ.get("HOI_BASELINE"):
        packages["baseline"] = Path(baseline)
    for name, package_directory in packages.items():
        usage = _measure_usage(
            package_directory, "build-cache", "--dataset", root, "--work", _create_work_directory(name)
        )
        table_megabytes = (root / "poses" / "clip0.csv").stat().st_size / 1e6
        print_figures(f"build-cache, {frame_count} frames, {name}", table_megabytes=table_megabytes, **usage)


def benchmark_predict() -> None:
    package_directory = Path(__file__).parents[1]
    work_directory = _create_work_directory("predict")
    options = ("--dataset", write_dataset(60, clip_count=6), "--work", work_directory)
    _measure_usage(package_directory, "build-cache", *options)
    _measure_usage(package_directory, "train", "--task", "segmentation", *options, "--name", "readers", "epochs=1")
    (run_directory,) = work_directory.glob("*/runs/*/")
    recording = write_dataset(_FULL_FRAME_COUNT)
    usage = _measure_usage(package_directory, "predict", run_directory, recording)
    print_figures(f"predict, {_FULL_FRAME_COUNT} frames", **usage)


if __name__ == "__main__":
    run_selected(
        {
            "full": lambda: benchmark_cache(_FULL_FRAME_COUNT),
            "tenth": lambda: benchmark_cache(_FULL_FRAME_COUNT // 10),
            "predict": benchmark_predict,
        }
    )
