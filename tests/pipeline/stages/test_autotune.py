import json
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import hoi_pipeline as hoi
from hoi_pipeline.configs.stages import DetectorSettings
from hoi_pipeline.data.structures.boxes import Boxes
from hoi_pipeline.detection.audit import audit_settings
from hoi_pipeline.detection.detector import Detector
from hoi_pipeline.detection.inference import VideoRequest
from hoi_pipeline.pipeline.stages import autotune
from tests import factories


class GridDetector(Detector):
    """Returns the same 10 boxes for every frame."""

    vocabulary = ("cup",)
    weights_hash = "grid"
    keeps_aspect_ratio = True
    supports_int8 = True
    device = torch.device("cpu")

    def __init__(self, settings, device):
        self.size = settings.size or 480
        self.precision = settings.precision

    def find(self, prepared):
        return [Boxes.of(self.vocabulary, box=np.arange(10)[:, None] * 3 + [0, 0, 2, 2]) for _ in prepared]


class LossyGridDetector(GridDetector):
    def find(self, prepared):
        return [boxes[: 9 if self.precision == "int8" else 10] for boxes in super().find(prepared)]


def detect_settings(short_sides, detector_class=GridDetector, frame_count=1, **options):
    """Run `detect` on one video per short side, and return the stored settings."""
    for index, short_side in enumerate(short_sides):
        frames = [np.zeros((short_side, short_side + 16, 3), np.uint8)] * frame_count
        factories.write_video(Path(f"data/videos/{index}.mp4"), frames)
    hoi.register("detector", detector_class.__name__, detector_class)
    hoi.detect("data", detector=detector_class.__name__, pose_model="none", device="cpu", jobs=1, **options)
    return json.loads(Path("hoi-work/data/settings/detections.json").read_text())["settings"]


@pytest.mark.parametrize(
    ("short_sides", "options", "expected_size"),
    [([48, 360], {}, 360), ([48], {}, 320), ([48, 416], {}, None), ([48], {"size": 480}, 480)],
)
def test_small_videos_are_not_enlarged_by_default(short_sides, options, expected_size):
    assert detect_settings(short_sides, **options)["size"] == expected_size


def test_exact_size_is_kept_by_later_commands():
    assert detect_settings([48], exact=True)["size"] is None
    assert detect_settings([])["size"] is None


@pytest.mark.parametrize(
    ("detector_class", "min_keyframe_count", "expected_precision"),
    [(GridDetector, 20, "int8"), (GridDetector, 21, "fp32"), (LossyGridDetector, 20, "fp32")],
)
def test_int8_is_selected_only_by_the_audit_of_a_long_job(
    monkeypatch, detector_class, min_keyframe_count, expected_precision
):
    monkeypatch.setattr("hoi_pipeline.devices.has_bf16", lambda _: False)
    monkeypatch.setattr(autotune, "_MIN_INT8_KEYFRAME_COUNT", min_keyframe_count)
    assert detect_settings([48], detector_class, frame_count=20, every=1)["precision"] == expected_precision


class MovingDetector(GridDetector):
    """Shifts the boxes by the brightness of the frame, and counts its frames."""

    supports_int8 = False
    image_count = 0

    def find(self, prepared):
        MovingDetector.image_count += len(prepared)
        corners = np.arange(10)[:, None] * 3 + [0, 0, 2, 2]
        return [Boxes.of(self.vocabulary, box=corners + round(image.mean() / 20)) for image in prepared]


@pytest.mark.parametrize(("stride", "expected_image_count"), [(1, 20), (5, 6)])
def test_reference_stride_compares_equal_frames_and_saves_detector_calls(stride, expected_image_count):
    Path("frames").mkdir()
    for index in range(12):
        Image.new("RGB", (64, 48), (20 * index,) * 3).save(f"frames/{index}.png")
    exact_settings = DetectorSettings()
    MovingDetector.image_count = 0
    (result,) = audit_settings(
        [exact_settings.with_values(precision="half")],
        exact_settings,
        lambda settings: MovingDetector(settings, "cpu"),
        [VideoRequest(Path("frames"), frame_range=range(2, 12))],
        stride,
    )
    assert (result.recall, result.boxes) == (100, 100 // stride)
    assert MovingDetector.image_count == expected_image_count


class IntermittentDetector(GridDetector):
    """Finds cups in every frame, and bowls in the frames whose first pixel is set."""

    vocabulary = ("cup", "bowl")
    supports_int8 = False

    def find(self, prepared):
        corners = np.arange(10)[:, None] * 3 + [0, 0, 2, 2]
        boxes = Boxes.of(self.vocabulary, box=corners, category=np.arange(10) // 5)
        return [boxes if image[0, 0, 0] else boxes[:5] for image in prepared]


@pytest.mark.parametrize(
    ("bowl_frames", "expected_intervals"),
    [((2,), ["auto"]), ((2, 3), ["auto", 4, 2])],
    ids=["single-frame boxes are not required", "fixed intervals follow auto"],
)
def test_audit_requires_the_boxes_that_persist(bowl_frames, expected_intervals):
    Path("data/videos/clip").mkdir(parents=True)
    for index in range(160):
        Image.new("RGB", (64, 48), (index % 20 in bowl_frames, 0, 0)).save(f"data/videos/clip/{index}.png")
    settings = detect_settings([], IntermittentDetector, precision="fp32", size=480)
    (record_path,) = Path("hoi-work/data/settings").glob("audit-*.json")
    findings = json.loads(record_path.read_text())["findings"]
    assert findings[0]["recall"] < 95
    assert [finding["settings"]["every"] for finding in findings] == expected_intervals
    assert settings["every"] == expected_intervals[-1]
