"""`run`: every required stage in order, on one scan of the dataset."""

import dataclasses
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from hoi_pipeline.errors import build_unknown_name_error
from hoi_pipeline.pipeline.execution.progress import log
from hoi_pipeline.pipeline.execution.stage import StageResult
from hoi_pipeline.pipeline.stages.cache import select_detections
from hoi_pipeline.pipeline.stages.detect_state import DetectState
from hoi_pipeline.pipeline.stages.plan import CLIP_STAGES, STAGES, TRAIN_STAGE, select_stages
from hoi_pipeline.pipeline.workspace.notes import list_catalog_notes
from hoi_pipeline.pipeline.workspace.workspace import PathLike, open_workspace


@dataclass(slots=True)
class PipelineResult:
    """The result of each per-clip stage, and the fields of `RunResult`. `run` is None if nothing was trained."""

    stages: dict[str, StageResult]
    run: Path | None = None
    seconds: float = 0
    metrics: dict[str, float] = field(default_factory=dict)
    spread: dict[str, float] = field(default_factory=dict)
    folds: list[int] = field(default_factory=list)
    variant: str | None = None
    left_out: list[str] = field(default_factory=list)
    left_out_reasons: dict[str, str] = field(default_factory=dict)
    untested: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    final: bool = False


def _reject_unknown_options(options: dict[str, Any]) -> None:
    stage_option_names = {name for spec in STAGES.values() for name in spec.list_option_names()}
    valid_names = (stage_option_names - {"shard"}) | {"root", "work"}
    for name in options:
        if name not in valid_names:
            raise build_unknown_name_error("option", name, sorted(valid_names))


def run(dataset: PathLike | None = None, **options: Any) -> PipelineResult:
    """Run `detect` and `embed` if needed, then `build_cache` and `train`. `options` are theirs, except `shard`."""
    _reject_unknown_options(options)
    workspace = open_workspace(dataset, root=options.get("root"), work=options.get("work"))
    workspace, options = select_detections(workspace, options)
    clip_stages = [spec for spec in select_stages("run", workspace, options) if spec in CLIP_STAGES]
    notes = list_catalog_notes(workspace.catalog)
    if len(clip_stages) > 1:  # `train` logs the notes too, but a stage before `build-cache` can take days.
        for note in notes:
            log.warning("Note: %s", note)
    stage_results = {spec.command: spec.run(workspace, options) for spec in clip_stages}
    if DetectState.load(workspace).skips_detector:
        stage_results.pop("detect", None)  # It only stored `--detector none`.

    cache_result = stage_results[CLIP_STAGES[-1].command]
    cached_clip_count = cache_result.done + cache_result.skipped
    allows_missing_clips = TRAIN_STAGE.select_options(options)["partial"]
    if not cached_clip_count or (cache_result.failed and not allows_missing_clips):
        return PipelineResult(stage_results, notes=notes)
    return PipelineResult(stage_results, **dataclasses.asdict(TRAIN_STAGE.run(workspace, options)))
