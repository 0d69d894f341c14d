"""The text that `status` prints."""

import itertools
from datetime import datetime
from typing import TYPE_CHECKING, Any

from hoi_pipeline.errors import format_truncated_list
from hoi_pipeline.training.metrics import format_metric_name

if TYPE_CHECKING:
    from hoi_pipeline.pipeline.cluster.jobs import TaskStatus

_MAX_LISTED_FAILURES = 20
_MAX_LISTED_TASK_IDS = 3
_DATA_STATES = {True: "data changed", False: "data unchanged", None: "data changes unknown"}


def format_status(result: Any) -> str:
    lines = []
    for dataset_name, dataset in result["datasets"].items():
        summary = dataset.get("problem") or f"{dataset['clips']:,} clips"
        lines.append(f"{dataset_name}: {summary}")
        for stage_name, stage in dataset["stages"].items():
            lines += _format_stage_status(stage_name, stage)
        for run_name, run in dataset["runs"].items():
            lines += _format_run_status(run_name, run)
        lines += _format_task_statuses(dataset["jobs"])
    return "\n".join(lines) or "The workspace is empty. Start with `hoi-pipeline run --dataset NAME`."


def _format_stage_status(name: str, stage: dict[str, Any]) -> list[str]:
    state_counts = ", ".join(f"{count} {state}" for state, count in stage.items() if state != "failures")
    failures = itertools.islice(stage["failures"].items(), _MAX_LISTED_FAILURES)
    lines = [f"  {name}: {state_counts}", *(f"    {clip_id}: {reason}" for clip_id, reason in failures)]
    if stage["failed"] > _MAX_LISTED_FAILURES:
        lines.append("    --json lists the other failures.")
    return lines


def _format_run_status(name: str, run: dict[str, Any]) -> list[str]:
    details = [*run["damaged"]]
    if not run["folds"]:
        summary = ["damaged"]
    else:
        summary = [f"{len(run['finished'])} of {run['folds']} folds"]
        if run["final"]:
            summary.append("final model")
        summary.append(run["task"])
        metric = run["primary_metric"]
        if metric in run["metrics"]:
            summary.append(f"{format_metric_name(metric, run['variant'])} {run['metrics'][metric]:.1f}")
        summary.append(f"{datetime.fromisoformat(run['date']):%Y-%m-%d %H:%M}")
        summary.append(_DATA_STATES[run["data_changed"]])
        details += run["data_changes"]
    return [f"  run {name}: {', '.join(summary)}", *(f"    {detail}" for detail in details)]


def _format_task_statuses(tasks: list["TaskStatus"]) -> list[str]:
    lines = []
    for (stage_name, state), group in itertools.groupby(tasks, lambda task: (task["stage"], task["state"])):
        group_tasks = list(group)
        task_ids = format_truncated_list((task["id"] for task in group_tasks), _MAX_LISTED_TASK_IDS)
        lines.append(f"  Slurm {stage_name}: {len(group_tasks)} {state.lower()} ({task_ids})")
        if state not in ("PENDING", "RUNNING", "COMPLETED"):
            listed_tasks = group_tasks[:_MAX_LISTED_FAILURES]
            lines += [f"    {task['id']}: {task['reason']} ({task['log']})" for task in listed_tasks]
    return lines
