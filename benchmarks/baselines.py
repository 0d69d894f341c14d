"""The libraries' own inference loops, as baselines for detection. Each maps one RGB image to its boxes."""

import pkgutil
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from unittest import mock

import numpy as np
from PIL import Image

from benchmarks.common import DETR
from benchmarks.synthetic import write_cascade_weights
from hoi_pipeline.data.structures.boxes import Boxes

type DetectionFunction = Callable[[np.ndarray], Boxes]


def load_transformers_baseline(device: str = "cpu") -> DetectionFunction:
    import transformers

    pipeline = transformers.pipeline("object-detection", DETR, device=device)
    category_indices = {name: index for index, name in pipeline.model.config.id2label.items()}

    def detect_objects(image: np.ndarray) -> Boxes:
        detections = pipeline(Image.fromarray(image), threshold=0.1)
        return Boxes.of(
            box=np.reshape([list(box["box"].values()) for box in detections], (-1, 4)).clip(0, image.shape[1::-1] * 2),
            score=[box["score"] for box in detections],
            category=[category_indices[box["label"]] for box in detections],
        )

    return detect_objects


def load_mmdet_baseline(device: str = "cpu") -> DetectionFunction:
    """Load mmdet's `inference_detector`, with torchvision's operators."""
    import torchvision

    from hoi_pipeline.detection.detectors import mmcv_ops, unidet
    from hoi_pipeline.detection.detectors.checkpoints import read_checkpoint
    from hoi_pipeline.detection.detectors.mmdet_base import build_model

    model = build_model(unidet.build_model_config(0.05))
    model.load_state_dict(unidet.convert_state_dict(read_checkpoint(Path(write_cascade_weights()))["model"]))
    model.to(device)
    pkgutil.find_loader = find_spec  # gone from Python, and mmdet's inference module needs it
    from mmdet import apis
    from mmengine import Config

    pipeline = [
        {"type": "LoadImageFromFile"},
        {"type": "Resize", "scale": (1333, 800), "keep_ratio": True},
        {"type": "PackDetInputs"},
    ]
    model.cfg = Config({"test_dataloader": {"dataset": {"pipeline": pipeline}}})

    def detect_objects(image: np.ndarray) -> Boxes:
        with mock.patch.object(
            mmcv_ops, "roi_align", lambda *arguments: torchvision.ops.roi_align(*arguments, 0, True)
        ):
            detections = apis.inference_detector(model, image[..., ::-1].copy()).pred_instances
        detections = detections.cpu()
        return Boxes.of(box=detections.bboxes, score=detections.scores, category=detections.labels)

    return detect_objects
