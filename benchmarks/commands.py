"""Times every command, from start to exit, and every API call, after its imports, on two generated datasets.

python -m benchmarks.commands [OPERATION ...] [--subjects SMALL LARGE] [--interface cli|api]

The detector and the backbone are tiny, so the figures show the pipeline's own overhead and how it grows.
An operation that is not named still runs, untimed, if others need its output.
"""

import argparse
import contextlib
import functools
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import hoi_pipeline as hoi
from benchmarks.common import print_figures
from hoi_pipeline.pipeline.demo.generator import ACTIONS, generate_dataset

_DATASET = "data"
_RUN = "hoi-work/data/runs/timed"
_SETTINGS = {"epochs": 1, "members": 1}
_SETTING_ARGUMENTS = " ".join(f"{key}={value}" for key, value in _SETTINGS.items())
_SCORED_FRAME_COUNT = 15_000


@dataclass(frozen=True, slots=True)
class Operation:
    """`command` is the command line and `call` the equivalent API call. Either is None if it does not exist."""

    name: str
    command: str | None
    call: Callable[[], object] | None
    is_prerequisite: bool = field(default=False, kw_only=True)


def _predict(recording: str, **options: Any) -> object:
    return hoi.load(_RUN).predict(recording, **options)


def _read_cache() -> object:
    clips = hoi.CacheDataset(_DATASET)
    return [clips[index]["clip"] for index in range(len(clips))]


def list_operations() -> list[Operation]:
    """Return the operations in dependency order. This imports the API, so that no call is timed with its imports."""
    for name in hoi.__all__:
        getattr(hoi, name)
    return [
        Operation("help", "--help", None),
        Operation("check", "check --dataset data", lambda: hoi.check(_DATASET)),
        Operation(
            "submit",
            "submit --dry-run -- run --dataset data --detector demo-colours",
            lambda: hoi.submit("run", {"dataset": _DATASET, "detector": "demo-colours"}, dry_run=True),
        ),
        Operation(
            "detect",
            "detect --dataset data --detector demo-colours --every 8 --precision fp32",
            lambda: hoi.detect(_DATASET, detector="demo-colours", every=8, precision="fp32"),
            is_prerequisite=True,
        ),
        Operation("audit", "detect --audit --limit 2", lambda: hoi.audit(limit=2)),
        Operation(
            "embed", "embed --backbone ../backbone", lambda: hoi.embed(backbone="../backbone"), is_prerequisite=True
        ),
        Operation("build-cache", "build-cache", hoi.build_cache, is_prerequisite=True),
        Operation("read-cache", None, _read_cache),
        Operation(
            "train",
            f"train --name timed {_SETTING_ARGUMENTS}",
            lambda: hoi.train(name="timed", settings=_SETTINGS),
            is_prerequisite=True,
        ),
        Operation(
            "run-finished",
            f"run --dataset data --name timed {_SETTING_ARGUMENTS}",
            lambda: hoi.run(_DATASET, name="timed", settings=_SETTINGS),
        ),
        Operation(
            "sweep",
            f"train --sweep sweep.yaml {_SETTING_ARGUMENTS}",
            lambda: hoi.sweep("sweep.yaml", settings=_SETTINGS),
        ),
        Operation("status", "status", hoi.status),
        Operation("evaluate", f"evaluate {_RUN}", lambda: hoi.evaluate(_RUN)),
        Operation("predict-stored", f"predict {_RUN} data", lambda: _predict(_DATASET)),
        Operation(
            "predict-new",
            f"predict {_RUN} new/videos/0001.mp4 --poses new/poses/0001.csv",
            lambda: _predict("new/videos/0001.mp4", poses="new/poses/0001.csv"),
        ),
        Operation("report", f"report {_RUN}", lambda: hoi.report(_RUN)),
        Operation("export", f"export {_RUN}", lambda: hoi.export(_RUN)),
        Operation("score", "score truth.csv predicted.csv", lambda: hoi.score("truth.csv", "predicted.csv")),
        Operation("demo", "demo", hoi.demo),
    ]


def _write_backbone(directory: Path) -> None:
    import transformers

    config = transformers.Dinov2Config(hidden_size=8, num_hidden_layers=1, num_attention_heads=1, patch_size=28)
    transformers.Dinov2Model(config).save_pretrained(directory)


def _write_segments(path: Path, clip_count: int, segment_length: int) -> None:
    rows = [
        f"{clip_index},{start},{start + segment_length},class-{index % 10}"
        for clip_index in range(clip_count)
        for index, start in enumerate(range(0, _SCORED_FRAME_COUNT, segment_length))
    ]
    path.write_text("\n".join(["clip,start,end,label", *rows]))


def _write_inputs(subject_count: int) -> None:
    generate_dataset(Path(_DATASET), subjects=subject_count, takes=1)
    generate_dataset(Path("new"), subjects=1, takes=1, seed=1)
    _write_segments(Path("truth.csv"), subject_count * len(ACTIONS), 30)
    _write_segments(Path("predicted.csv"), subject_count * len(ACTIONS), 25)
    Path("sweep.yaml").write_text("seeds: [1, 2]\n")


def _run_command(command: str) -> None:
    environment = os.environ | {"PYTHONPATH": str(Path(hoi.__file__).parents[1])}
    arguments = [sys.executable, "-m", "hoi_pipeline", *command.split()]
    process = subprocess.run(arguments, env=environment, capture_output=True, text=True, check=False)
    if process.returncode:
        sys.exit(f"`{command}` exited with status {process.returncode}:\n{process.stderr}")


def _get_cpu_seconds() -> float:
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def _measure_operations(operations: list[Operation], names: list[str], interface: str, clip_count: int) -> None:
    for operation in operations:
        function = operation.call
        if operation.name not in names:
            if operation.is_prerequisite and function:
                function()
            continue
        if interface == "cli":
            function = functools.partial(_run_command, operation.command) if operation.command else None
        if function is None:
            continue
        start_cpu_seconds = _get_cpu_seconds()
        start_time = time.perf_counter()
        function()
        print_figures(
            f"{interface} {operation.name}",
            clips=clip_count,
            cpu_seconds=_get_cpu_seconds() - start_cpu_seconds,
            wall_seconds=time.perf_counter() - start_time,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="OPERATION")
    parser.add_argument("--subjects", type=int, nargs="+", default=[4, 100], help=f"each has {len(ACTIONS)} clips")
    parser.add_argument("--interface", choices=("cli", "api"), help="the default is both")
    arguments = parser.parse_args()
    operations = list_operations()
    known_names = [operation.name for operation in operations]
    if set(arguments.names) - set(known_names):
        parser.error(f"Choose from: {' '.join(known_names)}")
    os.environ.pop("HOI_WORK", None)
    with tempfile.TemporaryDirectory() as root:
        _write_backbone(Path(root, "backbone"))
        for interface in [arguments.interface] if arguments.interface else ["cli", "api"]:
            for subject_count in arguments.subjects:
                with contextlib.chdir(tempfile.mkdtemp(dir=root)):
                    _write_inputs(subject_count)
                    clip_count = subject_count * len(ACTIONS)
                    _measure_operations(operations, arguments.names or known_names, interface, clip_count)


if __name__ == "__main__":
    main()
