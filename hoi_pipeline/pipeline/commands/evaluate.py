"""`evaluate`: scores a finished run again, from its stored weights."""

import time

from hoi_pipeline.errors import InputError
from hoi_pipeline.pipeline.execution.progress import log
from hoi_pipeline.pipeline.stages.cache_reader import CacheReader
from hoi_pipeline.pipeline.stages.exclusions import list_untested_clips
from hoi_pipeline.pipeline.stages.train import RunResult
from hoi_pipeline.pipeline.workspace.runs import find_run, open_run_workspace
from hoi_pipeline.pipeline.workspace.workspace import PathLike
from hoi_pipeline.training.runs.records import summarize_metrics
from hoi_pipeline.training.runs.storage import Run


def evaluate(
    run: PathLike,
    *,
    dataset: PathLike | None = None,
    root: PathLike | None = None,
    work: PathLike | None = None,
    fold: int | None = None,
    interactions: PathLike | None = None,
    device: str = "auto",
) -> RunResult:
    """Predict each finished fold's test clips from the cache, and score them.

    `interactions` is a table of the active objects; the default is the dataset's `interactions.csv`.
    """
    stored_run = Run.open(find_run(run, work))
    metadata = stored_run.metadata
    fold_numbers = stored_run.require_finished_folds(fold)
    workspace = open_run_workspace(stored_run, dataset, root, work)
    cache_reader = CacheReader(workspace, metadata.cache_name, partial=metadata.is_partial)
    cache_directory = cache_reader.stage.directory
    folds = cache_reader.manifest.protocols.get(metadata.protocol, [])
    if cache_reader.compute_fingerprint(folds) != metadata.cache_fingerprint:
        log.warning("%s has changed since this run was trained, so the metrics may differ.", cache_directory)

    from hoi_pipeline.devices import select_device
    from hoi_pipeline.pipeline.commands.localization import read_interactions, score_localization
    from hoi_pipeline.training.data.samples import SampleSet
    from hoi_pipeline.training.folds import load_task
    from hoi_pipeline.training.tasks.recognition import Recognition

    interaction_table = read_interactions(workspace.dataset.root, interactions)
    exclusion_reasons = dict.fromkeys(metadata.excluded_clips, "was not in the cache")
    exclusion_reasons.update(metadata.exclusion_reasons or {})
    untested_names: set[str] = set()
    if len(folds) == metadata.fold_count:
        untested_names.update(list_untested_clips(stored_run, folds, fold_numbers, exclusion_reasons))
    start_time = time.perf_counter()
    fold_metrics = []
    for fold_number in fold_numbers:
        task = load_task(stored_run, fold_number, select_device(device))
        samples = SampleSet(cache_reader, metadata.task, task.settings, task.shape.columns, task.shape.classes)
        pack = samples.examples.pack
        # Use the stored test set: if the split has changed, the current one may contain training clips.
        stored_predictions = stored_run.read_fold_predictions(fold_number)
        test_indices = samples.find_by_name(stored_predictions.sample_names)
        if not len(test_indices):
            raise InputError(f"{cache_directory} has none of this run's test clips. Use `predict` for new recordings.")
        available_names = {pack.clips[index] for index in test_indices}
        for sample in stored_predictions.samples:
            if sample.name not in available_names:
                untested_names.add(sample.name)
                exclusion_reasons[sample.clip_id] = "was changed or removed since training"
        metrics = task.compute_metrics(samples.examples, test_indices, task.predict(pack, test_indices))
        if (
            interaction_table
            and isinstance(task, Recognition)
            and task.settings.objects
            and task.settings.unit == "clip"
        ):
            metrics |= score_localization(task, cache_reader, pack, test_indices, interaction_table)
        fold_metrics.append(metrics)
    means, deviations = summarize_metrics(fold_metrics)
    return RunResult(
        run=stored_run.directory,
        seconds=time.perf_counter() - start_time,
        metrics=means,
        spread=deviations,
        folds=fold_numbers,
        variant=metadata.metric_variant,
        left_out=sorted(exclusion_reasons),
        left_out_reasons=exclusion_reasons,
        untested=sorted(untested_names),
    )
