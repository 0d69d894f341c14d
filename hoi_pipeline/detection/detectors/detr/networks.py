"""Splits a transformers DETR into its backbone and head, and converts them for ONNX Runtime."""

import logging
from typing import Any

import torch
import transformers
from PIL.Image import Resampling
from torch import Tensor, nn
from transformers.image_transforms import center_to_corners_format

from hoi_pipeline.configs.stages import DetectorSettings, Precision
from hoi_pipeline.detection.detector import translate_model_errors
from hoi_pipeline.detection.detectors.detr.detector import (
    DetrDescription,
    DetrNetworks,
    get_backbone_entry,
    get_head_entry,
)
from hoi_pipeline.detection.detectors.hub import convert_transformer_layers, list_class_names, load_pretrained
from hoi_pipeline.detection.pretrained import hash_model_files
from hoi_pipeline.detection.runtime.backends import get_layer_dtype, runs_in_onnx
from hoi_pipeline.detection.runtime.calibration import generate_calibration_images
from hoi_pipeline.detection.runtime.execution import upload_images
from hoi_pipeline.detection.runtime.fusion import fold_batch_norms, run_in_dtype
from hoi_pipeline.detection.runtime.onnx_export import export_network, quantize_model
from hoi_pipeline.detection.runtime.standalone import convert_if_worthwhile

_EXAMPLE_SHAPE = (1, 3, 224, 288)

log = logging.getLogger("hoi_pipeline")


def has_standard_preprocessing(processor: Any) -> bool:
    """Whether `DetrDetector` reproduces `processor`. `HubDetector` runs the others."""
    size_keys = {key for key, length in dict(processor.size).items() if length}
    has_standard_steps = processor.do_resize and processor.do_rescale and processor.do_normalize
    return (
        size_keys == {"shortest_edge", "longest_edge"}
        and has_standard_steps
        and processor.resample == Resampling.BILINEAR
        and not processor.pad_size
    )


class _Backbone(nn.Module):
    mean: Tensor
    deviation: Tensor

    def __init__(self, network: nn.Module, processor: Any) -> None:
        super().__init__()
        fold_batch_norms(network)
        self.network = _LastFeatureMap(network.to(memory_format=torch.channels_last))
        for name, values in (("mean", processor.image_mean), ("deviation", processor.image_std)):
            self.register_buffer(name, torch.tensor(values).reshape(-1, 1, 1) * (1 / processor.rescale_factor))

    def forward(self, pixels: Tensor) -> Tensor:
        return self.network((pixels.float() - self.mean) / self.deviation)


class _LastFeatureMap(nn.Module):
    """Drops the feature maps that DETR ignores, which would otherwise be converted and copied."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, pixels: Tensor) -> Tensor:
        features = self.network(pixels)
        return getattr(features, "feature_maps", features)[-1]


class _PrecomputedFeatures(nn.Module):
    def forward(self, features: Tensor) -> list[Tensor]:
        return [features]


def _remove_mask(module: nn.Module, argument_name: str) -> None:
    """No image is padded, and attention without a mask has faster kernels."""
    module.register_forward_pre_hook(lambda _, args, kwargs: (args, kwargs | {argument_name: None}), with_kwargs=True)


class _Head(nn.Module):
    """Replaces the backbone of `model`, which then takes a feature map as its image."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        model.base_model.backbone.model = _PrecomputedFeatures()
        _remove_mask(model.base_model.encoder, "attention_mask")
        _remove_mask(model.base_model.decoder, "encoder_attention_mask")
        self.model = model

    def forward(self, features: Tensor) -> Tensor:
        outputs = self.model(pixel_values=features)
        # The last class is "no object".
        scores, categories = outputs.logits.softmax(-1)[..., :-1].max(-1, keepdim=True)
        return torch.cat([center_to_corners_format(outputs.pred_boxes), scores, categories.float()], -1)


def _convert_networks(
    backbone: _Backbone, head: _Head, description: DetrDescription, files_hash: str, precision: Precision
) -> DetrNetworks:
    images = [upload_images([image], torch.device("cpu")) for image in generate_calibration_images()]
    example = torch.zeros(_EXAMPLE_SHAPE, dtype=torch.uint8)
    backbone_entry = get_backbone_entry(files_hash, precision)
    backbone_function = backbone_entry.load_function()
    if backbone_function is None:
        model = export_network(backbone, example, images[0])
        backbone_function = backbone_entry.store_model(quantize_model(model, images) if precision == "int8" else model)
    head_entry = get_head_entry(files_hash)
    head_function = head_entry.load_function()
    if head_function is None:
        with torch.no_grad():
            model = export_network(head, backbone(example), backbone(images[0]))
        head_function = head_entry.store_model(model, description.model_dump())
    return DetrNetworks.from_onnx(backbone_function, head_function)


def build_networks(settings: DetectorSettings, device: torch.device) -> DetrNetworks:
    """Load the model with transformers. On a CPU, also store it for `load_cached_networks`."""
    name = settings.detector
    precision = settings.precision
    model, processor, weights_hash = load_pretrained(transformers.AutoModelForObjectDetection, name)
    with translate_model_errors(name, settings.size, may_retry=False):
        backbone = _Backbone(model.base_model.backbone.model, processor)
        head = _Head(model)
        with torch.no_grad():
            feature_width = backbone(torch.zeros(1, 3, 64, 64)).shape[-1]
        description = DetrDescription(
            vocabulary=list_class_names(model.config),
            weights_hash=weights_hash,
            short_side=processor.size["shortest_edge"],
            long_side=processor.size["longest_edge"],
            stride=64 // feature_width,
        )
        if device.type == "cpu":
            files_hash = hash_model_files(name) or weights_hash
            entry = get_backbone_entry(files_hash, precision)
            uses_onnx = runs_in_onnx(precision, device)
            onnx_networks = None
            if precision == "int8":
                log.info("Quantizing %s for ONNX Runtime, once, into %s.", name, entry.directory.parent)
                onnx_networks = _convert_networks(backbone, head, description, files_hash, precision)
            # With bf16 in torch, the stored networks serve `predict` on a short clip.
            elif uses_onnx or not entry.directory.exists():
                onnx_networks = convert_if_worthwhile(
                    name,
                    nn.ModuleList([backbone, head]),
                    entry,
                    lambda: _convert_networks(backbone, head, description, files_hash, precision),
                )
            if onnx_networks and uses_onnx:
                return onnx_networks
        run_in_dtype(backbone.network, get_layer_dtype(precision, device))
        convert_transformer_layers(model, get_layer_dtype(precision, device))
        return DetrNetworks(description, backbone.to(device), head.to(device))
