"""The zero-shot detectors of transformers, whose classes are the text prompts in the settings."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
import transformers
from torch import Tensor

from hoi_pipeline.configs.stages import DetectorSettings
from hoi_pipeline.data.io.video import Image
from hoi_pipeline.data.structures.boxes import Boxes
from hoi_pipeline.detection.detector import DetectorError
from hoi_pipeline.detection.detectors.hub import TransformersDetector, translate_loading_errors
from hoi_pipeline.detection.detectors.hub_sizes import InputSizer, round_to_multiple
from hoi_pipeline.detection.pretrained import load_from_pretrained
from hoi_pipeline.detection.runtime.backends import get_layer_dtype
from hoi_pipeline.detection.runtime.execution import inference_context
from hoi_pipeline.detection.runtime.fusion import run_in_dtype

_SPECIAL_TOKEN_COUNT = 2
"""The start and end tokens of a text."""


class ZeroShotDetector(TransformersDetector):
    """Runs the text encoder once for the prompts, and not for each frame."""

    model_class = transformers.AutoModelForZeroShotObjectDetection
    half_precision_pattern: ClassVar[str]
    """Matches the names of the costly modules of the image encoder."""

    def _prepare_model(self, model: Any, settings: DetectorSettings) -> None:
        if settings.precision == "int8":
            raise DetectorError(f"{self.name} has no convolutional backbone to quantize. Pass --precision half.")
        self.vocabulary = settings.prompts
        with translate_loading_errors(self.name):
            self.tokenizer = load_from_pretrained(transformers.AutoTokenizer, self.name)
        for name, module in model.named_modules():
            if re.search(self.half_precision_pattern, name):
                run_in_dtype(module, get_layer_dtype(settings.precision, self.device))
        model.to(self.device)

    def _count_tokens(self, prompt: str, max_token_count: int) -> int:
        """Raise `DetectorError` for a `prompt` that the model would truncate or cannot read."""
        token_count = len(self.tokenizer.tokenize(prompt))
        if not 1 <= token_count <= max_token_count:
            raise DetectorError(
                f"The prior's name {prompt!r} has {token_count} tokens, but {self.name} accepts 1 to "
                f"{max_token_count}. Use another name in the prior."
            )
        return token_count


class OwlDetector(ZeroShotDetector):
    """OWLv2 and OWL-ViT. `size` is the side of the square input."""

    half_precision_pattern = r"vision_model\.encoder\.layers\.\d+\.(mlp|self_attn)$"

    def _prepare_model(self, model: Any, settings: DetectorSettings) -> None:
        super()._prepare_model(model, settings)
        vision_config = model.config.vision_config
        self.size_multiple = vision_config.patch_size
        self.size = round_to_multiple(settings.size or vision_config.image_size, self.size_multiple)
        self._interpolates_positions = self.size != vision_config.image_size
        text_length = model.config.text_config.max_position_embeddings
        for prompt in self.vocabulary:
            self._count_tokens(prompt, text_length - _SPECIAL_TOKEN_COUNT)
        tokens = self.tokenizer(
            list(self.vocabulary), padding="max_length", max_length=text_length, return_tensors="pt"
        ).to(self.device)
        dual_encoder = getattr(model, model.config.model_type)
        with inference_context(self.device):
            text_outputs = dual_encoder.get_text_features(tokens["input_ids"], tokens["attention_mask"])
            self._prompt_embeddings = torch.nn.functional.normalize(text_outputs.pooler_output, dim=-1)

    def _detect_batch(self, images: Sequence[Image]) -> list[Boxes]:
        pixels = self._preprocess(images, size={"height": self.size, "width": self.size})["pixel_values"]
        feature_map, _ = self.model.image_embedder(pixels, self._interpolates_positions)
        features = feature_map.flatten(1, 2)
        logits, _ = self.model.class_predictor(features, self._prompt_embeddings.expand(len(images), -1, -1))
        boxes = self.model.box_predictor(features, feature_map, self._interpolates_positions)
        return self._postprocess(boxes, logits, images[0].shape[:2])


class _CachingTextEncoder(torch.nn.Module):
    """Encodes each distinct caption once. All rows of a batch must hold the same caption."""

    def __init__(self, encoder: torch.nn.Module) -> None:
        super().__init__()
        self.encoder = encoder
        self._hidden_states: dict[tuple[int, ...], Tensor] = {}

    def forward(self, input_ids: Tensor, *inputs: Tensor, **options: Any) -> Any:
        key = tuple(input_ids[0].tolist())
        if key not in self._hidden_states:
            first_rows = [tensor[:1] for tensor in (input_ids, *inputs)]
            self._hidden_states[key] = self.encoder(*first_rows, **options).last_hidden_state
        hidden_states = self._hidden_states[key].expand(len(input_ids), -1, -1)
        return transformers.utils.ModelOutput(last_hidden_state=hidden_states)


@dataclass(frozen=True, slots=True)
class _Caption:
    """Prompts joined by periods. `token_slices` maps each of their category indices to its tokens."""

    input_ids: Tensor
    token_slices: dict[int, slice]


class GroundingDinoDetector(ZeroShotDetector):
    """Grounding DINO and MM Grounding DINO. A prompt's score is the highest of its tokens' scores."""

    half_precision_pattern = r"(backbone\.conv_encoder\..*\.mlp|deformable_layer\.fc[12])$"

    def _prepare_model(self, model: Any, settings: DetectorSettings) -> None:
        super()._prepare_model(model, settings)
        self.sizer = InputSizer(model.config, self.processor, settings.size)
        self.size = self.sizer.short_side
        self.keeps_aspect_ratio = self.sizer.keeps_aspect_ratio
        self._captions = self._build_captions(model.config.max_text_len)
        model.model.text_backbone = _CachingTextEncoder(model.model.text_backbone)

    def _build_captions(self, text_length: int) -> list[_Caption]:
        """Split the prompts into captions of at most `text_length` tokens, since the model truncates longer ones."""
        groups: list[dict[int, slice]] = [{}]
        start_index = 1
        for category, prompt in enumerate(self.vocabulary):
            token_count = self._count_tokens(prompt, text_length - _SPECIAL_TOKEN_COUNT - 1)
            if start_index + token_count + 2 > text_length:  # A period and the end token follow.
                groups.append({})
                start_index = 1
            groups[-1][category] = slice(start_index, start_index + token_count)
            start_index += token_count + 1
        captions = []
        for token_slices in groups:
            text = " ".join(f"{self.vocabulary[category]}." for category in token_slices)
            input_ids = self.tokenizer(text, return_tensors="pt")["input_ids"]
            captions.append(_Caption(input_ids.to(self.device), token_slices))
        return captions

    def _detect_batch(self, images: Sequence[Image]) -> list[Boxes]:
        plan = self.sizer.plan_input(images[0].shape[:2])
        image_inputs = self._preprocess(images, **plan.options)
        boxes = []
        logits = []
        for caption in self._captions:
            outputs = self.model(**image_inputs, input_ids=caption.input_ids.repeat(len(images), 1))
            prompt_logits = outputs.logits.new_full((*outputs.logits.shape[:2], len(self.vocabulary)), -torch.inf)
            for category, token_slice in caption.token_slices.items():
                prompt_logits[..., category] = outputs.logits[..., token_slice].amax(-1)
            boxes.append(outputs.pred_boxes)
            logits.append(prompt_logits)
        return self._postprocess(torch.cat(boxes, 1), torch.cat(logits, 1), plan.box_extent)
