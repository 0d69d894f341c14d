"""Killed, signalled and concurrent jobs give the same files as an uninterrupted job."""

import multiprocessing
import os
import random
import signal
import sys
import time
from pathlib import Path

import pytest

import hoi_pipeline as hoi
from hoi_pipeline.data.io.files import hash_content
from hoi_pipeline.detection.detectors.color import ColorDetector
from hoi_pipeline.pipeline.cli import main
from hoi_pipeline.pipeline.demo.generator import generate_dataset
from tests import factories

STAGE_OPTIONS = {
    "detect": {"detector": "demo-colours", "exact": True},
    "build_cache": {},
    "train": {"settings": {"epochs": 10, "members": 2, "width": 16, "graphs": 0, "batch_size": 3}},
}
PRELOADED_MODULES = [
    "hoi_pipeline.detection.inference",
    "hoi_pipeline.pipeline.cli",
    "hoi_pipeline.pipeline.stages.train",
    "hoi_pipeline.training.folds",
    "scipy.optimize",
    "torch._dynamo",
    "torch.utils.tensorboard",
]
CONTEXT = multiprocessing.get_context("forkserver")
# With the imports preloaded, a process starts quickly, and a kill interrupts the work and not the start-up.
CONTEXT.set_forkserver_preload(PRELOADED_MODULES)


class SlowDetector(ColorDetector):
    def find(self, prepared):
        with open("calls", "a") as file:
            file.write(".")
        time.sleep(0 if Path("no-delay").exists() else 0.05)
        return super().find(prepared)


def run_command(arguments):
    hoi.register("detector", "slow", SlowDetector)
    sys.argv = ["hoi-pipeline", *arguments]
    main()


def start_command(arguments):
    process = CONTEXT.Process(target=run_command, args=(arguments,))
    process.start()
    return process


def wait_for_exit_code(process):
    process.join()
    return process.exitcode


@pytest.fixture(scope="module")
def video_dataset(tmp_path_factory):
    """12 clips, which no test modifies."""
    directory = tmp_path_factory.mktemp("source") / "filmed"
    generate_dataset(directory, subjects=2, takes=1)
    return directory


def hash_outputs(work_directory):
    patterns = ("*/detections/*", "*/cache/*", "*/runs/*/fold-*/weights.safetensors")
    paths = [path for pattern in patterns for path in work_directory.glob(pattern)]
    assert paths
    return {path.relative_to(work_directory): hash_content(path) for path in paths}


def run_stage(stage_name, dataset, work_directory, start_event):
    from hoi_pipeline.detection import inference
    from hoi_pipeline.training import trainer

    # The jobs are short, so they must save frequently for a kill to follow a save.
    inference.SAVE_INTERVAL_SECONDS = 0.01
    trainer.CHECKPOINT_INTERVAL_SECONDS = 0.01
    stage_function = getattr(hoi, stage_name)
    start_event.set()
    stage_function(dataset, work=work_directory, **STAGE_OPTIONS[stage_name])


def run_stage_in_process(stage_name, dataset, work_directory, timeout=None):
    """Kill the process `timeout` seconds after the stage starts. Return the stage's duration, or None if killed."""
    start_event = CONTEXT.Event()
    process = CONTEXT.Process(target=run_stage, args=(stage_name, dataset, work_directory, start_event))
    process.start()
    assert start_event.wait(300)
    start_time = time.perf_counter()
    process.join(timeout)
    process.kill()
    process.join()
    assert process.exitcode in (0, -signal.SIGKILL)
    return time.perf_counter() - start_time if process.exitcode == 0 else None


def test_randomly_killed_stages_give_identical_outputs(video_dataset):
    reference_directory = Path("reference").absolute()
    killed_directory = Path("killed").absolute()
    generator = random.Random(0)
    kill_count = 0
    for stage_name in STAGE_OPTIONS:
        duration = run_stage_in_process(stage_name, video_dataset, reference_directory)
        for _ in range(2):
            timeout = generator.uniform(0, 0.6 * duration)
            if run_stage_in_process(stage_name, video_dataset, killed_directory, timeout) is None:
                kill_count += 1
        run_stage_in_process(stage_name, video_dataset, killed_directory)
    assert kill_count > 0
    assert hash_outputs(killed_directory) == hash_outputs(reference_directory)
    for pattern in ("*.tmp", "*.checkpoint", "unfinished/*"):
        assert not list(killed_directory.rglob(pattern))


def test_concurrent_jobs_on_same_clips_give_identical_outputs(video_dataset, cli):
    arguments = ["run", "--dataset", str(video_dataset), "--detector", "demo-colours", "--exact", "--name", "a"]
    arguments += factories.QUICK_SETTINGS
    processes = [start_command(arguments) for _ in range(2)]
    assert [wait_for_exit_code(process) for process in processes] == [0, 0]
    cli(*arguments, "--work", "reference")
    assert hash_outputs(Path("hoi-work")) == hash_outputs(Path("reference"))


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGUSR1])
def test_signal_saves_partial_detections(signal_number):
    factories.write_video(Path("own/videos/long.mp4"), factories.generate_noise_images(300))
    factories.write_table(Path("own/poses/long.csv"), "frame,joint,x,y", [(0, "head", 5, 5)])
    call_log = factories.write_file(Path("calls"), "")
    arguments = ["detect", "--dataset=own", "--detector=slow", "--exact"]
    process = start_command(arguments)
    while len(call_log.read_text()) < 20 and process.is_alive():
        time.sleep(0.05)
    os.kill(process.pid, signal_number)
    assert wait_for_exit_code(process) == 128 + signal_number
    Path("no-delay").touch()
    assert wait_for_exit_code(start_command(arguments)) == 0
    assert len(call_log.read_text()) == 301
    assert not list(Path("hoi-work/own/unfinished").iterdir())
