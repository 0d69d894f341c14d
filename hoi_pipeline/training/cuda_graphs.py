"""Replays the forward and backward pass of a training step as one CUDA graph.

A step of a small network is many short kernels, and launching them takes longer than running them.
"""

import contextlib
import os
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from hoi_pipeline.training.gradients import Backpropagator
from hoi_pipeline.training.tasks.base import Batch, Task

_ENVIRONMENT_VARIABLE = "HOI_CUDA_GRAPHS"
_WARMUP_PASS_COUNT = 2
"""Libraries create their handles and choose their kernels in the first passes, which a graph cannot record."""

type Losses = dict[str, Tensor]


def should_use_cuda_graphs(task: Task, *, use_compiler: bool) -> bool:
    is_requested = use_compiler or os.environ.get(_ENVIRONMENT_VARIABLE) == "1"
    return is_requested and task.device.type == "cuda" and task.spec.supports_cuda_graphs


class GraphRecorder:
    """Records graphs on `device`. They share memory, so a replay invalidates the outputs of the others."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._stream = torch.cuda.Stream(device)
        self._memory_pool = torch.cuda.graph_pool_handle()

    def record_graph(self, run_pass: Callable[[], Losses]) -> tuple[Callable[[], None], Losses]:
        """Call `run_pass` several times. Return the function that replays it, and the tensors that it then writes."""
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.device(self._device):
            torch.cuda.synchronize()
            with torch.cuda.stream(self._stream):
                for _ in range(_WARMUP_PASS_COUNT):
                    run_pass()
            torch.cuda.synchronize()
            with torch.cuda.graph(graph, self._memory_pool, self._stream):
                losses = run_pass()
        return graph.replay, losses


@dataclass(frozen=True, slots=True)
class _CapturedPass:
    """`replay` reads the tensors `inputs`, adds to each `parameter.grad`, and writes `losses`."""

    replay: Callable[[], None]
    inputs: list[Tensor]
    losses: Losses


def _list_tensors(batch: Batch) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(batch) if isinstance(leaf, Tensor)]


class CudaGraphBackpropagator(Backpropagator):
    """Captures one graph for each batch shape.

    `network.loss` must not read tensor values on the host, nor draw random numbers there.
    """

    def __init__(self, network: Any, device: torch.device, **options: bool) -> None:
        super().__init__(network, device, **options)
        self._recorder = GraphRecorder(device)
        self._captured_passes: dict[Hashable, _CapturedPass] = {}
        self._gradients: list[Tensor] = []

    def clear_gradients(self) -> None:
        """Zero the gradients in place, since the graphs hold their addresses."""
        if self._gradients:
            torch._foreach_zero_(self._gradients)

    def accumulate_gradients(self, batch: Batch, weight: float) -> Losses:
        signature = (weight, *(leaf.shape if isinstance(leaf, Tensor) else leaf for leaf in tree_leaves(batch)))
        if signature not in self._captured_passes:
            self._captured_passes[signature] = self._capture_pass(batch, weight)
        captured = self._captured_passes[signature]
        for graph_input, tensor in zip(captured.inputs, _list_tensors(batch), strict=True):
            graph_input.copy_(self._upload_tensor(tensor))
        captured.replay()
        return {name: value.clone() for name, value in captured.losses.items()}

    def _capture_pass(self, batch: Batch, weight: float) -> _CapturedPass:
        arguments = tree_map_only(Tensor, lambda tensor: tensor.to(self.device, copy=True), batch)
        accumulate_eagerly = super().accumulate_gradients
        with self._preserve_training_state():
            replay, losses = self._recorder.record_graph(lambda: accumulate_eagerly(arguments, weight))
        return _CapturedPass(replay, _list_tensors(arguments), losses)

    @contextlib.contextmanager
    def _preserve_training_state(self) -> Iterator[None]:
        """Restore the gradients, buffers and random state. Gradients that the block allocates are zeroed."""
        saved_tensors = [(tensor, tensor.clone()) for tensor in (*self._gradients, *self.network.buffers())]
        with torch.random.fork_rng([self.device] if self.device.type == "cuda" else []):
            yield
        self._gradients = [parameter.grad for parameter in self.network.parameters() if parameter.grad is not None]
        self.clear_gradients()
        for tensor, saved_values in saved_tensors:
            tensor.copy_(saved_values)
