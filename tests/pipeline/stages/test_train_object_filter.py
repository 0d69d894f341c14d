import json

import numpy as np
import pytest

import hoi_pipeline as hoi

SETTINGS = {"epochs": 1, "width": 8, "members": 1, "graphs": 0}


@pytest.fixture
def noisy_dataset(table_dataset):
    """Every box scores 0.9 and has a duplicate of another category that scores 0.2."""
    for path in (table_dataset / "objects").iterdir():
        header, *rows = path.read_text().splitlines()
        lines = [f"{header},score"]
        for row in rows:
            frame, track, _, corners = row.split(",", 3)
            lines += [f"{row},0.9", f"{frame},{int(track) + 2},book,{corners},0.2"]
        path.write_text("\n".join(lines))
    hoi.build_cache(table_dataset, jobs=1)
    return table_dataset


def test_default_run_filters_noisy_boxes_and_reports_confidence(noisy_dataset):
    run = hoi.train(noisy_dataset, settings=SETTINGS).run
    assert json.loads((run / "run.json").read_text())["filter_objects"]
    model = hoi.load(run)
    assert model.columns.filter_objects
    active_object = model.predict(noisy_dataset)["clips"][0]["objects"][45]
    assert active_object["category"] == "cup"
    assert 0.5 < active_object["confidence"] <= 0.9


def test_cache_dataset_offers_stored_and_filtered_slots(noisy_dataset):
    for filter_objects, expected_count in ((False, 4), (True, 2)):
        item = hoi.CacheDataset(noisy_dataset, filter_objects=filter_objects)[0]
        np.testing.assert_array_equal(item["seen"].sum(1), expected_count)


def test_segmenter_trains_twice_as_long_on_noisy_boxes(noisy_dataset):
    def count_epochs(**settings):
        settings |= {"effort": 0.02, "width": 8, "members": 1}
        return hoi.load(hoi.train(noisy_dataset, task="segmentation", settings=settings).run).task.settings.epochs

    base_count = count_epochs(objects=False)
    assert base_count > 1
    assert count_epochs() in (2 * base_count - 1, 2 * base_count)
