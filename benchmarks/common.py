"""Dataset locations, timers and output formatting that the benchmarks share."""

import json
import os
import subprocess
import sys
import tarfile
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import platformdirs

SHARED_DATA = Path(os.environ.get("HOI_SHARED") or Path(__file__).parents[2] / "shared") / "data"
BENCHMARK_DIRECTORY = Path(os.environ.get("HOI_BENCH") or platformdirs.user_cache_dir("hoi-pipeline-benchmarks"))
WORK_DIRECTORY = BENCHMARK_DIRECTORY / "work"
DETR = "facebook/detr-resnet-50"
_BUILT_IN_ARCHIVES = {"jhmdb": "jhmdb/jhmdb.tar.xz", "nw-ucla": "nw-ucla/all_sqe.tar.xz"}
_DIRECTORY_ARCHIVES = {"cad120": "cad120/cad120.tar.xz", "cad120-detected": "cad120-detected/cad120-detected.tar.xz"}


def unpack_dataset(name: str) -> dict[str, Any]:
    """Unpack a dataset on first use, and return the API options that select it."""
    root = BENCHMARK_DIRECTORY / "data" / name
    is_built_in = name in _BUILT_IN_ARCHIVES
    if not root.exists():
        with tarfile.open(SHARED_DATA / (_BUILT_IN_ARCHIVES | _DIRECTORY_ARCHIVES)[name]) as archive:
            archive.extractall(root if is_built_in else root.parent, filter="data")
    if is_built_in:
        return {"dataset": name, "root": root, "work": WORK_DIRECTORY}
    return {"dataset": root, "work": WORK_DIRECTORY}


def measure_cpu_time[T](function: Callable[[], T]) -> tuple[T, float]:
    """Return the function's result and its CPU seconds, which other jobs disturb less than wall-clock time."""
    start_time = time.process_time()
    result = function()
    return result, time.process_time() - start_time


def measure_command(
    directory: Path, *arguments: str, program: tuple[str, ...] = ("-m", "hoi_pipeline")
) -> dict[str, float]:
    """Return wall-clock seconds and peak memory, summed over child processes and without mapped files."""
    import psutil

    environment = {key: value for key, value in os.environ.items() if not key.startswith("HOI_")}
    start_time = time.perf_counter()
    peak_bytes = 0
    process = psutil.Popen(
        [sys.executable, *program, *arguments], cwd=directory, env=environment, stdout=subprocess.DEVNULL
    )
    while process.poll() is None:
        try:
            usages = [member.memory_info() for member in (process, *process.children(recursive=True))]
            peak_bytes = max(peak_bytes, sum(usage.rss - usage.shared for usage in usages))
            process.wait(0.25)
        except psutil.Error:
            continue
    assert not process.returncode
    return {"seconds": time.perf_counter() - start_time, "megabytes": peak_bytes / 1e6}


def print_figures(title: str, **figures: Any) -> None:
    rounded = json.loads(json.dumps(figures, default=float), parse_float=lambda text: round(float(text), 3))
    print(title, json.dumps(rounded), flush=True)


def run_selected(benchmarks: Mapping[str, Callable[[], object]]) -> None:
    """Run the benchmarks that the command line names."""
    names = sys.argv[1:]
    if not names or set(names) - benchmarks.keys():
        sys.exit(f"Choose from: {' '.join(benchmarks)}")
    for name in names:
        benchmarks[name]()
