"""Loads and runs detectors."""

from pathlib import Path

from hoi_pipeline.configs.stages import DetectorSettings
from hoi_pipeline.detection.detectors import get_detector_factory
from tests import factories


def load_detector(device="cpu", **values):
    settings = DetectorSettings.parse(values)
    return get_detector_factory(settings)(settings, device)


def detect_boxes(detector, image):
    return detector.find([detector.prepare(image)])[0]


def write_retinanet_config(test_options=""):
    text = f"""_base_ = "mmdet::retinanet/retinanet_r18_fpn_1x_coco.py"
model = dict(backbone=dict(init_cfg=None), bbox_head=dict(num_classes=2, stacked_convs=1))
model.update(test_cfg=dict(score_thr=0.001{test_options}))
"""
    return str(factories.write_file(Path("small.py").absolute(), text))
