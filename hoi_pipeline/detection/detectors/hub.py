"""Any transformers object detector, by hub id or directory."""

import contextlib
import re
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar

import torch
import transformers
import xxhash

from hoi_pipeline.configs.stages import MIN_STORED_SCORE, DetectorSettings
from hoi_pipeline.data.io.files import hash_values
from hoi_pipeline.data.io.video import Image
from hoi_pipeline.data.structures.boxes import Boxes
from hoi_pipeline.detection.detector import Detector, DetectorError, translate_model_errors
from hoi_pipeline.detection.detectors.hub_sizes import InputSizer
from hoi_pipeline.detection.pretrained import load_from_pretrained
from hoi_pipeline.detection.runtime.backends import get_layer_dtype, select_backend
from hoi_pipeline.detection.runtime.execution import inference_context, upload_images
from hoi_pipeline.detection.runtime.fusion import fold_batch_norms, run_in_dtype
from hoi_pipeline.devices import select_device
from hoi_pipeline.errors import format_truncated_list


@contextlib.contextmanager
def translate_loading_errors(name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # hub, network and format errors share one remedy
        raise DetectorError(
            f"{name} could not be loaded ({str(error).strip().partition('\n')[0]}). Check the id and the network, "
            "or pass a directory written by save_pretrained."
        ) from error


def load_pretrained(model_class: Any, name: str) -> tuple[Any, Any, str]:
    """Load a transformers model, and return it with its image processor and the hash of its weights."""
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    with translate_loading_errors(name):
        processor = load_from_pretrained(transformers.AutoImageProcessor, name)
        model, loading_info = load_from_pretrained(model_class, name, dtype=torch.float32, output_loading_info=True)
    if missing_keys := sorted(loading_info["missing_keys"]):
        raise DetectorError(
            f"{name} has no weights for {format_truncated_list(missing_keys)}. Choose a model trained for this task."
        )
    # Sorted by content, so that a release of transformers that renames tensors gives the same hash.
    parameter_hashes = sorted(
        xxhash.xxh3_64_digest(parameter.detach().contiguous().numpy()) for parameter in model.parameters()
    )
    return model.eval(), processor, xxhash.xxh3_128_hexdigest(b"".join(parameter_hashes))


def convert_transformer_layers(model: Any, dtype: torch.dtype) -> None:
    """Run the costly layers in `dtype`. Norms, residual sums and box heads keep their precision."""
    for name, module in model.named_modules():
        is_costly = re.search(r"(layers\.\d+\.mlp|encoder\.layers\.\d+\.self_attn|input_projection)$", name)
        if is_costly and ".backbone." not in name:
            run_in_dtype(module, dtype)


def list_class_names(config: Any) -> tuple[str, ...]:
    return tuple(str(config.id2label.get(index, "N/A")) for index in range(max(config.id2label) + 1))


class TransformersDetector(Detector):
    """The loading, preprocessing and postprocessing that all transformers detectors share."""

    model_class: ClassVar[Any]

    def __init__(self, settings: DetectorSettings, device: str) -> None:
        self.name = settings.detector
        self.device = select_device(device)
        self.batch_size = 16 if self.device.type == "cuda" else 1
        model, self.processor, self.weights_hash = load_pretrained(self.model_class, self.name)
        with translate_model_errors(self.name, settings.size, may_retry=False):
            self._prepare_model(model, settings)
        self.model = model

    @abstractmethod
    def _prepare_model(self, model: Any, settings: DetectorSettings) -> None:
        """Set the vocabulary and the input size, and move `model` to the device."""

    @abstractmethod
    def _detect_batch(self, images: Sequence[Image]) -> list[Boxes]:
        """Return the boxes of each of the equally sized `images`."""

    def find(self, prepared: Sequence[Image]) -> list[Boxes]:
        with translate_model_errors(self.name, self.size, may_retry=True), inference_context(self.device):
            return self._detect_batch(prepared)

    def _preprocess(self, images: Sequence[Image], **options: Any) -> dict[str, torch.Tensor]:
        """Upload `images`, and run the image processor on the device."""
        inputs = self.processor(
            images=upload_images(images, self.device),
            return_tensors="pt",
            input_data_format="channels_first",
            **options,
        )
        inputs["pixel_values"] = inputs["pixel_values"].contiguous(memory_format=torch.channels_last)
        return {key: tensor.to(self.device) for key, tensor in inputs.items()}

    def _postprocess(self, boxes: torch.Tensor, logits: torch.Tensor, box_extent: Sequence[float]) -> list[Boxes]:
        """Convert the model's relative `boxes` to pixels of `box_extent`, which is (height, width)."""
        # Postprocessing selects rows image by image, and each selection would synchronize with a GPU.
        predictions = torch.cat([boxes, logits], -1).cpu()
        outputs = transformers.utils.ModelOutput(pred_boxes=predictions[..., :4], logits=predictions[..., 4:].clone())
        results = self.processor.post_process_object_detection(
            outputs, threshold=MIN_STORED_SCORE, target_sizes=[box_extent] * len(boxes)
        )
        return [
            Boxes.of(self.vocabulary, box=result["boxes"], score=result["scores"], category=result["labels"])
            for result in results
        ]


class HubDetector(TransformersDetector):
    """A detector with a fixed set of classes."""

    model_class = transformers.AutoModelForObjectDetection

    def _prepare_model(self, model: Any, settings: DetectorSettings) -> None:
        self.vocabulary = list_class_names(model.config)
        self.sizer = InputSizer(model.config, self.processor, settings.size)
        self.size = self.sizer.short_side
        self.size_multiple = self.sizer.multiple
        self.corrects_padding = self.sizer.corrects_padding
        self.keeps_aspect_ratio = self.sizer.keeps_aspect_ratio
        if getattr(model.config, "anchor_image_size", None):
            # Precomputed anchors fit one input size; without them, the model generates the same for any size.
            model.config.anchor_image_size = None
        self._optimize_model(model, settings)

    def _optimize_model(self, model: Any, settings: DetectorSettings) -> None:
        # The DETR family keeps its convolutional backbone here; other models are run as they are.
        backbone = getattr(getattr(model.base_model, "backbone", None), "model", None)
        if backbone is None:
            if settings.precision == "int8":
                raise DetectorError(f"{self.name} has no convolutional backbone to quantize. Pass --precision half.")
            model.to(self.device)
            return
        self.supports_int8 = self.device.type == "cpu"
        fold_batch_norms(backbone)
        backbone.to(memory_format=torch.channels_last)
        model.base_model.backbone.model = select_backend(
            backbone,
            precision=settings.precision,
            device=self.device,
            weights_hash=hash_values(self.weights_hash, model.config.to_json_string(), self.processor.to_json_string()),
            normalize_image=lambda image: self._preprocess([image], do_resize=False, do_pad=False)["pixel_values"],
        )
        convert_transformer_layers(model, get_layer_dtype(settings.precision, self.device))
        model.to(self.device)

    def _detect_batch(self, images: Sequence[Image]) -> list[Boxes]:
        plan = self.sizer.plan_input(images[0].shape[:2])
        outputs = self.model(**self._preprocess(images, **plan.options))
        return self._postprocess(outputs.pred_boxes, outputs.logits, plan.box_extent)
