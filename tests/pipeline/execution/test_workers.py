"""The assignment of workers to GPUs, with simulated device lists."""

import os
import signal
import time
from pathlib import Path

import pytest
import torch

from hoi_pipeline import devices
from hoi_pipeline.errors import InputError
from hoi_pipeline.pipeline.execution.workers import map_in_workers


@pytest.fixture
def simulate_gpus(monkeypatch):
    def set_devices(visible_devices, runtime_count):
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible_devices)
        monkeypatch.setattr(torch.cuda, "is_available", lambda: runtime_count > 0)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: runtime_count)
        monkeypatch.setattr(torch, "empty", lambda *shape, device: None)
        monkeypatch.setattr(torch, "get_num_threads", lambda: 8)

    return set_devices


@pytest.mark.parametrize(
    ("visible_devices", "runtime_count", "name", "expected"),
    [
        ("5,2,7", 3, "auto", ["cuda:0", "cuda:1", "cuda:2"]),
        ("GPU-aa,GPU-bb", 2, "cuda", ["cuda:0", "cuda:1"]),
        ("3", 1, "auto", ["auto"]),
        ("0,1", 2, "cuda:1", ["cuda:1"]),
        ("MIG-aa", 1, "auto", ["auto"]),
        ("MIG-aa,MIG-bb,MIG-GPU-cc/1/0", 1, "cuda", ["cuda"] * 3),
        ("MIG-aa,MIG-bb,MIG-cc", 1, "cpu", ["cpu"] * 2),
        ("", 0, "auto", ["auto"] * 2),
    ],
)
def test_each_visible_device_gets_a_worker(simulate_gpus, visible_devices, runtime_count, name, expected):
    simulate_gpus(visible_devices, runtime_count)
    assert devices.list_worker_devices(name) == expected


def test_worker_makes_its_gpu_the_current_device(simulate_gpus, monkeypatch):
    simulate_gpus("0,1", 2)
    selected = []
    monkeypatch.setattr(torch.cuda, "set_device", selected.append)
    monkeypatch.setattr(devices.multiprocessing, "parent_process", object)
    devices.select_device("cuda:1")
    assert selected == [torch.device("cuda:1")]


@pytest.mark.parametrize(
    ("visible_devices", "expected"),
    [("MIG-aa,MIG-bb", ["MIG-aa,MIG-bb", "MIG-bb,MIG-aa"]), ("GPU-aa,GPU-bb", ["GPU-aa,GPU-bb"] * 2)],
)
def test_concurrent_workers_get_distinct_devices(monkeypatch, tmp_path, visible_devices, expected):
    def report_device(jobs, worker_index):
        Path(tmp_path, f"worker-{os.getpid()}").touch()
        deadline = time.monotonic() + 120
        while len(list(tmp_path.glob("worker-*"))) < 2 and time.monotonic() < deadline:
            time.sleep(0.05)
        yield worker_index, os.environ["CUDA_VISIBLE_DEVICES"]

    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible_devices)
    assert sorted(map_in_workers(report_device, [0, 1], 2, chunk=1)) == list(enumerate(expected))


def test_replacement_worker_takes_the_released_index():
    def force_restart(jobs, worker_index):
        from joblib.externals.loky import process_executor

        # loky restarts a worker whose memory grows by more than _MAX_MEMORY_LEAK_SIZE bytes.
        process_executor._USE_PSUTIL = True
        process_executor._get_memory_usage = lambda *arguments, **options: 0
        process_executor._MAX_MEMORY_LEAK_SIZE = -1
        process_executor._MEMORY_LEAK_CHECK_DELAY = -1
        yield os.getpid(), worker_index

    with pytest.warns(UserWarning, match="A worker stopped"):
        index_by_pid = dict(map_in_workers(force_restart, range(7), 2, chunk=1))
    assert len(index_by_pid) > 2
    assert set(index_by_pid.values()) <= {0, 1}


def test_killed_worker_stops_the_stage():
    def kill_worker(jobs, worker_index):
        os.kill(os.getpid(), signal.SIGKILL)

    with pytest.raises(InputError, match="A worker was killed"):
        list(map_in_workers(kill_worker, [0, 1], 2, chunk=1))
