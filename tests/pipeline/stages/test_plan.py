from pathlib import Path

import hoi_pipeline as hoi
from hoi_pipeline.pipeline.stages.plan import open_stored_stages, select_stages
from hoi_pipeline.pipeline.workspace.workspace import open_workspace


def test_run_includes_detection_only_if_the_cache_reads_detections(video_dataset):
    workspace = open_workspace(video_dataset)
    assert [spec.command for spec in select_stages("run", workspace, {})] == ["detect", "embed", "build-cache", "train"]
    assert [spec.command for spec in select_stages("run", workspace, {"objects": "none"})] == [
        "embed",
        "build-cache",
        "train",
    ]


def test_damaged_cache_settings_do_not_hide_other_caches(table_dataset):
    for cache_name in ("first", "second"):
        hoi.build_cache(table_dataset, cache=cache_name, limit=1)
    damaged_path = Path("hoi-work", table_dataset.name, "settings", "cache-first.json").absolute()
    damaged_path.write_text("{")
    stored = open_stored_stages(open_workspace(table_dataset))
    assert [stage.name for stage in stored.stages] == ["cache", "cache-second"]
    assert [error.path for error in stored.errors] == [damaged_path]
