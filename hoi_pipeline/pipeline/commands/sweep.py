"""`train --sweep`: trains every combination of settings, folds and seeds, in local workers or as shards."""

import functools
import logging
import time
from collections.abc import Iterator, Sequence
from typing import Any

from hoi_pipeline.configs.sweep import SweepRow, load_sweep
from hoi_pipeline.pipeline.execution.progress import log, track_progress
from hoi_pipeline.pipeline.execution.sharding import parse_shard
from hoi_pipeline.pipeline.execution.workers import map_in_workers
from hoi_pipeline.pipeline.stages.cache_reader import CacheReader
from hoi_pipeline.pipeline.stages.exclusions import list_untested_clips
from hoi_pipeline.pipeline.stages.sweep_items import SweepItem, create_jobs, expand_sweep, list_unfinished_indices
from hoi_pipeline.pipeline.stages.train import TrainingJob
from hoi_pipeline.pipeline.workspace.workspace import PathLike, Workspace, open_workspace
from hoi_pipeline.training.data.packing import count_input_bytes
from hoi_pipeline.training.runs.records import summarize_metrics
from hoi_pipeline.training.runs.storage import Run


def sweep(
    sweep: PathLike,
    dataset: PathLike | None = None,
    *,
    root: PathLike | None = None,
    work: PathLike | None = None,
    cache: str | None = None,
    device: str = "auto",
    compile: bool = False,
    jobs: int | None = None,
    shard: str | None = None,
    partial: bool = False,
    **options: Any,
) -> dict[str, Any]:
    """Train the unfinished folds of a sweep file or packaged sweep, and return each row's means over folds and seeds.

    `options` are those of `train`, and apply where the sweep does not set them.
    """
    start_time = time.perf_counter()
    workspace = open_workspace(dataset or load_sweep(str(sweep))[0].dataset, root=root, work=work)
    cache_reader = CacheReader(workspace, cache, partial=partial)
    rows, items = expand_sweep(workspace, cache_reader.manifest.protocols, options | {"sweep": sweep})
    training_jobs = create_jobs(cache_reader, items)
    shard_index, shard_count = parse_shard(shard)
    notes = cache_reader.list_notes()
    for note in notes:
        log.warning("Note: %s", note)
    # Keyed by run directory and fold, because rows with equal settings share their runs.
    pending_items = {
        (training_jobs[index].directory, items[index].fold): items[index]
        for index in list_unfinished_indices(items, training_jobs)
        if index % shard_count == shard_index
    }
    if pending_items:
        from hoi_pipeline.pipeline.stages.sweep_workers import list_sweep_devices

        # Pack the cache here, so that the workers do not each pack it.
        run_schemas = [job.resolve_pack_schema() for job in dict.fromkeys(training_jobs)]
        schemas = {schema.model_dump_json(): schema for schema in run_schemas}.values()
        pack_bytes = max(count_input_bytes(cache_reader.load_packed_arrays(schema)) for schema in schemas)
        devices = list_sweep_devices(device, [job.settings for job in training_jobs], pack_bytes)
        worker_workspace = Workspace(workspace.directory, workspace.dataset)
        train_items = functools.partial(_train_items, worker_workspace, cache, partial, devices, compile)
        worker_count = min(jobs or len(devices), len(pending_items))
        log.info("Sweep workers: %d, on %s.", worker_count, _describe_devices(devices[:worker_count]))
        with track_progress("sweep", len(pending_items)) as advance_progress:
            for _ in map_in_workers(train_items, list(pending_items.values()), worker_count, chunk=1):
                advance_progress()

    row_summaries = []
    for row_index, row in enumerate(rows):
        row_folds = [
            (job, item.fold) for job, item in zip(training_jobs, items, strict=True) if item.row_index == row_index
        ]
        row_summaries.append(_summarize_row(row, row_folds))
    return {"rows": row_summaries, "notes": notes, "seconds": time.perf_counter() - start_time}


def _describe_devices(device_names: Sequence[str]) -> str:
    from hoi_pipeline.devices import select_device

    resolved_names = [str(select_device(name)) if name == "auto" else name for name in dict.fromkeys(device_names)]
    return ", ".join(resolved_names)


def _train_items(
    workspace: Workspace,
    cache_name: str | None,
    partial: bool,
    devices: list[str],
    use_compiler: bool,
    items: list[SweepItem],
    worker_index: int,
) -> Iterator[None]:
    """Train `items` in a worker process, and yield after each."""
    cache_reader = CacheReader(workspace, cache_name, partial=partial)
    device = devices[worker_index % len(devices)]
    log_level = log.level
    for item in items:
        log.setLevel(logging.WARNING)  # The sweep shows one progress bar for all its runs.
        try:
            item.create_job(cache_reader).train_folds([item.fold], device, use_compiler=use_compiler)
        finally:
            log.setLevel(log_level)
        yield None


def _summarize_row(row: SweepRow, row_folds: Sequence[tuple[TrainingJob, int]]) -> dict[str, Any]:
    """Return the row's entry in the JSON result. `row_folds` has the job and fold number of each of its items."""
    jobs = list(dict.fromkeys(job for job, _ in row_folds))
    finished_folds = {job: job.list_finished_folds() for job in jobs}
    fold_metrics = []
    exclusion_reasons: dict[str, str] = {}
    untested_ids: set[str] = set()
    for job, fold in row_folds:
        if fold in finished_folds[job]:
            run = Run.open(job.directory)
            fold_metrics.append(run.read_fold_result(fold).metrics)
            exclusion_reasons |= job.find_exclusion_reasons()
            untested_ids.update(list_untested_clips(run, job.folds, [fold], exclusion_reasons))
    means, deviations = summarize_metrics(fold_metrics)
    return {
        "name": row.name,
        "finished": len(fold_metrics),
        "total": len(row_folds),
        "metrics": means,
        "spread": deviations,
        "left_out": sorted(exclusion_reasons),
        "left_out_reasons": exclusion_reasons,
        "untested": sorted(untested_ids),
        "published": row.published,
        "variant": jobs[0].metadata.metric_variant,
        "runs": sorted({job.directory for job in jobs}),
    }
