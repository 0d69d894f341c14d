import os
from pathlib import Path

import numpy as np
import pytest
import torch

from hoi_pipeline.detection.detector import DetectorError
from hoi_pipeline.detection.detectors import mmcv_ops
from tests import factories
from tests.support.detectors import detect_boxes, load_detector, write_retinanet_config


def test_mmengine_checkpoint_loads_without_executing_code():
    from hoi_pipeline.detection.detectors.mmdet_base import build_model
    from hoi_pipeline.detection.detectors.mmdet_config import _read_config

    class UnsafeObject:
        def __reduce__(self):
            return os.path.expanduser, ("~",)

    mmcv_ops.install_operators()
    from mmengine.logging import HistoryBuffer

    weights = build_model(_read_config(Path(write_retinanet_config())).model).state_dict()
    meta = {"dataset_meta": {"classes": ("mug", "pen")}, "seed": np.int64(1), "trap": UnsafeObject()}
    torch.save({"state_dict": weights, "meta": meta, "message_hub": {"loss": HistoryBuffer([1.0], [1])}}, "small.pth")
    detector = load_detector(detector=write_retinanet_config(), weights="small.pth", size=64)
    actual = detect_boxes(detector, factories.generate_noise_images(1)[0])
    assert (detector.vocabulary, len(actual) > 0) == (("mug", "pen"), True)
    assert actual.box.max() <= 64


def test_missing_compiled_operator_is_reported():
    with pytest.raises(DetectorError, match="soft_nms"):
        load_detector(detector=write_retinanet_config(", nms=dict(type='soft_nms')"), weights="small.pth")
