"""Runs an image network in ONNX Runtime on a CPU, from a model that is exported once into the download cache."""

import logging
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_structure, tree_unflatten

from hoi_pipeline.detection.detector import DetectorError
from hoi_pipeline.detection.runtime.onnx_cache import CacheEntry, OnnxFunction
from hoi_pipeline.detection.runtime.onnx_export import export_network, quantize_model

LOAD_FLOP_COUNT = 2e11
"""The work in torch, about 3 seconds of one core, after which a cached model is loaded."""
EXPORT_FLOP_COUNT = 4e12
"""The work in torch, about a minute of one core, on which ONNX Runtime would have saved the duration of an export."""
_FLOPS_PER_PARAMETER_AND_PIXEL = 1 / 144
"""ResNet-50's ratio. Unlike elapsed time, this estimate selects the same frames for each runtime in every run."""
_PROBE_SHAPE = (1, 3, 96, 160)
_EXAMPLE_SHAPE = (2, 3, 224, 288)

log = logging.getLogger("hoi_pipeline")


def _create_probe() -> Tensor:
    return torch.randn(_PROBE_SHAPE, generator=torch.Generator().manual_seed(0))


class OnnxNetwork(nn.Module):
    """Computes `network`, a function from (N, 3, H, W) pixels to any structure of tensors, in fp32 or int8.

    In fp32, it runs in torch until the job has proved long enough to repay loading or exporting the ONNX model.
    `weights_hash` must identify the weights and the architecture of `network`.
    """

    def __init__(self, network: nn.Module, weights_hash: str) -> None:
        super().__init__()
        self.network = network
        self.function: OnnxFunction | None = None
        self._weights_hash = weights_hash
        self._parameter_count = sum(parameter.numel() for parameter in network.parameters())
        self._flop_count = 0.0
        self._output_structure: Any = None

    def forward(self, pixels: Tensor) -> Any:
        if self.function is None:
            self._count_work(pixels)
        if self.function is None:
            return self.network(pixels)
        return tree_unflatten(self.function(pixels), self._output_structure)

    def _count_work(self, pixels: Tensor) -> None:
        previous_count = self._flop_count
        self._flop_count += pixels[:, 0].numel() * self._parameter_count * _FLOPS_PER_PARAMETER_AND_PIXEL
        try:
            if previous_count < EXPORT_FLOP_COUNT <= self._flop_count:
                self._load_or_build_model("fp32", self._export_model)
            elif previous_count < LOAD_FLOP_COUNT <= self._flop_count:
                self._use_function(CacheEntry(self._weights_hash, "fp32").load_function())
        except Exception as error:  # the exporter raises many types, for architectures that it does not support
            log.info("The detector stays in torch, since its ONNX export failed (%s).", type(error).__name__)

    def quantize(self, calibration_batches: Iterable[Tensor]) -> None:
        """Run in int8 from now on. `calibration_batches` is consumed only if the model is not cached."""
        try:
            self._load_or_build_model("int8", lambda: quantize_model(self._export_model(), calibration_batches))
        except Exception as error:  # as in `_count_work`
            raise DetectorError(
                f"The detector's backbone cannot be converted to int8 ({type(error).__name__}). Pass --precision half."
            ) from error

    def _use_function(self, function: OnnxFunction | None) -> None:
        if function:
            with torch.no_grad():
                self._output_structure = tree_structure(self.network(_create_probe()))
            self.function = function

    def _load_or_build_model(self, precision: str, build_model: Callable[[], bytes]) -> None:
        entry = CacheEntry(self._weights_hash, precision)
        function = entry.load_function()
        if function is None:
            log.info(
                "Converting the detector's backbone for ONNX Runtime (%s), once, into %s.",
                precision,
                entry.directory.parent,
            )
            function = entry.store_model(build_model())
        self._use_function(function)

    def _export_model(self) -> bytes:
        return export_network(self.network, torch.zeros(_EXAMPLE_SHAPE), _create_probe())
