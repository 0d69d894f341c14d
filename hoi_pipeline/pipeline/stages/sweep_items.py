"""Expands the options of `train`, with or without a sweep, into one item for each fold to train."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from hoi_pipeline.configs.sweep import SweepRow, load_sweep
from hoi_pipeline.data.dataset import Fold
from hoi_pipeline.errors import InputError
from hoi_pipeline.pipeline.stages.cache_reader import CacheReader
from hoi_pipeline.pipeline.stages.train import TrainingJob, resolve_training_options
from hoi_pipeline.pipeline.workspace.workspace import Workspace

RECIPE_OPTIONS = ("task", "recipe", "settings", "protocol", "fold")
_JOB_OPTIONS = (*RECIPE_OPTIONS, "name", "seed", "overwrite")


@dataclass(frozen=True, slots=True)
class SweepItem:
    """One fold of one run. `job_options` are the keyword arguments of `TrainingJob` that its sweep row determines."""

    row_index: int
    seed: int
    fold: int
    job_options: Mapping[str, Any]

    def create_job(self, cache_reader: CacheReader) -> TrainingJob:
        return TrainingJob(cache_reader, **{**self.job_options, "seed": self.seed, "fold": self.fold})


def expand_sweep(
    workspace: Workspace, protocols: Mapping[str, list[Fold]], options: Mapping[str, Any]
) -> tuple[list[SweepRow], list[SweepItem]]:
    """Validate `options`, and return the rows and their items. Without the `sweep` option there is one row."""
    base_options = {key: options[key] for key in _JOB_OPTIONS if options.get(key) is not None}
    rows = [SweepRow()]
    seeds = [base_options.get("seed", 0)]
    if options.get("sweep"):
        if "name" in base_options or base_options.get("overwrite"):
            raise InputError("A sweep names its runs by their settings. Omit --name and --overwrite.")
        if options.get("final"):
            raise InputError("A sweep compares settings. Pass --final to `train` with the settings that you select.")
        sweep, rows = load_sweep(str(options["sweep"]))
        seeds = list(sweep.seeds) or seeds
        if sweep.task:
            base_options["task"] = sweep.task
    items = []
    for row_index, row in enumerate(rows):
        row_options = {"recipe": row.recipe, "protocol": row.protocol, "fold": row.fold}
        job_options = base_options | {key: value for key, value in row_options.items() if value}
        job_options["settings"] = row.settings | dict(base_options.get("settings", {}))
        recipe_options: dict[str, Any] = {key: value for key, value in job_options.items() if key in RECIPE_OPTIONS}
        _, fold_numbers, _ = resolve_training_options(workspace.dataset.name, protocols, **recipe_options)
        items += [SweepItem(row_index, seed, fold, job_options) for seed in seeds for fold in fold_numbers]
    return rows, items


def create_jobs(cache_reader: CacheReader, items: Sequence[SweepItem]) -> list[TrainingJob]:
    """Return the job of each item. The folds of a run share one job, which is slow to create for a large dataset."""
    jobs_by_run: dict[tuple[int, int], TrainingJob] = {}
    for item in items:
        if (item.row_index, item.seed) not in jobs_by_run:
            jobs_by_run[item.row_index, item.seed] = item.create_job(cache_reader)
    return [jobs_by_run[item.row_index, item.seed] for item in items]


def list_unfinished_indices(items: Sequence[SweepItem], jobs: Sequence[TrainingJob]) -> list[int]:
    """Return the indices of the items whose fold is unfinished or damaged. `jobs` has the job of each item."""
    finished_folds = {job: job.list_finished_folds() for job in set(jobs)}
    return [index for index, item in enumerate(items) if item.fold not in finished_folds[jobs[index]]]


def is_final_model_pending(workspace: Workspace, options: Mapping[str, Any]) -> bool:
    """Return whether `train` with `options` has a final model to train or to publish."""
    job_options = {key: options[key] for key in _JOB_OPTIONS if options.get(key) is not None}
    cache_reader = CacheReader(workspace, options.get("cache"), partial=options["partial"])
    job = TrainingJob(cache_reader, final=True, **job_options)
    return job.is_final_model_pending() or job.is_replacement_pending()


def find_unfinished_shards(
    workspace: Workspace, options: Mapping[str, Any], max_shard_count: int, include_finished: bool
) -> tuple[int, list[int]]:
    """Return the shard count of the training, and the indices of the shards that have folds to train."""
    _, items = expand_sweep(workspace, workspace.catalog.protocols, options)
    shard_count = min(len(items), max_shard_count)
    if include_finished:
        return shard_count, list(range(shard_count))
    jobs = create_jobs(CacheReader(workspace, options.get("cache"), partial=options["partial"]), items)
    item_indices = list_unfinished_indices(items, jobs)
    if not item_indices and jobs[0].is_replacement_pending():
        item_indices = [0]  # The job was killed between its last fold and the replacement.
    return shard_count, sorted({index % shard_count for index in item_indices})
