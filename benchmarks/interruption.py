"""Kills the three stages at seeded random moments, and compares the outputs with those of an uninterrupted run.

python -m benchmarks.interruption [KILL_COUNT]
"""

import multiprocessing
import random
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from hoi_pipeline.data.io.files import hash_content

SETTINGS = {"epochs": 30, "members": 2, "width": 16, "batch_size": 8}


def hash_outputs(work: Path) -> dict[str, str]:
    files = (
        *work.glob("*/detections/*"),
        *work.glob("*/cache/*"),
        *work.glob("*/runs/*/fold-*/weights.safetensors"),
    )
    return {str(path.relative_to(work)): hash_content(path) for path in files}


def _run_stage(name: str, dataset: Path, work: Path) -> None:
    import hoi_pipeline as hoi
    from hoi_pipeline.detection import inference
    from hoi_pipeline.training import trainer

    # The jobs are short, so they save as often as a long one would over its life.
    inference.SAVE_INTERVAL_SECONDS = trainer.CHECKPOINT_INTERVAL_SECONDS = 0.01
    options: dict[str, Any] = {
        "detect": {"detector": "demo-colours", "exact": True},
        "train": {"settings": SETTINGS},
    }
    getattr(hoi, name)(dataset, work=work, **options.get(name, {}))


def run_with_kills(dataset: Path, directory: Path, kill_count: int) -> dict[str, Any]:
    """Send SIGKILL to `kill_count` running jobs, starting a new workspace whenever one completes."""
    # Jobs fork with their imports done, so that the kills land in the work.
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(
        [
            "hoi_pipeline.pipeline.stages.plan",
            "hoi_pipeline.training.data.samples",
            "scipy.optimize",
            "torch._dynamo",
            "torch.utils.tensorboard",
        ]
    )

    def run_in_process(name: str, work: Path, seconds: float | None = None) -> bool:
        process = context.Process(target=_run_stage, args=(name, dataset, work))
        process.start()
        process.join(seconds)
        process.kill()
        process.join()
        assert process.exitcode in (0, -9), f"{name} failed after a kill"
        return process.exitcode == 0

    durations = {}
    remaining_kills = {
        "detect": kill_count - 2 * (kill_count // 3),
        "build_cache": kill_count // 3,
        "train": kill_count // 3,
    }
    run_in_process("status", directory / "uninterrupted")
    for name in remaining_kills:
        start_time = time.perf_counter()
        run_in_process(name, directory / "uninterrupted")
        durations[name] = time.perf_counter() - start_time
    generator = random.Random(0)
    workspaces: list[Path] = []
    while any(remaining_kills.values()):
        workspaces.append(directory / f"killed-{len(workspaces)}")
        for name in remaining_kills:
            while not run_in_process(
                name, workspaces[-1], generator.uniform(0, 0.6 * durations[name]) if remaining_kills[name] else None
            ):
                remaining_kills[name] -= 1
    expected = hash_outputs(directory / "uninterrupted")
    return {
        "kills": kill_count,
        "workspaces": len(workspaces),
        "files": len(expected),
        "different": [name for work in workspaces for name, _ in hash_outputs(work).items() ^ expected.items()],
        "temporary": [
            str(path)
            for work in workspaces
            for path in (*work.rglob("*.tmp"), *work.rglob("*.checkpoint"), *work.glob("*/unfinished/*"))
        ],
    }


if __name__ == "__main__":
    from hoi_pipeline.pipeline.demo.generator import generate_dataset

    with tempfile.TemporaryDirectory() as temporary:
        generate_dataset(Path(temporary, "demo"), subjects=4, takes=1)
        print(run_with_kills(Path(temporary, "demo"), Path(temporary), int(sys.argv[1]) if sys.argv[1:] else 100))
