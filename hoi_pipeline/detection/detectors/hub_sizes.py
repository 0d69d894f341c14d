"""The input sizes that each family of transformers detectors accepts, and the region that its boxes refer to."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

_FEATURE_PYRAMID_FAMILIES = ("rt_detr", "rt_detr_v2", "d_fine", "deimv2")
_FAMILIES_IGNORING_PIXEL_MASK = (*_FEATURE_PYRAMID_FAMILIES, "yolos")
"""Their boxes are fractions of the padded image. The other families normalize positions by the unpadded region."""


def get_size_multiple(config: Any) -> int:
    """Return the number of which the input's height and width must be multiples."""
    if config.model_type in _FEATURE_PYRAMID_FAMILIES:
        return math.lcm(32, *config.feat_strides)
    if config.model_type == "lw_detr":
        return config.backbone_config.patch_size * config.backbone_config.num_windows_side
    if config.model_type == "rf_detr":
        return config.backbone_config.patch_size * config.backbone_config.num_windows
    return 1


def round_to_multiple(length: float, multiple: int) -> int:
    return max(1, round(length / multiple)) * multiple


def _get_lengths(size: Any) -> dict[str, int]:
    return {key: length for key, length in dict(size or {}).items() if length}


@dataclass(frozen=True, slots=True)
class InputPlan:
    """The image processor's `options` for one frame size, and the (height, width) in frame pixels that boxes span."""

    options: dict[str, Any]
    box_extent: tuple[float, float]


class InputSizer:
    """Scales the image processor's `size` and `pad_size` to a requested short side, within the model's constraints."""

    def __init__(self, config: Any, processor: Any, requested_size: int | None) -> None:
        self._processor = processor
        self.multiple = get_size_multiple(config)
        native_size = _get_lengths(processor.size)
        native_short_side = min(native_size.values())
        self.short_side = round_to_multiple(requested_size or native_short_side, self.multiple)
        scale = self.short_side / native_short_side
        self.size = {key: round(length * scale) for key, length in native_size.items()}
        native_pad_size = _get_lengths(processor.pad_size) if processor.do_pad else {}
        self._pad_size = {key: length * scale for key, length in native_pad_size.items()}
        self._boxes_span_padding = bool(native_pad_size) and config.model_type in _FAMILIES_IGNORING_PIXEL_MASK
        fills_pad_size = self.size == native_pad_size
        self.corrects_padding = self._boxes_span_padding and not fills_pad_size
        """Whether release 0.2.0, which ignored padding and did not scale `pad_size`, stored wrong boxes."""
        self.keeps_aspect_ratio = "shortest_edge" in self.size and not native_pad_size and bool(processor.do_resize)
        self._resized_shapes: dict[tuple[int, ...], tuple[int, int]] = {}

    def _get_resized_shape(self, frame_shape: tuple[int, ...]) -> tuple[int, int]:
        """Return the (height, width) to which the processor resizes a frame, before padding."""
        if frame_shape not in self._resized_shapes:
            resized = self._processor(
                images=np.zeros((*frame_shape, 3), np.uint8),
                size=self.size,
                do_pad=False,
                return_tensors="pt",
                input_data_format="channels_last",
            )
            self._resized_shapes[frame_shape] = resized["pixel_values"].shape[-2:]
        return self._resized_shapes[frame_shape]

    def plan_input(self, frame_shape: tuple[int, ...]) -> InputPlan:
        """Plan the preprocessing of every frame whose (height, width) is `frame_shape`."""
        frame_height, frame_width = frame_shape
        if self.multiple == 1 and not self._pad_size:
            return InputPlan({"size": self.size}, (frame_height, frame_width))
        height, width = self._get_resized_shape(frame_shape)
        if not self._pad_size:
            size = {
                "height": round_to_multiple(height, self.multiple),
                "width": round_to_multiple(width, self.multiple),
            }
            return InputPlan({"size": size, "do_resize": True}, (frame_height, frame_width))
        padded_height = self._compute_padded_length("height", height)
        padded_width = self._compute_padded_length("width", width)
        options = {"size": self.size, "pad_size": {"height": padded_height, "width": padded_width}}
        if self._boxes_span_padding:
            return InputPlan(options, (frame_height * padded_height / height, frame_width * padded_width / width))
        return InputPlan(options, (frame_height, frame_width))

    def _compute_padded_length(self, axis: str, resized_length: int) -> int:
        length = max(round(self._pad_size[axis]), resized_length)
        return math.ceil(length / self.multiple) * self.multiple
