"""The forward and backward pass of a training step."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from hoi_pipeline.devices import to_device
from hoi_pipeline.errors import InputError
from hoi_pipeline.training.tasks.base import Batch

type LossFunction = Callable[..., dict[str, Tensor]]


def _compile_loss(compute_losses: LossFunction, device: torch.device) -> LossFunction:
    """Return `compute_losses` under `torch.compile`, which fuses kernels once for each batch shape."""
    from torch._dynamo.exc import TorchDynamoException

    # The graphs of earlier folds would count towards the recompilation limit, past which torch runs eagerly.
    torch.compiler.reset()
    compiled_function = torch.compile(compute_losses, dynamic=False)

    def compute_compiled_losses(*arguments: Any) -> dict[str, Tensor]:
        try:
            return compiled_function(*arguments)
        except TorchDynamoException as error:
            cause = str(error).strip().partition("\n")[0]
            raise InputError(
                f"torch.compile failed on {device} ({cause}). It needs a C++ compiler, and Triton on a GPU. "
                "Omit --compile; the run resumes."
            ) from error

    return compute_compiled_losses


class Backpropagator:
    """Accumulates the gradients of `network.loss`."""

    def __init__(
        self, network: Any, device: torch.device, *, use_mixed_precision: bool, use_compiler: bool = False
    ) -> None:
        self.network = network
        self.device = device
        self.use_mixed_precision = use_mixed_precision
        self.compute_losses: LossFunction = _compile_loss(network.loss, device) if use_compiler else network.loss

    def clear_gradients(self) -> None:
        self.network.zero_grad()

    def accumulate_gradients(self, batch: Batch, weight: float) -> dict[str, Tensor]:
        """Backpropagate the loss of `batch` times `weight`, and return the logged values times `weight`."""
        arguments = tree_map_only(Tensor, self._upload_tensor, batch)
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self.use_mixed_precision):
            losses = self.compute_losses(*arguments)
        (losses["loss"] * weight).backward()
        return {name: value.detach() * weight for name, value in losses.items()}

    def _upload_tensor(self, tensor: Tensor) -> Tensor:
        return to_device(tensor, self.device) if tensor.is_cpu else tensor
