"""`status`: the state of each stage, run and Slurm job of a workspace."""

import functools
from collections import Counter
from collections.abc import Callable
from datetime import datetime
from pathlib import Path
from typing import Any

from hoi_pipeline.errors import InputError
from hoi_pipeline.pipeline.cluster import jobs
from hoi_pipeline.pipeline.execution.stage import Stage
from hoi_pipeline.pipeline.stages.cache import CacheStage
from hoi_pipeline.pipeline.stages.plan import open_stored_stages
from hoi_pipeline.pipeline.stages.run_changes import DataComparer
from hoi_pipeline.pipeline.workspace.state import DamagedSettingsError
from hoi_pipeline.pipeline.workspace.workspace import (
    PathLike,
    Workspace,
    list_dataset_names,
    open_stored_workspace,
    open_workspace,
)
from hoi_pipeline.training.runs.records import summarize_metrics
from hoi_pipeline.training.runs.storage import Run, list_run_directories


def status(
    dataset: PathLike | None = None, *, root: PathLike | None = None, work: PathLike | None = None
) -> dict[str, Any]:
    """Return the done, stale, failed and missing clip counts, runs and Slurm jobs of `dataset`, or of every dataset."""
    dataset_names: list[Any] = [dataset] if dataset else list_dataset_names(work)
    open_dataset = open_workspace if dataset else open_stored_workspace
    datasets = {}
    for dataset_name in dataset_names:
        try:
            workspace = open_dataset(dataset_name, root=root, work=work)
        except DamagedSettingsError as error:
            directory = error.path.parent.parent
            datasets[directory.name] = _describe_error(error) | _describe_outputs(directory, None)
        else:
            datasets[workspace.dataset.name] = _describe_stages(workspace) | _describe_outputs(
                workspace.directory, workspace
            )
    return {"datasets": datasets}


def _describe_error(error: InputError) -> dict[str, Any]:
    return {"problem": str(error), "stages": {}}


def _describe_stages(workspace: Workspace) -> dict[str, Any]:
    try:
        clip_count = len(workspace.catalog.clips)
        stored_stages = open_stored_stages(workspace)
        state_counts = {stage.name: _count_clip_states(stage) for stage in stored_stages.stages}
    except InputError as error:
        return _describe_error(error)
    description: dict[str, Any] = {"clips": clip_count, "stages": state_counts}
    if stored_stages.errors:
        description["problem"] = " ".join(map(str, stored_stages.errors))
    return description


def _describe_outputs(directory: Path, workspace: Workspace | None) -> dict[str, Any]:
    @functools.cache
    def get_comparer(cache_name: str | None) -> DataComparer:
        assert workspace
        return DataComparer(CacheStage(workspace, cache_name))

    def list_data_changes(run: Run) -> list[str] | None:
        if workspace is None or not workspace.dataset.root.exists():
            return None
        try:
            return get_comparer(run.metadata.cache_name).list_changes(run)
        except InputError:  # `_describe_stages` reports it.
            return None

    runs = {path.name: _describe_run(path, list_data_changes) for path in list_run_directories(directory / "runs")}
    return {"runs": runs, "jobs": jobs.describe_jobs(directory / "jobs")}


def _count_clip_states(stage: Stage) -> dict[str, Any]:
    states = stage.get_clip_states(stage.workspace.catalog.clips)
    counts = Counter(states.values())
    failures = {clip_id: stage.read_failure_reason(clip_id) for clip_id, state in states.items() if state == "failed"}
    return {state: counts[state] for state in ("done", "stale", "failed", "missing")} | {"failures": failures}


def _describe_run(directory: Path, list_data_changes: Callable[[Run], list[str] | None]) -> dict[str, Any]:
    """Return the run's JSON entry. `damaged` has a message, with the remedy, for each file that cannot be used."""
    try:
        run = Run.open(directory)
        damaged_folds = run.find_damaged_folds()
    except (InputError, OSError) as error:
        unknown_values = dict.fromkeys(("task", "variant", "primary_metric", "date", "data_changed"))
        empty_values = {"folds": 0, "finished": [], "final": False, "metrics": {}, "data_changes": []}
        return unknown_values | empty_values | {"damaged": [str(error)]}
    final_model_damage = run.describe_final_model_damage()
    data_changes = list_data_changes(run)
    intact_folds = [fold for fold in run.finished_folds if fold not in damaged_folds]
    means, _ = summarize_metrics([run.read_fold_result(fold).metrics for fold in intact_folds])
    return {
        "task": run.metadata.task,
        "primary_metric": run.metadata.primary_metric,
        "date": _read_modification_date(run),
        "data_changed": None if data_changes is None else bool(data_changes),
        "data_changes": data_changes or [],
        "final": run.has_final_model and not final_model_damage,
        "folds": run.metadata.fold_count,
        "finished": intact_folds,
        "metrics": means,
        "variant": run.metadata.metric_variant,
        "damaged": [message for message in (*damaged_folds.values(), final_model_damage) if message],
    }


def _read_modification_date(run: Run) -> str:
    """Return the local ISO 8601 time at which the run's latest model finished, or else at which it started."""
    paths = [run.directory / "run.json", *run.directory.glob("[!.]*/result.json")]
    timestamp = max(path.stat().st_mtime for path in paths)
    return datetime.fromtimestamp(timestamp).astimezone().isoformat(timespec="seconds")
