"""The detector registry. Each detector is imported on first use, since most import torch."""

import importlib
import pkgutil
from collections.abc import Callable
from pathlib import Path

from hoi_pipeline import plugins
from hoi_pipeline.configs.stages import DEFAULT_DETECTOR, DEMO_DETECTOR, DetectorSettings
from hoi_pipeline.detection.detector import Detector, DetectorError
from hoi_pipeline.errors import build_unknown_name_error

type DetectorFactory = Callable[[DetectorSettings, str], Detector]
"""Creates a detector from its settings and a device name."""

BUILT_IN_DETECTORS = {
    DEFAULT_DETECTOR: "cascade:CascadeObjects365",
    DEMO_DETECTOR: "color:ColorDetector",
}
"""The `module:factory` in this package for each `--detector` name."""

_MMDET_DETECTOR = "mmdet_config:ConfigDetector"
_HUB_DETECTOR = "hub_registry:load_hub_detector"


def _is_mmdet_config(name: str) -> bool:
    return name.lower().endswith(".py")


def is_hub_detector(name: str) -> bool:
    if name in BUILT_IN_DETECTORS or _is_mmdet_config(name) or plugins.find_plugin("detector", name):
        return False
    return "/" in name or Path(name).is_dir()


def _import_factory(reference: str) -> DetectorFactory:
    return pkgutil.resolve_name(f"{__name__}.{reference}")


def get_detector_factory(settings: DetectorSettings) -> DetectorFactory:
    # Imported before any library imports cv2, so that a failure is a DetectorError with a remedy.
    importlib.import_module("hoi_pipeline.detection.opencv")
    name = settings.detector
    if name in BUILT_IN_DETECTORS:
        return _import_factory(BUILT_IN_DETECTORS[name])
    if plugin := plugins.find_plugin("detector", name):
        return plugin
    if _is_mmdet_config(name):
        return _import_factory(_MMDET_DETECTOR)
    if is_hub_detector(name):
        return _import_factory(_HUB_DETECTOR)
    name_error = build_unknown_name_error("detector", name, BUILT_IN_DETECTORS)
    raise DetectorError(
        f"{name_error} Or give a hub id such as facebook/detr-resnet-50, a transformers directory or an mmdet config."
    )
