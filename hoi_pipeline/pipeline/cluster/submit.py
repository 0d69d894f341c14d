"""`submit`: run the missing work of a command as Slurm jobs."""

import dataclasses
from pathlib import Path
from typing import Any, TypedDict

from hoi_pipeline.errors import InputError, build_unknown_name_error
from hoi_pipeline.pipeline.cluster import jobs, slurm
from hoi_pipeline.pipeline.cluster.queued import QueueSnapshot
from hoi_pipeline.pipeline.cluster.site import Site, load_site
from hoi_pipeline.pipeline.execution.job_plan import MAX_SHARD_COUNT, JobRequest, PlannedJob
from hoi_pipeline.pipeline.stages.cache import select_detections
from hoi_pipeline.pipeline.stages.plan import STAGES, plan_missing_jobs
from hoi_pipeline.pipeline.workspace.workspace import PathLike, Workspace, open_workspace

_COMMANDS = (*STAGES, "run")


class SubmittedJob(TypedDict):
    """`id` is None in a dry run. `command` is the sbatch command, which reads `script` from standard input."""

    stage: str
    id: str | None
    tasks: int
    script: str
    command: list[str]


class SubmitResult(TypedDict):
    jobs: list[SubmittedJob]
    logs: Path
    already_queued: int
    cancelled: list[str]


def _build_arguments(job: PlannedJob, workspace: Workspace) -> list[str]:
    """Return the command-line arguments of `job`, with absolute paths for the dataset and the workspace."""
    dataset = workspace.dataset
    options = dict(job.options)
    options["dataset"] = dataset.name if dataset.built_in else dataset.root
    options["root"] = dataset.root if dataset.built_in else None
    options["work"] = workspace.directory.parent
    settings = options.pop("settings", None) or {}

    arguments = [job.command]
    for name, value in options.items():
        flag = f"--{name.replace('_', '-')}"
        if value is True:
            arguments.append(flag)
        elif value is not None and value is not False:
            arguments.append(f"{flag}={value}")
    for name, value in settings.items():
        text = ",".join(map(str, value)) if isinstance(value, list | tuple) else value
        arguments.append(f"{name}={text}")
    return arguments


def _build_batch(job: PlannedJob, workspace: Workspace, site: Site) -> slurm.SlurmBatch:
    return slurm.SlurmBatch(
        name=job.name,
        arguments=_build_arguments(job, workspace),
        sbatch_options=site.get_sbatch_options(job.hardware),
        shard_count=job.shard_count,
        shard_indices=job.shard_indices,
        allows_failed_clips=job.allows_failed_clips,
    )


def _submit_batches(
    batches: list[slurm.SlurmBatch], queue: QueueSnapshot, workspace: Workspace, site: Site, *, dry_run: bool
) -> tuple[list[SubmittedJob], list[str]]:
    """Submit the tasks of `batches` that `queue` lacks. Return the new jobs, and the IDs of the cancelled tasks."""
    jobs_directory = workspace.directory / "jobs"
    submitted_jobs: list[SubmittedJob] = []
    cancelled_ids: list[str] = []
    upstream_ids: list[str] = []
    for batch in batches:
        matches = queue.match_batch(batch, upstream_ids)
        cancelled_ids += matches.to_cancel
        if matches.to_cancel and not dry_run:
            slurm.cancel_tasks(matches.to_cancel)
        dependencies = queue.compress_ids(upstream_ids)
        upstream_ids = matches.reusable
        missing_indices = [index for index in batch.shard_indices if index not in matches.covered_shards]
        is_covered = not missing_indices if batch.shard_indices else None in matches.covered_shards
        if is_covered:
            continue
        remaining_batch = dataclasses.replace(batch, shard_indices=missing_indices)
        script = remaining_batch.render_script(jobs_directory, site.setup, site.at_once)
        sbatch_command = slurm.build_sbatch_command(dependencies, matches.superseded)
        job_id = None
        if not dry_run:
            workspace.save_state("jobs", {"folder": jobs_directory.name})
            jobs_directory.mkdir(parents=True, exist_ok=True)
            job_id = slurm.submit_script(sbatch_command, script)
            jobs.record_job(jobs_directory, job_id, remaining_batch, dependencies)
        upstream_ids.append(job_id or f"{batch.name.upper()}-ID")
        task_count = len(missing_indices) or 1
        submitted_jobs.append(
            SubmittedJob(stage=batch.name, id=job_id, tasks=task_count, script=script, command=sbatch_command)
        )
    return submitted_jobs, cancelled_ids


def submit(
    command: str,
    options: dict[str, Any] | None = None,
    *,
    shards: int = 1,
    site: PathLike | None = None,
    dry_run: bool = False,
    **resources: Any,
) -> SubmitResult:
    """Submit `command` with `options`, which are those of its function. `resources` override the site file's.

    Each job depends on the previous one. Jobs that are already queued are not submitted twice. Pending jobs that
    can no longer start, or that would start before a resubmitted shard ends, are cancelled and replaced.
    """
    options = options or {}
    if command not in _COMMANDS:
        raise build_unknown_name_error("command to submit", command, _COMMANDS)
    if not 1 <= shards <= MAX_SHARD_COUNT or options.get("shard") or options.get("audit"):
        raise InputError(
            f"Pass --shards from 1 to {MAX_SHARD_COUNT} before the `--`, and no --shard or --audit after it."
        )
    site_settings = load_site(site, **resources)
    workspace = open_workspace(options.get("dataset"), root=options.get("root"), work=options.get("work"))
    if command in ("run", "build-cache"):
        workspace, options = select_detections(workspace, options)
    else:
        workspace = workspace.select_detections(options.get("detections"))
    jobs_directory = workspace.directory / "jobs"
    initial_tasks = jobs.describe_jobs(jobs_directory, require_queue=not dry_run)
    active_ids = {task["id"] for task in initial_tasks if task["active"]}
    request = JobRequest(
        command=command,
        workspace=workspace,
        options=options,
        shard_count=shards,
        has_gpu=site_settings.gpus > 0 and options.get("device") != "cpu",
        loads_models=not dry_run,
    )
    batches = [_build_batch(job, workspace, site_settings) for job in plan_missing_jobs(request)]
    # Planning can take minutes, during which tasks end.
    queue = QueueSnapshot(jobs.describe_jobs(jobs_directory, require_queue=not dry_run), active_ids)
    submitted_jobs, cancelled_ids = _submit_batches(batches, queue, workspace, site_settings, dry_run=dry_run)
    return SubmitResult(
        jobs=submitted_jobs, logs=jobs_directory, already_queued=len(active_ids), cancelled=cancelled_ids
    )
