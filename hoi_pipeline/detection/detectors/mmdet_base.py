"""Model construction and inference for all mmdet detectors."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from hoi_pipeline.configs.stages import DetectorSettings
from hoi_pipeline.data.io.video import Image
from hoi_pipeline.data.structures.boxes import Boxes
from hoi_pipeline.detection.detector import Detector
from hoi_pipeline.detection.detectors import mmcv_ops
from hoi_pipeline.detection.runtime.backends import get_layer_dtype, select_backend
from hoi_pipeline.detection.runtime.execution import download_boxes, inference_context, upload_images
from hoi_pipeline.detection.runtime.fusion import fold_batch_norms, run_in_dtype
from hoi_pipeline.devices import select_device, to_device


def build_model(config: Mapping[str, Any]) -> Any:
    mmcv_ops.install_operators()
    from mmdet.registry import MODELS
    from mmengine import ConfigDict
    from mmengine.registry import init_default_scope

    init_default_scope("mmdet")
    model = MODELS.build(ConfigDict(config))
    mmcv_ops.check_operators(model)
    model.eval()
    return model


def _convert_head_layers(model: Any, dtype: torch.dtype) -> None:
    """Run the heads' layers without box arithmetic in `dtype`. Their outputs, and so anchors and boxes, stay fp32."""
    for name, module in model.named_modules():
        if name == "rpn_head.rpn_conv" or (
            name.startswith("roi_head.") and name.rpartition(".")[0].endswith("shared_fcs")
        ):
            run_in_dtype(module, dtype)


class MmdetDetector(Detector):
    """`find` takes the outputs of an mmdet pipeline: dicts of `inputs` and `data_samples`."""

    def __init__(self, model: Any, settings: DetectorSettings, device: str) -> None:
        self.device = select_device(device)
        self.batch_size = 8 if self.device.type == "cuda" else 1
        self.supports_int8 = self.device.type == "cpu"
        fold_batch_norms(model.backbone)
        self.model = model.to(self.device)
        for conv in model.modules():
            if isinstance(conv, torch.nn.Conv2d):
                conv.weight.data = conv.weight.data.contiguous(memory_format=torch.channels_last)
        backbone = model.backbone
        if type(getattr(model, "neck", None)).__name__ == "FPN":
            backbone = torch.nn.Sequential(backbone, model.neck)
            model.neck = None
        model.backbone = select_backend(
            backbone,
            precision=settings.precision,
            device=self.device,
            weights_hash=self.weights_hash,
            normalize_image=self._normalize_image,
        )
        _convert_head_layers(model, get_layer_dtype(settings.precision, self.device))

    def _normalize_image(self, image: Image) -> torch.Tensor:
        bgr = upload_images([image], self.device).flip(1)
        return self.model.data_preprocessor({"inputs": list(bgr)})["inputs"]

    def find(self, prepared: Sequence[Any]) -> list[Boxes]:
        inputs = [to_device(item["inputs"], self.device) for item in prepared]
        return self._run_model(inputs, [item["data_samples"] for item in prepared])

    def _run_model(self, inputs: list[torch.Tensor], data_samples: list[Any]) -> list[Boxes]:
        """Detect in the resized BGR images `inputs`, which the model normalizes and pads on the device."""
        with inference_context(self.device):
            samples = self.model.test_step({"inputs": inputs, "data_samples": data_samples})
            predictions = [sample.pred_instances for sample in samples]
            return download_boxes([(rows.bboxes, rows.scores, rows.labels) for rows in predictions], self.vocabulary)
