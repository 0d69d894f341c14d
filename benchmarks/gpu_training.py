"""Milliseconds per training step of the `default` and `paper` recipes, by the clock.

python benchmarks/gpu_training.py [--device cuda] [--task segmentation] [KEY=VALUE ...]

It uses only the public API, so with PYTHONPATH set to another release it measures that release.
"""

import argparse
import inspect
import json
import os
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

import hoi_pipeline as hoi

_JOINT_COUNT = 17
_FRAME_COUNT = 64
_OBJECT_COUNT = 4
_CLASS_COUNT = 4
_SUBJECT_COUNT = 4
_WINDOW_SETTINGS = {"window": _FRAME_COUNT, "hop": _FRAME_COUNT}
"""One window for each clip, so that both tasks have as many training items as clips."""


def write_table(path: Path, header: str, rows: list[tuple[Any, ...]]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("\n".join([header, *(",".join(map(str, row)) for row in rows)]) + "\n")


def generate_dataset(root: Path, clip_count: int) -> None:
    """Write random walks of COCO joints and of boxes, with clip labels and segments."""
    rng = np.random.default_rng(0)
    clips = []
    segments = []
    for index in range(clip_count):
        clip = f"clip{index}"
        label = f"class{index % _CLASS_COUNT}"
        origins = rng.uniform(150, 330, (_JOINT_COUNT + _OBJECT_COUNT, 2))
        points = (origins + rng.normal(0, 2, (_FRAME_COUNT, *origins.shape)).cumsum(0)).round(1)
        poses = [(frame, 0, joint, *points[frame, joint]) for frame, joint in np.ndindex(_FRAME_COUNT, _JOINT_COUNT)]
        corners = points[:, _JOINT_COUNT:]
        boxes = [
            (frame, track, f"object{track}", *corners[frame, track], *(corners[frame, track] + 40))
            for frame, track in np.ndindex(_FRAME_COUNT, _OBJECT_COUNT)
        ]
        write_table(root / "poses" / f"{clip}.csv", "frame,person,joint,x,y", poses)
        write_table(root / "objects" / f"{clip}.csv", "frame,track,category,x1,y1,x2,y2", boxes)
        clips.append((clip, label, f"s{index // _CLASS_COUNT % _SUBJECT_COUNT}", _FRAME_COUNT, 640, 480, 30))
        segments += [(clip, 0, _FRAME_COUNT // 2, "idle"), (clip, _FRAME_COUNT // 2, _FRAME_COUNT, label)]
    write_table(root / "clips.csv", "clip,label,subject,frames,width,height,fps", clips)
    write_table(root / "segments.csv", "clip,start,end,label", segments)


def measure_step(root: Path, **options: Any) -> dict[str, Any]:
    """Return the median step time over the epochs. The median excludes compilation and most validation passes."""
    start_time = time.perf_counter()
    run_directory = Path(hoi.train(root, work=root.parent / "work", **options).run)
    total_seconds = time.perf_counter() - start_time
    result = json.loads((run_directory / "fold-1" / "result.json").read_text())
    batch_size = result["settings"]["batch_size"]
    steps_per_epoch = max(1, round(result["clips"]["train"] / batch_size))
    # An epoch ends by reading its losses, which synchronises with the GPU.
    epoch_seconds = np.diff([row["seconds"] for row in result["log"]])
    return {
        "step_ms": round(1000 * float(np.median(epoch_seconds)) / steps_per_epoch, 2),
        "batch_size": batch_size,
        "steps_per_epoch": steps_per_epoch,
        "last_loss": round(result["log"][-1]["loss"], 3),
        "total_seconds": round(total_seconds, 1),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("settings", nargs="*", metavar="KEY=VALUE")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--task", default="recognition", choices=["recognition", "segmentation"])
    parser.add_argument("--recipes", nargs="+", default=["default", "paper"])
    parser.add_argument("--modes", nargs="+", default=["eager", "graphs"], choices=["eager", "graphs", "compiled"])
    parser.add_argument("--clips", type=int, default=512)
    arguments = parser.parse_args()
    settings = {"epochs": 25, "batch_size": 32, "keep": "last", "validation": "none"}
    if arguments.task == "segmentation":
        settings |= _WINDOW_SETTINGS
    settings |= dict(setting.split("=", 1) for setting in arguments.settings)
    with tempfile.TemporaryDirectory() as directory:
        root = Path(directory) / "generated"
        generate_dataset(root, arguments.clips)
        hoi.build_cache(root, work=root.parent / "work")
        for mode in arguments.modes:
            if mode == "compiled" and "compile" not in inspect.signature(hoi.train).parameters:
                print("This release has no compiled mode.")
                continue
            os.environ["HOI_CUDA_GRAPHS"] = str(int(mode == "graphs"))
            options = {"task": arguments.task, "settings": settings, "device": arguments.device}
            if mode == "compiled":
                options["compile"] = True
            for recipe in arguments.recipes:
                figures = measure_step(root, recipe=recipe, name=f"{recipe}-{mode}", **options)
                print(f"{arguments.task}, {recipe}, {mode}", json.dumps(figures), flush=True)


if __name__ == "__main__":
    main()
