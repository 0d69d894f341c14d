import json

import numpy as np
import pytest
import torch
from PIL import Image

from hoi_pipeline.data.structures.boxes import compute_iou
from hoi_pipeline.detection.detector import DetectorError
from hoi_pipeline.detection.detectors import cascade
from tests.support.detectors import detect_boxes, load_detector

DEVICES = [
    "cpu",
    pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")),
]


@pytest.fixture
def astronaut_image(shared):
    return np.array(Image.open(shared / "unidet" / "astronaut.png").convert("RGB"))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("case", "size"), [("native", 246), ("resized", None)])
def test_cascade_matches_unidet_reference_output(
    shared, oracle_weights, astronaut_image, monkeypatch, case, size, device
):
    monkeypatch.setattr(cascade, "MIN_STORED_SCORE", 1e-4)
    expected = json.loads((shared / "unidet" / "expected-detections.json").read_text())["cases"][case]
    actual = detect_boxes(load_detector(device, weights=str(oracle_weights), size=size), astronaut_image)
    is_match = (
        (np.array(expected["labels"])[:, None] == actual.category)
        & (np.abs(np.array(expected["boxes"])[:, None] - actual.box).max(2) <= 0.02)
        & (np.abs(np.array(expected["scores"])[:, None] - actual.score) <= 1e-4)
    )
    assert is_match.any(1).sum() == 300


@pytest.mark.parametrize("device", DEVICES)
def test_half_precision_preserves_top_scoring_boxes(oracle_weights, astronaut_image, device):
    exact, half = (
        detect_boxes(load_detector(device, weights=str(oracle_weights), size=246, precision=precision), astronaut_image)
        for precision in ("fp32", "half")
    )
    assert ((compute_iou(exact.box[:50, None], half.box) > 0.5) & (exact.category[:50, None] == half.category)).any(
        1
    ).mean() > 0.9


def test_cascade_rejects_mismatched_weights(tmp_path):
    torch.save({"model": {"backbone.bottom_up.stem.conv1.weight": torch.zeros(1)}}, tmp_path / "a.pth")
    with pytest.raises(DetectorError, match=r"missing.*wrong shape \(backbone.conv1.weight"):
        load_detector(weights="a.pth")


def test_download_error_names_url_and_alternative_detector(monkeypatch):
    def raise_network_error(**options):
        raise OSError("no network")

    monkeypatch.setattr("gdown.download", raise_network_error)
    with pytest.raises(DetectorError, match=r"drive\.google\.com.*facebook/detr-resnet-50"):
        load_detector()
