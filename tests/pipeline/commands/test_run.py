import pytest

import hoi_pipeline as hoi
from hoi_pipeline.data.datasets.directory import DirectoryDataset
from tests.factories import QUICK_SETTINGS


def test_run_scans_the_dataset_once(video_dataset, cli, monkeypatch):
    scanned_roots = []
    original_scan = DirectoryDataset.scan

    def record_scan(dataset):
        scanned_roots.append(dataset.root)
        return original_scan(dataset)

    monkeypatch.setattr(DirectoryDataset, "scan", record_scan)
    result = cli("run", "--dataset", video_dataset, "--detector", "demo-colours", "--exact", "--json", *QUICK_SETTINGS)
    assert list(result["stages"]) == ["detect", "build-cache"]
    assert result["run"]
    assert scanned_roots == [video_dataset]


def test_run_rejects_invalid_settings_before_detection(video_dataset, tmp_path):
    with pytest.raises(hoi.InputError, match="epochs"):
        hoi.run(video_dataset, detector="demo-colours", settings={"epocs": 3})
    assert not list(tmp_path.glob("hoi-work/*/detections"))


def test_run_rejects_unknown_options(video_dataset):
    with pytest.raises(hoi.InputError, match="detector"):
        hoi.run(video_dataset, detecter="demo-colours")
