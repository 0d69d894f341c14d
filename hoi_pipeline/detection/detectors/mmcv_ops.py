"""Lets mmdet run without mmcv's compiled operators. Call `install_operators` before importing mmdet's models."""

import importlib.machinery
import importlib.util
import sys
import types
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torchvision
from torch import Tensor, nn

from hoi_pipeline.detection.detector import DetectorError
from hoi_pipeline.detection.runtime.roi_align import roi_align


def _build_missing_operator_error(operators: list[str]) -> DetectorError:
    return DetectorError(
        f"This model needs compiled mmcv operators that are not installed: {', '.join(operators)}. "
        "Install the full mmcv 2.1.0 in place of mmcv-lite, or choose a model without them."
    )


class _ExtensionStub(types.ModuleType):
    """`mmcv._ext`, with the two operators that R-CNNs need taken from torchvision."""

    @staticmethod
    def nms(boxes: Tensor, scores: Tensor, iou_threshold: float, offset: int) -> Tensor:
        return torchvision.ops.nms(boxes + boxes.new_tensor([0, 0, offset, offset]), scores, iou_threshold)

    @staticmethod
    def roi_align_forward(features: Tensor, rois: Tensor, output: Tensor, *_: Tensor, **options: Any) -> None:
        if options["pool_mode"] != 1:
            raise _build_missing_operator_error(["RoIAlign with max pooling"])
        size = options["aligned_height"], options["aligned_width"]
        if features.is_cpu and options["aligned"] and not options["sampling_ratio"]:
            output.copy_(roi_align(features, rois, size, options["spatial_scale"]))
            return
        output.copy_(
            torchvision.ops.roi_align(
                features.float(),
                rois.float(),
                size,
                options["spatial_scale"],
                options["sampling_ratio"],
                options["aligned"],
            )
        )

    def __getattr__(self, name: str) -> Callable[..., None]:
        if name.startswith("__"):
            raise AttributeError(name)

        # mmcv checks on import that every operator exists, so the error is deferred to the call.
        def raise_missing_operator(*args: Any, **kwargs: Any) -> None:
            raise _build_missing_operator_error([name])

        return raise_missing_operator


def install_operators() -> None:
    with warnings.catch_warnings(action="ignore"):
        if "mmcv._ext" not in sys.modules and importlib.util.find_spec("mmcv._ext") is None:
            module = sys.modules["mmcv._ext"] = _ExtensionStub("mmcv._ext")
            module.__spec__ = importlib.machinery.ModuleSpec("mmcv._ext", None)
            # Deformable attention has a plain torch form, which mmcv otherwise keeps for the CPU.
            vars(importlib.import_module("mmcv.ops.multi_scale_deform_attn"))["IS_CUDA_AVAILABLE"] = False
        importlib.import_module("mmdet.models")


def _iterate_nms_types(config: Any) -> Iterator[str]:
    for key, value in config.items() if isinstance(config, Mapping) else ():
        if key == "nms" and isinstance(value, Mapping):
            yield value.get("type", "nms")
        yield from _iterate_nms_types(value)


def check_operators(model: nn.Module) -> None:
    """Raise DetectorError, before any video is read, if `model` needs operators that the stub lacks."""
    if isinstance(sys.modules["mmcv._ext"], _ExtensionStub):
        used_operators = {
            type(module).__name__ for module in model.modules() if type(module).__module__.startswith("mmcv.ops")
        }
        used_operators |= set(_iterate_nms_types(getattr(model, "test_cfg", None)))
        if missing_operators := used_operators - {"nms", "RoIAlign", "MultiScaleDeformableAttention"}:
            raise _build_missing_operator_error(sorted(missing_operators))
