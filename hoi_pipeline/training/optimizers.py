"""Fused optimizers on torch's functional API.

The classes of `torch.optim` call the same functions, but import `torch._dynamo`, which takes seconds.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.adam import adam
from torch.optim.sgd import sgd

_SGD_MOMENTUM = 0.9


class Optimizer(ABC):
    """Updates `parameters`. `state` has the keys of `torch.optim`, by parameter index; it is a stored format."""

    def __init__(self, parameters: Sequence[nn.Parameter], weight_decay: float) -> None:
        self.parameters = parameters
        self.weight_decay = weight_decay
        self.state: dict[int, dict[str, Tensor]] = {}

    @abstractmethod
    def _create_state(self, parameter: Tensor) -> dict[str, Tensor]: ...

    @abstractmethod
    def _update_parameters(
        self, parameters: list[Tensor], gradients: list[Tensor], states: list[dict[str, Tensor]], learning_rate: float
    ) -> None: ...

    @torch.no_grad()
    def apply_gradients(self, learning_rate: float) -> None:
        """Take one step. A parameter without a gradient is left unchanged."""
        parameters: list[Tensor] = []
        gradients = []
        states = []
        for index, parameter in enumerate(self.parameters):
            if parameter.grad is None:
                continue
            if index not in self.state:
                self.state[index] = self._create_state(parameter)
            parameters.append(parameter)
            gradients.append(parameter.grad)
            states.append(self.state[index])
        self._update_parameters(parameters, gradients, states, learning_rate)

    def state_dict(self) -> dict[str, Any]:
        return {"state": self.state}

    def load_state_dict(self, stored: Mapping[str, Any]) -> None:
        """Load the `state_dict` of this class or of the equivalent `torch.optim` class, from any device."""
        self.state = {index: self._create_state(self.parameters[index]) for index in stored["state"]}
        for index, state in self.state.items():
            for name, tensor in state.items():
                tensor.copy_(stored["state"][index][name])


class NesterovSgd(Optimizer):
    def _create_state(self, parameter: Tensor) -> dict[str, Tensor]:
        return {"momentum_buffer": torch.zeros_like(parameter)}

    def _update_parameters(
        self, parameters: list[Tensor], gradients: list[Tensor], states: list[dict[str, Tensor]], learning_rate: float
    ) -> None:
        sgd(
            parameters,
            gradients,
            [state["momentum_buffer"] for state in states],
            fused=True,
            weight_decay=self.weight_decay,
            momentum=_SGD_MOMENTUM,
            lr=learning_rate,
            dampening=0,
            nesterov=True,
            maximize=False,
        )


class Adam(Optimizer):
    """Adam with torch's default betas and epsilon."""

    decouples_weight_decay = False

    def _create_state(self, parameter: Tensor) -> dict[str, Tensor]:
        return {
            "step": parameter.new_zeros((), dtype=torch.float32),
            "exp_avg": torch.zeros_like(parameter),
            "exp_avg_sq": torch.zeros_like(parameter),
        }

    def _update_parameters(
        self, parameters: list[Tensor], gradients: list[Tensor], states: list[dict[str, Tensor]], learning_rate: float
    ) -> None:
        adam(
            parameters,
            gradients,
            exp_avgs=[state["exp_avg"] for state in states],
            exp_avg_sqs=[state["exp_avg_sq"] for state in states],
            max_exp_avg_sqs=[],
            state_steps=[state["step"] for state in states],
            fused=True,
            decoupled_weight_decay=self.decouples_weight_decay,
            amsgrad=False,
            beta1=0.9,
            beta2=0.999,
            lr=learning_rate,
            weight_decay=self.weight_decay,
            eps=1e-8,
            maximize=False,
        )


class AdamW(Adam):
    decouples_weight_decay = True


OPTIMIZER_TYPES: Mapping[str, type[Optimizer]] = {"adamw": AdamW, "adam": Adam, "sgd": NesterovSgd}
"""By the value of the setting `optimizer`."""
