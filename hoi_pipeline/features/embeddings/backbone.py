"""The appearance backbone, by hub id or directory. On a CPU it runs in ONNX Runtime, without transformers."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from hoi_pipeline.data.io.video import Image
from hoi_pipeline.detection.pretrained import hash_model_files
from hoi_pipeline.detection.runtime.execution import inference_context, upload_images
from hoi_pipeline.detection.runtime.onnx_cache import CacheEntry, OnnxFunction
from hoi_pipeline.detection.runtime.standalone import convert_if_worthwhile
from hoi_pipeline.devices import select_device
from hoi_pipeline.features.embeddings.provenance import BackboneError

_CPU_BATCH_SIZE = 8
_GPU_BATCH_SIZE = 32
_FLOAT16_MAX = float(np.finfo(np.float16).max)


class Backbone:
    """Maps images to embeddings.

    Attributes:
        weights_hash: identifies the weights and the input normalization.
        size_multiple: the sides of an input image must be multiples of it.
    """

    weights_hash: str
    size_multiple: int
    embedding_size: int
    _encode_images: Callable[[Tensor], Tensor]

    def __init__(self, name: str, device: str) -> None:
        self.name = name
        self.device = select_device(device)
        self.batch_size = _GPU_BATCH_SIZE if self.device.type == "cuda" else _CPU_BATCH_SIZE
        entry = self._find_cache_entry()
        if function := entry and entry.load_function():
            self._use_onnx_function(function)
            return
        try:
            self._load_with_transformers()
        except Exception as error:  # hub, network, format and architecture errors share one remedy
            cause = str(error).strip().partition("\n")[0]
            raise BackboneError(
                f"The backbone {name} could not be loaded as an image model ({cause}). Check the id and the network, "
                "or pass --backbone with a directory written by save_pretrained. `run appearance=false` needs none."
            ) from error

    def _find_cache_entry(self) -> CacheEntry | None:
        """Return None on a GPU, or if the model has not been downloaded."""
        files_hash = hash_model_files(self.name) if self.device.type == "cpu" else None
        return CacheEntry(files_hash, "image encoder") if files_hash else None

    def _use_onnx_function(self, function: OnnxFunction) -> None:
        self.weights_hash = function.metadata["weights_hash"]
        self.size_multiple = function.metadata["size_multiple"]
        self.embedding_size = function.metadata["embedding_size"]
        self._encode_images = lambda images: function(images)[0]

    def _load_with_transformers(self) -> None:
        from hoi_pipeline.features.embeddings.encoder import ImageEncoder

        encoder = ImageEncoder(self.name)
        self.weights_hash = encoder.weights_hash
        self.size_multiple = encoder.size_multiple
        self.embedding_size = encoder.embedding_size
        if entry := self._find_cache_entry():
            metadata = {key: getattr(self, key) for key in ("weights_hash", "size_multiple", "embedding_size")}
            function = convert_if_worthwhile(
                self.name, encoder, entry, lambda: entry.store_model(encoder.export_to_onnx(), metadata)
            )
            if function:
                self._use_onnx_function(function)
                return
        encoder.cache_position_embeddings()
        self._encode_images = encoder.to(self.device)

    def embed_images(self, images: Sequence[Image]) -> NDArray[np.float16]:
        """Return (N, `embedding_size`) for N images of one size."""
        try:
            with inference_context(self.device):
                embeddings = self._encode_images(upload_images(images, self.device)).cpu().numpy()
        except torch.OutOfMemoryError as error:
            raise BackboneError(
                f"{self.device} has too little memory for {self.name}. Pass fewer --jobs, or a smaller --backbone."
            ) from error
        return embeddings.clip(-_FLOAT16_MAX, _FLOAT16_MAX).astype(np.float16)
