"""DETR's preprocessing and inference, and the loading of its cached ONNX networks. It does not import transformers."""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from hoi_pipeline.configs.base import Settings
from hoi_pipeline.configs.stages import MIN_STORED_SCORE, DetectorSettings, Precision
from hoi_pipeline.data.io.video import Image
from hoi_pipeline.data.structures.boxes import Boxes
from hoi_pipeline.detection.detector import Detector, translate_model_errors
from hoi_pipeline.detection.runtime.backends import runs_in_onnx
from hoi_pipeline.detection.runtime.execution import inference_context, upload_images
from hoi_pipeline.detection.runtime.feature_cache import FeatureCache
from hoi_pipeline.detection.runtime.onnx_cache import CacheEntry, OnnxFunction


class DetrDescription(Settings):
    """The metadata of the cached head. `short_side` and `long_side` are the image processor's limits."""

    vocabulary: tuple[str, ...]
    weights_hash: str
    short_side: int
    long_side: int
    stride: int


class DetrNetworks(NamedTuple):
    """The two halves of the model.

    Attributes:
        backbone: maps resized uint8 images (B, 3, H, W) to a feature map.
        head: maps that to (B, queries, 6): the corners as fractions of the image, the score and the category.
    """

    description: DetrDescription
    backbone: Callable[[Tensor], Tensor]
    head: Callable[[Tensor], Tensor]

    @classmethod
    def from_onnx(cls, backbone: OnnxFunction, head: OnnxFunction) -> "DetrNetworks":
        description = DetrDescription.model_validate(head.metadata)
        return cls(description, lambda pixels: backbone(pixels)[0], lambda features: head(features)[0])


def get_backbone_entry(files_hash: str, precision: Precision) -> CacheEntry:
    return CacheEntry(files_hash, "detr backbone", "int8" if precision == "int8" else "fp32")


def get_head_entry(files_hash: str) -> CacheEntry:
    return CacheEntry(files_hash, "detr head")


def load_cached_networks(files_hash: str | None, precision: Precision, device: torch.device) -> DetrNetworks | None:
    """Return None unless the model is a DETR that has been converted, and ONNX Runtime is its fastest runtime."""
    if files_hash is None or not runs_in_onnx(precision, device):
        return None
    backbone = get_backbone_entry(files_hash, precision).load_function()
    head = get_head_entry(files_hash).load_function() if backbone else None
    return DetrNetworks.from_onnx(backbone, head) if backbone and head else None


def compute_resized_shape(frame_shape: Sequence[int], short_side: int, long_side: int) -> tuple[int, int]:
    """Return the (height, width) that transformers' `DetrImageProcessor` resizes a frame to."""
    frame_short, frame_long = sorted(frame_shape)
    is_limited = frame_long / frame_short * short_side > long_side
    exact_short = long_side * frame_short / frame_long if is_limited else short_side
    new_short = round(exact_short)
    new_long = frame_long if new_short == frame_short else int(exact_short * frame_long / frame_short)
    return (new_short, new_long) if frame_shape[0] <= frame_shape[1] else (new_long, new_short)


def _resize_images(images: Tensor, shape: tuple[int, int]) -> Tensor:
    """Resize uint8 `images` as the image processor does. Only a CPU has a kernel for uint8."""
    resize = functools.partial(torch.nn.functional.interpolate, size=shape, mode="bilinear", antialias=True)
    return resize(images) if images.is_cpu else resize(images.float()).round_().to(torch.uint8)


class _Keyframe(NamedTuple):
    image: Image
    feature_cache: FeatureCache | None = None


class DetrDetector(Detector):
    size: int
    keeps_aspect_ratio = True

    def __init__(self, settings: DetectorSettings, device: torch.device, networks: DetrNetworks) -> None:
        description = networks.description
        self.name = settings.detector
        self.device = device
        self.networks = networks
        self.vocabulary = description.vocabulary
        self.weights_hash = description.weights_hash
        self.batch_size = 16 if device.type == "cuda" else 1
        self.supports_int8 = device.type == "cpu"
        self.size = settings.size or description.short_side
        self._long_side = round(description.long_side * (self.size / description.short_side))

    def prepare(self, image: Image) -> _Keyframe:
        return _Keyframe(image)

    def start_keyframe_group(self) -> Callable[[Image], _Keyframe]:
        if self.device.type != "cpu":  # A GPU runs a batch of whole frames faster than single crops.
            return self.prepare
        feature_cache = FeatureCache(self.networks.backbone, self.networks.description.stride)
        return functools.partial(_Keyframe, feature_cache=feature_cache)

    def find(self, prepared: Sequence[_Keyframe]) -> list[Boxes]:
        with translate_model_errors(self.name, self.size, may_retry=True), inference_context(self.device):
            # The ONNX networks and the feature cache take one image.
            batches = [[keyframe] for keyframe in prepared] if self.device.type == "cpu" else [prepared]
            predictions = torch.cat([self._predict_batch(batch) for batch in batches]).cpu().numpy()
        height, width = prepared[0].image.shape[:2]
        predictions[..., :4] *= (width, height, width, height)
        tables = [table[table[:, 4] > MIN_STORED_SCORE] for table in predictions]
        return [
            Boxes.of(self.vocabulary, box=table[:, :4], score=table[:, 4], category=table[:, 5]) for table in tables
        ]

    def _predict_batch(self, keyframes: Sequence[_Keyframe]) -> Tensor:
        images = upload_images([keyframe.image for keyframe in keyframes], self.device)
        pixels = _resize_images(images, compute_resized_shape(images.shape[2:], self.size, self._long_side))
        feature_cache = keyframes[0].feature_cache
        features = feature_cache.compute_features(pixels) if feature_cache else self.networks.backbone(pixels)
        return self.networks.head(features)
