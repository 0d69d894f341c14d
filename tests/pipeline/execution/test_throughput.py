import logging
import re
from pathlib import Path
from types import SimpleNamespace

import joblib
import pytest

import hoi_pipeline as hoi
from hoi_pipeline.pipeline.execution import progress
from hoi_pipeline.pipeline.execution.throughput import choose_decoding_thread_count
from tests import factories


def test_log_has_device_frame_progress_and_rate(monkeypatch, caplog):
    monkeypatch.setattr(progress, "_LOG_INTERVAL_SECONDS", -1)
    factories.write_video(Path("own/videos/long.mp4"), factories.generate_noise_images(12))
    with caplog.at_level(logging.INFO, "hoi_pipeline"):
        hoi.detect("own", detector="demo-colours", pose_model="none", exact=True)
    assert "detections: running on cpu." in caplog.text
    assert "detections: 0/1, long frame 5/12" in caplog.text
    assert re.search(r"detections: 12 frames in [\d:]+, [\d,.]+ frames/s on cpu\.", caplog.text)


@pytest.mark.parametrize(
    ("device_type", "worker_count", "expected"), [("cpu", 1, 1), ("cuda", 1, 8), ("cuda", 4, 4), ("cuda", 32, 1)]
)
def test_thread_count_follows_device_and_cores(monkeypatch, device_type, worker_count, expected):
    monkeypatch.setattr(joblib, "cpu_count", lambda: 16)
    model = SimpleNamespace(device=SimpleNamespace(type=device_type))
    assert choose_decoding_thread_count(model, worker_count) == expected
