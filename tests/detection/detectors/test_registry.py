import pytest

from hoi_pipeline.detection.detector import DetectorError
from hoi_pipeline.detection.detectors import BUILT_IN_DETECTORS
from hoi_pipeline.detection.detectors.color import ColorDetector
from tests.support.detectors import load_detector


def test_one_registry_entry_adds_a_detector(monkeypatch):
    with pytest.raises(DetectorError, match="Unknown detector 'new-detector'"):
        load_detector(detector="new-detector")
    monkeypatch.setitem(BUILT_IN_DETECTORS, "new-detector", "color:ColorDetector")
    assert isinstance(load_detector(detector="new-detector"), ColorDetector)
