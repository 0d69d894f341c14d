"""A frozen transformers or timm image model, as one module from uint8 images to embeddings."""

import inspect
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
import xxhash
from torch import Tensor, nn

from hoi_pipeline.data.io.files import hash_values
from hoi_pipeline.detection.pretrained import load_from_pretrained
from hoi_pipeline.detection.runtime.execution import inference_context, upload_images
from hoi_pipeline.detection.runtime.onnx_export import export_network
from hoi_pipeline.errors import InputError, format_truncated_list
from hoi_pipeline.features.embeddings.regions import crop_regions

_IMAGENET_MEAN = (0.485, 0.456, 0.406)
_IMAGENET_STD = (0.229, 0.224, 0.225)
_DEFAULT_SIZE_MULTIPLE = 8
_CLASS_TOKEN_NAMES = ("cls_token", "class_embedding")
_PROCESSOR_FILE_NAMES = ("preprocessor_config.json", "processor_config.json")
_CPU = torch.device("cpu")

log = logging.getLogger("hoi_pipeline")


def _load_model(name: str) -> Any:
    """Return the image encoder, without its classifier or text encoder."""
    model, loading_info = load_from_pretrained(
        transformers.AutoModel, name, dtype=torch.float32, output_loading_info=True
    )
    missing_keys = sorted(loading_info["missing_keys"])
    if missing_keys and all(key.startswith("pooler.") for key in missing_keys):
        model.pooler = None  # Classification checkpoints omit it, and its random weights would change the hash.
    elif missing_keys:
        raise InputError(f"it has no weights for {format_truncated_list(missing_keys)}")
    if hasattr(model.config, "mask_ratio"):
        model.config.mask_ratio = 0  # A masked autoencoder would discard random patches.
    return getattr(model, "vision_model", model).eval()


def _read_normalization(name: str, model: Any) -> tuple[Sequence[float], Sequence[float]]:
    """Return the per-channel mean and standard deviation of pixel values in [0, 1]."""
    if hasattr(model, "timm_model"):
        data_config = model.config.pretrained_cfg
        return data_config["mean"], data_config["std"]
    if Path(name).is_dir() and not any(Path(name, file_name).exists() for file_name in _PROCESSOR_FILE_NAMES):
        log.warning("%s has no preprocessor_config.json, so ImageNet's mean and standard deviation are used.", name)
        return _IMAGENET_MEAN, _IMAGENET_STD
    processor = load_from_pretrained(transformers.AutoImageProcessor, name)
    return (processor.image_mean, processor.image_std) if processor.do_normalize else ((0, 0, 0), (1, 1, 1))


def _count_prefix_tokens(model: Any) -> int:
    """Return the number of class, distillation and register tokens that precede the patch tokens."""
    if hasattr(model, "timm_model"):
        return getattr(model.timm_model, "num_prefix_tokens", 0)
    parameter_names = {name.rpartition(".")[2] for name, _ in model.named_parameters()}
    token_count = len(parameter_names & {*_CLASS_TOKEN_NAMES, "distillation_token"})
    return token_count + getattr(model.config, "num_register_tokens", 0)


def _get_native_size(model: Any) -> tuple[int, int]:
    size = model.config.pretrained_cfg["input_size"][1:] if hasattr(model, "timm_model") else model.config.image_size
    return (size, size) if isinstance(size, int) else tuple(size)


class ImageEncoder(nn.Module):
    """Maps uint8 images (N, 3, H, W) to embeddings. Its attributes are those of `Backbone`."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, name: str) -> None:
        super().__init__()
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        model = _load_model(name)
        normalization = torch.tensor(_read_normalization(name, model), dtype=torch.float32)
        # Sorted by content, so that a release of transformers that renames tensors gives the same hash.
        tensors = [tensor for tensor in model.state_dict().values() if tensor.is_floating_point()]
        tensor_hashes = sorted(xxhash.xxh3_64_hexdigest(tensor.reshape(-1).numpy()) for tensor in tensors)
        self.weights_hash = hash_values(tensor_hashes, normalization.tolist())
        patch_size = getattr(model.config, "patch_size", None)
        self.size_multiple = patch_size if isinstance(patch_size, int) else _DEFAULT_SIZE_MULTIPLE
        self.register_buffer("mean", normalization[0].reshape(-1, 1, 1).clone())
        self.register_buffer("deviation", normalization[1].reshape(-1, 1, 1).clone())
        self._prefix_token_count = _count_prefix_tokens(model)
        can_interpolate = "interpolate_pos_encoding" in inspect.signature(model.forward).parameters
        self._forward_options = {"interpolate_pos_encoding": True} if can_interpolate else {}
        self.model = model

        # No configuration states whether a model accepts other sizes than its native one, so one input tests it.
        self._fixed_size: tuple[int, int] | None = None
        try:
            self.embedding_size = self._measure_embedding_size()
        except (AssertionError, ValueError, RuntimeError):
            self._fixed_size = _get_native_size(model)
            self.embedding_size = self._measure_embedding_size()

    def _measure_embedding_size(self) -> int:
        test_image = crop_regions(np.zeros((3, 4, 3), np.uint8), None, self.size_multiple)[0]
        assert test_image is not None
        with inference_context(_CPU):
            return self(upload_images([test_image], _CPU)).shape[1]

    def export_to_onnx(self) -> bytes:
        example = torch.zeros(2, 3, 10 * self.size_multiple, 12 * self.size_multiple, dtype=torch.uint8)
        probe_shape = (3, 3, 8 * self.size_multiple, 8 * self.size_multiple)
        probe = torch.randint(256, probe_shape, dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
        return export_network(self, example, probe)

    def cache_position_embeddings(self) -> None:
        """Interpolate the position embeddings once per input size, instead of once per batch."""
        layer: Any = getattr(self.model, "embeddings", None)
        if not hasattr(layer, "interpolate_pos_encoding"):
            return
        interpolate = layer.interpolate_pos_encoding
        embeddings_by_size: dict[tuple[int, int], Tensor] = {}

        def get_position_embeddings(embeddings: Tensor, height: int, width: int) -> Tensor:
            if (height, width) not in embeddings_by_size:
                embeddings_by_size[height, width] = interpolate(embeddings, height, width)
            return embeddings_by_size[height, width]

        layer.interpolate_pos_encoding = get_position_embeddings

    def forward(self, images: Tensor) -> Tensor:
        pixels = images.float() / 255
        if self._fixed_size:
            pixels = nn.functional.interpolate(pixels, self._fixed_size, mode="bilinear", antialias=True)
        output = self.model(pixel_values=(pixels - self.mean) / self.deviation, **self._forward_options)
        return self._pool_output(output)

    def _pool_output(self, output: Any) -> Tensor:
        """Concatenate the class token, if there is one, with the mean of the patch tokens or the feature map."""
        hidden_state = output.last_hidden_state
        if hidden_state.ndim == 4:
            pooled = getattr(output, "pooler_output", None)
            return hidden_state.mean((2, 3)) if pooled is None else pooled.flatten(1)
        patch_mean = hidden_state[:, self._prefix_token_count :].mean(1)
        return torch.cat([hidden_state[:, 0], patch_mean], 1) if self._prefix_token_count else patch_mean
