"""Retraining a named run after its data or settings have changed."""

import logging
import shutil
from pathlib import Path

import pytest

import hoi_pipeline as hoi
from hoi_pipeline.configs.stages import DEMO_DETECTOR
from hoi_pipeline.errors import InputError
from hoi_pipeline.pipeline.cli.status_formatting import format_status
from hoi_pipeline.pipeline.stages.detect import DetectStage

SMALL_SETTINGS = {"epochs": 1, "members": 1, "width": 8}


def get_run_status(dataset):
    return hoi.status(dataset)["datasets"][dataset.name]["runs"]["a"]


def test_run_lists_added_removed_and_edited_clips_before_detection(video_dataset, tmp_path, monkeypatch, caplog):
    table_path = video_dataset / "clips.csv"
    header, *rows = table_path.read_text().splitlines()
    rows = [rows[index] for index in (2, 3, 0, 1, 6, 7, -6, -5)]
    added_id, removed_id, edited_id, other_id = (row.split(",")[0] for row in rows[:4])
    original_directory = shutil.move(video_dataset, tmp_path / "original")

    def write_dataset(selected_rows):
        shutil.rmtree(video_dataset, ignore_errors=True)
        shutil.copytree(original_directory, video_dataset)
        table_path.write_text("\n".join([header, *selected_rows]))
        clip_ids = {row.split(",")[0] for row in selected_rows}
        for path in [*video_dataset.glob("videos/*"), *video_dataset.glob("poses/*")]:
            if path.stem not in clip_ids:
                path.unlink()

    options = {"detector": DEMO_DETECTOR, "settings": SMALL_SETTINGS, "name": "a", "jobs": 1}
    write_dataset(rows[1:])
    hoi.run(video_dataset, **options)
    Path(f"hoi-work/filmed/detections/{other_id}.h5").unlink()
    assert get_run_status(video_dataset)["data_changed"] is None
    assert hoi.run(video_dataset, **options).seconds == 0

    write_dataset([rows[0], *rows[2:]])
    shutil.copy(video_dataset / f"videos/{other_id}.mp4", video_dataset / f"videos/{edited_id}.mp4")
    with (video_dataset / f"videos/{edited_id}.mp4").open("ab") as file:
        file.write(bytes(8))
    expected_changes = [f"1 clip added ({added_id})", f"1 clip edited ({edited_id})", f"1 clip removed ({removed_id})"]
    assert get_run_status(video_dataset)["data_changes"] == expected_changes
    with monkeypatch.context() as patch:
        patch.setattr(DetectStage, "run", lambda *arguments: pytest.fail("detection started"))
        with pytest.raises(InputError, match="--overwrite") as error:
            hoi.run(video_dataset, **options, seed=1)
    assert "; ".join(["seed 0 to 1", *expected_changes]) in str(error.value)

    with caplog.at_level(logging.INFO, "hoi_pipeline"):
        hoi.run(video_dataset, **options, overwrite=True, partial=True)
    assert expected_changes[0] in caplog.text
    assert get_run_status(video_dataset)["data_changed"] is False


@pytest.mark.parametrize("has_snapshot", [True, False])
def test_train_and_status_describe_other_cache_settings(table_dataset, has_snapshot):
    result = hoi.run(table_dataset, task="segmentation", settings=SMALL_SETTINGS, name="a")
    if not has_snapshot:
        (result.run / "data.json").unlink()
    assert hoi.run(table_dataset, task="segmentation", settings=SMALL_SETTINGS, name="a").seconds == 0
    status_text = format_status(hoi.status())
    assert f"run a: 1 of 3 folds, segmentation, f1@50 (ms-tcn) {result.metrics['f1@50']:.1f}, 20" in status_text
    assert "data unchanged" in status_text
    with pytest.raises(InputError, match=r"12 clips .*with other cache settings"):
        hoi.run(table_dataset, task="segmentation", settings=SMALL_SETTINGS, name="a", slots=3)
    hoi.build_cache(slots=3)
    assert "data changed" in format_status(hoi.status())
    with pytest.raises(InputError, match="cache settings"):
        hoi.train(name="a", final=True)
