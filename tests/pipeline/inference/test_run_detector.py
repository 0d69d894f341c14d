from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from hoi_pipeline.detection.detectors.detr.detector import get_backbone_entry
from hoi_pipeline.detection.pretrained import hash_model_files
from hoi_pipeline.pipeline.inference.run_detector import RunDetector
from hoi_pipeline.pipeline.stages import detect_worker
from tests import factories


@pytest.mark.parametrize(
    ("frame_counts", "is_converted", "expected_precision"),
    [([30], True, "fp32"), ([30], False, "half"), ([70], True, "half"), ([30, 30], True, "half")],
)
def test_one_short_clip_uses_the_converted_detector(monkeypatch, frame_counts, is_converted, expected_precision):
    factories.write_file(Path("detr/model.safetensors"), b"weights")
    if is_converted:
        get_backbone_entry(hash_model_files("detr"), "fp32").directory.mkdir(parents=True)
    monkeypatch.setattr(detect_worker, "get_detector", get_detector := Mock())
    clips = [
        SimpleNamespace(video=factories.write_video(Path(f"{index}.mp4"), factories.generate_noise_images(count)))
        for index, count in enumerate(frame_counts)
    ]
    run = SimpleNamespace(metadata=SimpleNamespace(detector=None))
    detector = RunDetector(run, "cpu", {"detector": "detr", "precision": "half"}, stored_outputs=None)
    detector.configure_for_clips(clips).load_models(estimates_poses=False)
    assert get_detector.call_args.args[0].precision == expected_precision
