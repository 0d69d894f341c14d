"""Select the queued tasks that a resubmission can depend on, and those that it must replace."""

from collections import defaultdict
from dataclasses import dataclass, field

from hoi_pipeline.pipeline.cluster.jobs import TaskStatus
from hoi_pipeline.pipeline.cluster.slurm import SlurmBatch, get_job_id

# Slurm's reason codes for a pending job that does not start unless someone modifies it or the cluster.
_BLOCKING_REASONS = {
    "AssocMaxWallDurationPerJobLimit",
    "BadConstraints",
    "DependencyNeverSatisfied",
    "InvalidAccount",
    "InvalidQOS",
    "JobHoldMaxRequeue",
    "PartitionConfig",
    "PartitionTimeLimit",
    "QOSMaxWallDurationPerJobLimit",
    "launch failed requeued held",
}


@dataclass(slots=True)
class TaskMatches:
    """The IDs of the queued tasks that run the same command as a batch."""

    reusable: list[str] = field(default_factory=list)
    covered_shards: set[int | None] = field(default_factory=set)
    """The shards that need no new task. None stands for a job that is not an array."""
    to_cancel: list[str] = field(default_factory=list)
    """Pending, but unable to start, or able to start before their inputs exist."""
    superseded: list[str] = field(default_factory=list)
    """Already running, on inputs that an earlier stage will change."""


class QueueSnapshot:
    """`tasks` are the rows of `describe_jobs`. `previously_active` has the IDs that were active before planning."""

    def __init__(self, tasks: list[TaskStatus], previously_active: set[str]) -> None:
        self._tasks = {task["id"]: task for task in tasks}
        self._previously_active = previously_active
        self._task_ids: dict[str, set[str]] = defaultdict(set)
        for task_id in self._tasks:
            self._task_ids[get_job_id(task_id)].add(task_id)
        self._blocked_ids: set[str] = set()
        for task in tasks:  # Oldest first, so each task comes after its dependencies.
            if task["state"] == "PENDING" and self._is_blocked(task):
                self._blocked_ids.add(task["id"])

    def _expand_dependencies(self, task: TaskStatus) -> set[str]:
        return {task_id for name in task["dependencies"] for task_id in self._task_ids.get(name, [name])}

    def _is_blocked(self, task: TaskStatus) -> bool:
        dependency_ids = self._expand_dependencies(task)
        if task["reason"] in _BLOCKING_REASONS or dependency_ids & self._blocked_ids:
            return True
        dependencies = [self._tasks[task_id] for task_id in dependency_ids if task_id in self._tasks]
        final_states = {dependency["state"] for dependency in dependencies if not dependency["active"]}
        # ENDED is an unknown outcome. Slurm evaluates afterok on an array only once all its tasks have ended,
        # so until then it may hide a failure.
        if not any(dependency["active"] for dependency in dependencies):
            final_states.discard("ENDED")
        return bool(final_states - {"COMPLETED"})

    def match_batch(self, batch: SlurmBatch, upstream_ids: list[str]) -> TaskMatches:
        """`upstream_ids` are the tasks that must finish before `batch` starts."""
        matches = TaskMatches()
        for task_id, task in self._tasks.items():
            if (task["stage"], task["arguments"], task["shards"]) != (batch.name, batch.arguments, batch.shard_count):
                continue
            if not task["active"]:
                if task["state"] == "COMPLETED" and task_id in self._previously_active and not upstream_ids:
                    matches.covered_shards.add(task["shard"])
                continue
            if task["state"] == "COMPLETING":  # It may have failed. If it succeeded, its shard is not in `batch`.
                continue
            if task_id not in self._blocked_ids and self._expand_dependencies(task).issuperset(upstream_ids):
                matches.reusable.append(task_id)
                matches.covered_shards.add(task["shard"])
            elif task["state"] == "PENDING":
                matches.to_cancel.append(task_id)
            else:
                matches.superseded.append(task_id)
        return matches

    def compress_ids(self, task_ids: list[str]) -> list[str]:
        """Replace the tasks of an array with the array's ID where `task_ids` has all of them."""
        selected_ids = set(task_ids)
        complete_job_ids = {job_id for job_id, members in self._task_ids.items() if members <= selected_ids}
        compressed_ids = (
            get_job_id(task_id) if get_job_id(task_id) in complete_job_ids else task_id for task_id in task_ids
        )
        return list(dict.fromkeys(compressed_ids))
