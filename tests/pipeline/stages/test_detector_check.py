from pathlib import Path

import numpy as np
import pytest

from hoi_pipeline import plugins
from hoi_pipeline.data.structures.boxes import Boxes
from hoi_pipeline.detection.detector import Detector
from hoi_pipeline.pipeline.stages import detect_worker, detector_check
from tests import factories

COMMAND = ("detect", "--dataset", "ntu60", "--detector", "constant", "--exact", "--jobs", "1")
VALID_BOX = (10, 2, 60, 14)


@pytest.fixture
def register_detector(monkeypatch):
    """Creates 6 clips of 4 frames, which count as a long job. The returned function registers a mock detector."""
    factories.write_ntu_dataset(Path("datasets/ntu60"))
    monkeypatch.setattr(detector_check, "LONG_JOB_FRAME_COUNT", 20)

    def register_constant_detector(category, box=VALID_BOX, class_names=("cup", "Person")):
        class ConstantDetector(Detector):
            vocabulary = class_names
            weights_hash = f"{category}{box}"
            frame_count = 0

            def find(self, prepared):
                self.frame_count += len(prepared)
                return [Boxes.of(class_names, box=box, category=class_names.index(category)) for _ in prepared]

        detector = ConstantDetector()
        monkeypatch.setitem(plugins._registered["detector"], "constant", lambda settings, device: detector)
        detect_worker.get_cached_detector.cache_clear()
        return detector

    return register_constant_detector


@pytest.mark.parametrize(
    ("category", "box", "cause"),
    [
        ("cup", VALID_BOX, "in 0 of 12 sampled frames"),
        ("Person", (0, 0, np.nan, 9), "NaN or infinite"),
        ("Person", (5, 5, 5, 9), "under 1 px"),
    ],
)
@pytest.mark.parametrize("options", [(), ("--limit", "0"), ("--shard", "1/6")])
def test_long_job_is_rejected_and_stores_nothing(register_detector, cli, category, box, cause, options):
    register_detector(category, box)
    output = " ".join(cli(*COMMAND, *options, status=2).split())
    assert cause in output
    assert detector_check.SKIP_VARIABLE in output
    assert not list(Path("hoi-work").rglob("*.h5"))
    register_detector("Person")
    assert "6 done" in cli(*COMMAND)


def test_detector_without_a_person_class_passes(register_detector, cli):
    register_detector("cup", class_names=("cup",))
    assert "6 done" in cli(*COMMAND)


def test_shards_do_not_repeat_the_check_of_the_settings_job(register_detector, cli):
    detector = register_detector("Person")
    cli(*COMMAND, "--limit", "0")
    assert detector.frame_count == 12
    cli(*COMMAND, "--shard", "0/6")
    assert detector.frame_count == 12 + 4


def test_short_job_warns_without_extra_inference(register_detector, cli, caplog):
    detector = register_detector("cup")
    output = cli(*COMMAND, "--limit", "2")
    assert "implausible" in output + caplog.text
    assert detector.frame_count == 8


def test_skipped_check_is_recorded(register_detector, cli, monkeypatch):
    register_detector("cup")
    monkeypatch.setenv(detector_check.SKIP_VARIABLE, "1")
    cli(*COMMAND, "--limit", "0")
    monkeypatch.delenv(detector_check.SKIP_VARIABLE)
    assert "6 done" in cli(*COMMAND)


def test_finished_detections_are_not_checked_again(register_detector, cli, monkeypatch):
    detector = register_detector("cup")
    monkeypatch.setattr(detector_check, "LONG_JOB_FRAME_COUNT", 25)
    cli(*COMMAND)
    monkeypatch.setattr(detector_check, "LONG_JOB_FRAME_COUNT", 20)
    cli(*COMMAND)
    assert detector.frame_count == 24


def test_clips_with_empty_skeletons_pass(register_detector, cli):
    register_detector("cup")
    for path in Path("datasets/ntu60").rglob("*.skeleton"):
        path.write_text(factories.format_kinect_text([[]] * 4))
    assert "6 done" in cli(*COMMAND)
