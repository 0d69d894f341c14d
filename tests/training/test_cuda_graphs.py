"""Training from CUDA graphs, compared with eager training. On a CPU, `SimulatedRecorder` replaces the graphs."""

from pathlib import Path
from types import SimpleNamespace

import pytest
import safetensors.torch
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import hoi_pipeline as hoi
from hoi_pipeline.training import cuda_graphs, trainer

DEVICES = [
    "cpu",
    pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")),
]
# These read values on the host, or copy a Python list to the device.
UNCAPTURABLE_OPERATORS = {"_local_scalar_dense", "is_nonzero", "nonzero", "masked_select", "_unique2", "lift_fresh"}


class CaptureChecker(TorchDispatchMode):
    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        name = operator.overloadpacket.__name__
        assert name not in UNCAPTURABLE_OPERATORS
        if name in ("index", "index_put_", "index_put"):
            assert all(index is None or index.dtype != torch.bool for index in args[1])
        return operator(*args, **kwargs or {})


class SimulatedRecorder:
    """As a graph does, a replay reads the recorded input tensors and overwrites the recorded outputs."""

    def __init__(self, device):
        pass

    def record_graph(self, run_pass):
        with CaptureChecker():
            losses = run_pass()

        def replay():
            for name, value in run_pass().items():
                losses[name].copy_(value)

        return replay, losses


def train_weights(dataset, name, settings, **options):
    # Unlike Adam, SGD does not amplify the rounding errors of a GPU's atomic additions.
    common_settings = {"epochs": 2, "batch_size": 5, "width": 16, "precision": "fp32", "keep": "last"}
    common_settings |= {"optimizer": "sgd", "learning_rate": 0.001}
    result = hoi.train(dataset, name=name, settings=common_settings | settings, **options)
    return safetensors.torch.load_file(Path(result.run, "fold-1", "weights.safetensors"))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("task", "recipe", "settings"),
    [
        ("recognition", "default", {"micro_batch_size": 2}),
        ("recognition", "paper", {}),
        ("recognition", "st-gcn++", {"frames": 8, "draws": 1}),
        ("segmentation", "default", {}),
        ("segmentation", "paper", {"window": 16, "hop": 64}),
    ],
)
def test_graph_replay_trains_the_eager_weights(table_dataset, monkeypatch, device, task, recipe, settings):
    hoi.build_cache(table_dataset)
    options = {"task": task, "recipe": recipe, "device": device}
    expected_weights = train_weights(table_dataset, "eager", settings, **options)
    monkeypatch.setattr(trainer, "should_use_cuda_graphs", lambda task, use_compiler: True)
    if device == "cpu":
        monkeypatch.setattr(cuda_graphs, "GraphRecorder", SimulatedRecorder)
    actual_weights = train_weights(table_dataset, "graphs", settings, **options)
    torch.testing.assert_close(actual_weights, expected_weights, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize(
    ("variable", "use_compiler", "device", "is_supported", "expected"),
    [
        ("", False, "cuda", True, False),
        ("1", False, "cuda", True, True),
        ("", True, "cuda", True, True),
        ("1", True, "cpu", True, False),
        ("1", True, "cuda", False, False),
    ],
)
def test_graphs_are_used_only_on_request(monkeypatch, variable, use_compiler, device, is_supported, expected):
    monkeypatch.setenv("HOI_CUDA_GRAPHS", variable)
    task = SimpleNamespace(device=torch.device(device), spec=SimpleNamespace(supports_cuda_graphs=is_supported))
    assert cuda_graphs.should_use_cuda_graphs(task, use_compiler=use_compiler) == expected
