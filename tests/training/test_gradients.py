import pytest
import torch
from torch import nn

from hoi_pipeline.errors import InputError
from hoi_pipeline.training.gradients import Backpropagator

CPU = torch.device("cpu")


class LinearRegressor(nn.Linear):
    def loss(self, inputs):
        return {"loss": (self(inputs) - 2 * inputs).square().mean()}


def compute_gradient(use_compiler):
    torch.manual_seed(0)
    network = LinearRegressor(1, 1)
    backpropagator = Backpropagator(network, CPU, use_mixed_precision=False, use_compiler=use_compiler)
    for micro_batch in torch.randn(2, 4, 1):
        backpropagator.accumulate_gradients((micro_batch,), 0.5)
    return network.weight.grad


def replace_backend(monkeypatch, backend):
    compile_function = torch.compile
    monkeypatch.setattr(
        torch, "compile", lambda function, dynamic: compile_function(function, backend=backend, dynamic=dynamic)
    )


def test_compiled_micro_batches_accumulate_the_eager_gradient(monkeypatch):
    graphs = []
    replace_backend(monkeypatch, lambda graph, inputs: graphs.append(graph) or graph.forward)
    assert torch.equal(compute_gradient(use_compiler=True), compute_gradient(use_compiler=False))
    assert len(graphs) == 1


def test_compiler_failure_names_the_option(monkeypatch):
    def fail_compilation(graph, inputs):
        raise RuntimeError("no compiler")

    replace_backend(monkeypatch, fail_compilation)
    with pytest.raises(InputError, match="Omit --compile"):
        compute_gradient(use_compiler=True)
