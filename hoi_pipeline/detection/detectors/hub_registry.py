"""Selects the detector class for a transformers model by its `model_type`."""

import torch

from hoi_pipeline.configs.stages import DetectorSettings
from hoi_pipeline.detection.detector import Detector, DetectorError, MissingPromptsError
from hoi_pipeline.detection.detectors.detr.detector import DetrDetector, load_cached_networks
from hoi_pipeline.detection.pretrained import hash_model_files, load_from_pretrained
from hoi_pipeline.devices import select_device

_OWL_MODEL_TYPES = ("owlv2", "owlvit")
_ZERO_SHOT_MODEL_TYPES = (*_OWL_MODEL_TYPES, "grounding-dino", "mm-grounding-dino")


def load_hub_detector(settings: DetectorSettings, device_name: str) -> Detector:
    if settings.weights:
        raise DetectorError(f"{settings.detector} brings its own weights. Leave --weights out.")
    device = select_device(device_name)
    if networks := load_cached_networks(hash_model_files(settings.detector), settings.precision, device):
        return DetrDetector(settings, device, networks)
    return _load_with_transformers(settings, device)


def _load_with_transformers(settings: DetectorSettings, device: torch.device) -> Detector:
    import transformers
    from transformers.models.auto.modeling_auto import MODEL_FOR_ZERO_SHOT_OBJECT_DETECTION_MAPPING_NAMES

    from hoi_pipeline.detection.detectors.detr.networks import build_networks, has_standard_preprocessing
    from hoi_pipeline.detection.detectors.hub import HubDetector, translate_loading_errors

    name = settings.detector
    with translate_loading_errors(name):
        model_type = load_from_pretrained(transformers.AutoConfig, name).model_type
        is_standard_detr = model_type == "detr" and has_standard_preprocessing(
            load_from_pretrained(transformers.AutoImageProcessor, name)
        )
    if is_standard_detr:
        return DetrDetector(settings, device, build_networks(settings, device))
    if model_type in MODEL_FOR_ZERO_SHOT_OBJECT_DETECTION_MAPPING_NAMES:
        return _load_zero_shot_detector(settings, model_type, device)
    return HubDetector(settings, str(device))


def _load_zero_shot_detector(settings: DetectorSettings, model_type: str, device: torch.device) -> Detector:
    from hoi_pipeline.detection.detectors.zero_shot import GroundingDinoDetector, OwlDetector

    name = settings.detector
    if model_type not in _ZERO_SHOT_MODEL_TYPES:
        raise DetectorError(
            f"{name} has the unsupported model type {model_type}. "
            f"Choose a zero-shot detector of type {', '.join(_ZERO_SHOT_MODEL_TYPES)}."
        )
    if not settings.prompts:
        raise MissingPromptsError(
            f"{name} is a zero-shot detector, and has no prompts. Run `detect` with it and a prior, and train on those "
            "detections."
        )
    detector_class = OwlDetector if model_type in _OWL_MODEL_TYPES else GroundingDinoDetector
    return detector_class(settings, str(device))
