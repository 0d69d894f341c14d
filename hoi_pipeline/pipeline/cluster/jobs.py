"""The records of the jobs submitted for a dataset, and their current states."""

from collections.abc import Iterator
from pathlib import Path
from typing import NotRequired, TypedDict

from hoi_pipeline.data.io.files import get_natural_sort_key, list_visible_entries, read_json, write_json
from hoi_pipeline.errors import InputError
from hoi_pipeline.pipeline.cluster import slurm
from hoi_pipeline.pipeline.execution.progress import log

_ACTIVE_STATES = {
    "PENDING",
    "RUNNING",
    "CONFIGURING",
    "COMPLETING",
    "REQUEUED",
    "REQUEUE_HOLD",
    "SUSPENDED",
    "SIGNALING",
}
_LOG_TAIL_BYTES = 4000


class _JobRecord(TypedDict):
    """The content of `jobs/records/<id>.json`. Release 0.2.0 stored no `dependencies`."""

    id: str
    stage: str
    arguments: list[str]
    shards: int
    indices: list[int]
    dependencies: NotRequired[list[str]]


class TaskStatus(TypedDict):
    """One job or array task, as `status --json` prints it. `shard` is None outside an array."""

    id: str
    shard: int | None
    stage: str
    arguments: list[str]
    shards: int
    dependencies: list[str]
    state: str
    active: bool
    reason: str
    log: str


def record_job(directory: Path, job_id: str, batch: slurm.SlurmBatch, dependencies: list[str]) -> None:
    record = _JobRecord(
        id=job_id,
        stage=batch.name,
        arguments=batch.arguments,
        shards=batch.shard_count,
        indices=batch.shard_indices,
        dependencies=dependencies,
    )
    write_json(directory / "records" / f"{job_id}.json", record)


def _read_job_records(directory: Path) -> Iterator[_JobRecord]:
    entries = list_visible_entries(directory / "records")
    for entry in sorted(entries, key=lambda entry: get_natural_sort_key(entry.name)):
        try:
            yield read_json(Path(entry.path))
        except InputError:
            log.warning("The job record %s is damaged, so its job is not listed. Delete the file.", entry.path)


def _list_tasks(record: _JobRecord) -> list[tuple[str, int | None]]:
    """Return the ID and the shard index of each task of the job."""
    if not record["indices"]:
        return [(record["id"], None)]
    return [(f"{record['id']}_{index}", index) for index in record["indices"]]


def _read_last_log_line(log_path: Path) -> str:
    """Prefer the command's output to srun's, which only repeats the exit status."""
    if not log_path.exists():
        return "it never started"
    with log_path.open("rb") as file:
        file.seek(max(log_path.stat().st_size - _LOG_TAIL_BYTES, 0))
        lines = [line for line in file.read().decode(errors="replace").splitlines() if line.strip()]
    command_lines = [line for line in lines if not line.startswith("srun:")] or lines
    return command_lines[-1] if command_lines else "its log is empty"


def describe_jobs(directory: Path, *, require_queue: bool = False) -> list[TaskStatus]:
    """Return the status of each job or array task, oldest first. The `reason` of a failure is its last log line.

    If squeue fails, no job counts as active, or with `require_queue` the error is raised.
    """
    records = list(_read_job_records(directory))
    try:
        queue = slurm.read_queue() if records else {}
    except slurm.SlurmError:
        if require_queue:
            raise
        queue = {}
    dequeued_ids = [task_id for record in records for task_id, _ in _list_tasks(record) if task_id not in queue]
    final_states = slurm.read_final_states(dequeued_ids) if dequeued_ids else {}
    tasks = []
    for record in records:
        for task_id, shard_index in _list_tasks(record):
            state, reason = queue.get(task_id, (final_states.get(task_id, "ENDED"), ""))
            log_path = directory / f"{record['stage']}-{task_id}.log"
            if state not in _ACTIVE_STATES:
                reason = "" if state == "COMPLETED" else _read_last_log_line(log_path)
            task = TaskStatus(
                id=task_id,
                shard=shard_index,
                stage=record["stage"],
                arguments=record["arguments"],
                shards=record["shards"],
                dependencies=record.get("dependencies", []),
                state=state,
                active=state in _ACTIVE_STATES,
                reason="" if reason == "None" else reason,
                log=str(log_path),
            )
            tasks.append(task)
    return tasks
