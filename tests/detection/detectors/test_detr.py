from unittest.mock import Mock

import numpy as np
import pytest
import torch
import transformers
from huggingface_hub import snapshot_download
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.cbook import get_sample_data
from PIL import Image
from transformers.image_transforms import get_size_with_aspect_ratio

from hoi_pipeline import devices
from hoi_pipeline.configs.stages import DetectorSettings
from hoi_pipeline.detection.detectors import hub_registry
from hoi_pipeline.detection.detectors.detr import networks
from hoi_pipeline.detection.detectors.detr.detector import DetrDetector, compute_resized_shape
from hoi_pipeline.detection.detectors.hub import HubDetector
from hoi_pipeline.detection.runtime import backends, standalone
from tests import factories
from tests.support.hub_models import write_tiny_detr

DETR = "facebook/detr-resnet-50"
DEVICES = ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]
FRAME = factories.generate_noise_images(1, 180, 320)[0]


def load_detector(name, device="cpu", **settings):
    return hub_registry.load_hub_detector(DetectorSettings(detector=str(name), **settings), device)


def detect_boxes(detector, image=FRAME):
    return detector.find_in_batches([detector.prepare(image)])[0]


def assert_boxes_match(boxes, expected):
    assert len(expected)
    assert boxes.category.tolist() == expected.category.tolist()
    assert boxes.score == pytest.approx(expected.score, abs=1e-4)
    assert boxes.box == pytest.approx(expected.box, abs=0.02)


@given(st.tuples(st.integers(16, 4000), st.integers(16, 4000)), st.integers(32, 1200))
def test_resized_shape_equals_the_image_processors(frame_shape, short_side):
    long_side = round(1333 * short_side / 800)
    expected = get_size_with_aspect_ratio(frame_shape, short_side, long_side)
    assert compute_resized_shape(frame_shape, short_side, long_side) == expected


@pytest.mark.parametrize("size", [None, 90])
def test_split_model_equals_the_whole_model(tmp_path, size):
    directory = write_tiny_detr(tmp_path / "detr")
    detector = load_detector(directory, size=size)
    whole_model = HubDetector(DetectorSettings(detector=str(directory), size=size), "cpu")
    assert isinstance(detector, DetrDetector)
    assert (detector.weights_hash, detector.vocabulary) == (whole_model.weights_hash, whole_model.vocabulary)
    assert_boxes_match(detect_boxes(detector), detect_boxes(whole_model))


def test_other_preprocessing_uses_the_image_processor(tmp_path):
    directory = write_tiny_detr(tmp_path / "detr", size={"height": 96, "width": 96})
    assert isinstance(load_detector(directory), HubDetector)


def test_converted_model_loads_without_transformers_until_its_weights_change(tmp_path, monkeypatch):
    directory = write_tiny_detr(tmp_path / "detr")
    torch_detector = load_detector(directory)
    monkeypatch.setattr(standalone, "MIN_PARAMETER_COUNT", 0)
    load_detector(directory)
    monkeypatch.setattr(hub_registry, "_load_with_transformers", load_with_transformers := Mock())
    onnx_detector = load_detector(directory)
    load_with_transformers.assert_not_called()
    assert (onnx_detector.weights_hash, onnx_detector.size) == (torch_detector.weights_hash, torch_detector.size)
    for image in (FRAME, FRAME[:, :100].copy()):
        assert_boxes_match(detect_boxes(onnx_detector, image), detect_boxes(torch_detector, image))
    load_detector(write_tiny_detr(directory, seed=1))
    load_with_transformers.assert_called_once()


@pytest.mark.parametrize(("is_writable", "expected_export_count"), [(True, 1), (False, 0)])
def test_impossible_conversion_is_not_repeated(tmp_path, monkeypatch, is_writable, expected_export_count):
    directory = write_tiny_detr(tmp_path / "detr")
    monkeypatch.setattr(standalone, "MIN_PARAMETER_COUNT", 0)
    monkeypatch.setattr(networks, "export_network", export_network := Mock(side_effect=NotImplementedError))
    if not is_writable:
        (tmp_path / "downloads").touch()
    assert all(len(detect_boxes(load_detector(directory))) for _ in range(2))
    assert export_network.call_count == expected_export_count


@pytest.fixture(scope="module")
def detr_directory():
    try:
        return snapshot_download(DETR, allow_patterns=["config.json", "preprocessor_config.json", "model.safetensors"])
    except OSError as error:
        pytest.skip(f"{DETR} cannot be downloaded: {error}")


@pytest.fixture
def photograph():
    # matplotlib is a dependency of mmdet.
    return np.array(Image.open(get_sample_data("grace_hopper.jpg", asfileobj=False)))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1.5), ("half", 4)])
def test_detr_matches_the_transformers_pipeline(detr_directory, photograph, monkeypatch, device, precision, tolerance):
    monkeypatch.setattr(standalone, "MIN_PARAMETER_COUNT", float("inf"))  # The conversion takes half a minute.
    for module in (devices, backends):
        monkeypatch.setattr(module, "has_bf16", lambda device: True)  # A CPU without bf16 emulates it.
    detector = load_detector(detr_directory, device, size=256, precision=precision)
    pipeline = transformers.pipeline("object-detection", detr_directory, device="cpu")
    pipeline.image_processor.size = type(pipeline.image_processor.size)(shortest_edge=256, longest_edge=427)
    expected = max(pipeline(Image.fromarray(photograph)), key=lambda box: box["score"])
    boxes = detect_boxes(detector, photograph)
    best_index = boxes.score.argmax()
    assert boxes.vocabulary[boxes.category[best_index]] == expected["label"] == "person"
    assert boxes.box[best_index] == pytest.approx(list(expected["box"].values()), abs=tolerance)
