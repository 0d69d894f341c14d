from types import SimpleNamespace

import joblib
import pytest
import torch

from hoi_pipeline import devices
from hoi_pipeline.pipeline.stages.sweep_workers import list_sweep_devices
from hoi_pipeline.training.recipes import load_recipe


@pytest.mark.parametrize(
    ("device_type", "task", "recipe", "pack_gigabytes", "core_count", "expected_per_device"),
    [
        ("cuda", "recognition", "default", 0, 32, 4),
        ("cuda", "recognition", "paper", 0, 6, 3),
        ("cuda", "segmentation", "default", 8, 32, 2),
        ("cuda", "recognition", "default", 100, 1, 1),
        ("cuda", "segmentation", "paper", 0, 32, 1),
        ("cpu", "recognition", "default", 0, 32, 1),
    ],
)
def test_small_runs_share_a_gpu(
    monkeypatch, device_type, task, recipe, pack_gigabytes, core_count, expected_per_device
):
    device_names = ["cuda:0", "cuda:1"] if device_type == "cuda" else ["auto", "auto"]
    monkeypatch.setattr(devices, "list_worker_devices", lambda name, cores_per_worker: device_names)
    monkeypatch.setattr(devices, "select_device", lambda name: torch.device(device_type))
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda index: SimpleNamespace(total_memory=24 << 30))
    monkeypatch.setattr(joblib, "cpu_count", lambda: core_count)
    settings = load_recipe(task, recipe, "", "", {})
    assert list_sweep_devices("auto", [settings], pack_gigabytes << 30) == device_names * expected_per_device
