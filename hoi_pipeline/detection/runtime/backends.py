"""Selects the library and the number format in which a detector's convolutional backbone runs."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from hoi_pipeline.configs.stages import Precision
from hoi_pipeline.data.io.video import Image
from hoi_pipeline.detection.runtime.calibration import generate_calibration_images
from hoi_pipeline.detection.runtime.fusion import run_in_dtype
from hoi_pipeline.detection.runtime.onnx_network import OnnxNetwork
from hoi_pipeline.devices import get_half_dtype, has_bf16


def get_layer_dtype(precision: Precision, device: torch.device) -> torch.dtype:
    """Return the dtype of the layers that run in torch and contain no box arithmetic."""
    return torch.float32 if precision == "fp32" else get_half_dtype(device)


def runs_in_onnx(precision: Precision, device: torch.device) -> bool:
    """Whether ONNX Runtime is the faster runtime. It has no bf16 kernels for a CPU."""
    return device.type == "cpu" and not (precision == "half" and has_bf16(device))


def select_backend(
    backbone: nn.Module,
    *,
    precision: Precision,
    device: torch.device,
    weights_hash: str,
    normalize_image: Callable[[Image], Tensor],
) -> nn.Module:
    """Return the module that replaces `backbone`. Its inputs and outputs are fp32.

    `normalize_image` converts an int8 calibration image to the backbone's input, without resizing it.
    """
    if not runs_in_onnx(precision, device):
        run_in_dtype(backbone, get_layer_dtype(precision, device))
        return backbone
    network = OnnxNetwork(backbone, weights_hash)
    if precision == "int8":
        network.quantize(map(normalize_image, generate_calibration_images()))
    return network
