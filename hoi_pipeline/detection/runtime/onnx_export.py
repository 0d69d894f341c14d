"""Exports a network to ONNX with dynamic sizes, and quantizes it to int8."""

import logging
import tempfile
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

from hoi_pipeline.detection.runtime.onnx_cache import INPUT_NAME, OnnxFunction

_OPSET_VERSION = 23
"""The first with an attention operator. Its expansion in earlier ones makes DETR's head 40% slower."""
_MAX_RELATIVE_ERROR = 1e-3
_FP32_CONVOLUTION_FRACTION = 0.1
"""The first layers stay in fp32. In DETR's ResNet-50, they would cause over half of the quantization error."""


class _FlatOutputs(nn.Module):
    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, inputs: Tensor) -> list[Tensor]:
        return tree_leaves(self.network(inputs))


def export_network(network: nn.Module, example: Tensor, probe: Tensor) -> bytes:
    """Return `network` as an ONNX model with its output tensors as a list, after comparing both on `probe`.

    The axes on which `example` and `probe` differ accept any length. In `example`, none of them may have length 1 in
    any layer, since `torch.export` would treat that length as a constant.
    """
    for logger_name in ("torch.onnx", "onnxscript"):
        logging.getLogger(logger_name).setLevel(logging.ERROR)
    dynamic_axes = [axis for axis in range(example.dim()) if example.shape[axis] != probe.shape[axis]]
    flat_network = _FlatOutputs(network).eval()
    with torch.inference_mode(False), torch.no_grad(), warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            flat_network,
            (example.clone(),),
            input_names=[INPUT_NAME],
            dynamic_shapes=(dict.fromkeys(dynamic_axes, torch.export.Dim.DYNAMIC),),
            opset_version=_OPSET_VERSION,
            verbose=False,
        )
        expected_outputs = flat_network(probe.clone())
    assert program is not None
    model = program.model_proto.SerializeToString()
    for actual, expected in zip(OnnxFunction(model)(probe), expected_outputs, strict=True):
        torch.testing.assert_close(actual, expected, atol=_MAX_RELATIVE_ERROR * float(expected.abs().max()), rtol=0)
    return model


class _CalibrationReader:
    """Implements ONNX Runtime's `CalibrationDataReader` protocol."""

    def __init__(self, batches: Iterable[Tensor]) -> None:
        self._feeds = ({INPUT_NAME: batch.contiguous().numpy()} for batch in batches)

    def get_next(self) -> dict[str, NDArray[np.float32]] | None:
        return next(self._feeds, None)


def _list_early_nodes(graph: Any) -> list[str]:
    """Return the names of the nodes that precede the first quantized convolution."""
    convolution_indices = [index for index, node in enumerate(graph.node) if node.op_type == "Conv"] or [0]
    first_quantized_index = convolution_indices[int(_FP32_CONVOLUTION_FRACTION * len(convolution_indices))]
    return [node.name for node in graph.node[:first_quantized_index]]


def quantize_model(model: bytes, calibration_batches: Iterable[Tensor]) -> bytes:
    """Return `model` with int8 weights, and uint8 activations whose ranges are those on `calibration_batches`."""
    import onnx
    from onnxruntime import quantization

    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "int8.onnx")
        onnx_model = onnx.load_from_string(model)
        # Without this, the quantizer logs advice to run its preprocessing, which the exporter has done.
        quantization.quant_utils.add_pre_process_metadata(onnx_model)
        quantization.quantize_static(
            onnx_model,
            path,
            _CalibrationReader(calibration_batches),
            activation_type=quantization.QuantType.QUInt8,
            per_channel=True,
            nodes_to_exclude=_list_early_nodes(onnx_model.graph),
            # 8-bit weights saturate on CPUs without VNNI, so shards on different CPUs would disagree.
            reduce_range=True,
        )
        return path.read_bytes()
