"""Finds the inputs of a run whose gain is not measured, and trains the run without each of them."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

import yaml

from hoi_pipeline.errors import InputError
from hoi_pipeline.pipeline.execution.progress import log
from hoi_pipeline.pipeline.reporting.ablation_pairs import find_ablated_input
from hoi_pipeline.pipeline.reporting.comparisons import Comparison
from hoi_pipeline.pipeline.reporting.results import RunResults
from hoi_pipeline.pipeline.stages.cache_reader import CacheReader
from hoi_pipeline.pipeline.stages.train import TrainingJob
from hoi_pipeline.pipeline.workspace.runs import open_run_workspace
from hoi_pipeline.pipeline.workspace.workspace import PathLike
from hoi_pipeline.training.models.registry import get_model_spec
from hoi_pipeline.training.runs.migrations import add_omitted_settings
from hoi_pipeline.training.runs.records import RunMetadata
from hoi_pipeline.training.runs.storage import Run

_RETRAIN_REMEDY = "Run `train` again, and pass the new run to `report --ablate`."


def list_unmeasured_inputs(results: RunResults, comparisons: Sequence[Comparison]) -> list[str]:
    """Return the inputs that the model can train without, and that `comparisons` do not measure on all its folds."""
    measured_inputs = {
        comparison.input_name
        for comparison in comparisons
        if results in comparison.after and comparison.folds == list(results.folds)
    }
    unmeasured_inputs = [name for name in results.input_names if name not in measured_inputs]
    return [name for name in unmeasured_inputs if _is_removable(results, name)]


def train_ablation(run: Run, input_name: str, work: PathLike | None, device: str) -> Run:
    """Train, or resume, the finished folds of `run` with its cache, seed and settings, but without `input_name`."""
    metadata = run.metadata
    cache_reader = CacheReader(open_run_workspace(run, work=work), metadata.cache_name, partial=metadata.is_partial)
    folds = cache_reader.manifest.protocols.get(metadata.protocol, [])
    if cache_reader.compute_fingerprint(folds) != metadata.cache_fingerprint:
        raise InputError(
            f"{cache_reader.stage.directory} has changed since {run.directory} was trained, so a run with "
            f"{input_name}=false would not be comparable. {_RETRAIN_REMEDY}"
        )
    # An absent `gaps` stands for `ignore`, except in the recognition of whole clips, where it is `auto`.
    settings = metadata.settings if metadata.settings.get("unit") == "clip" else add_omitted_settings(metadata.settings)
    # A null is `auto`, which is the default.
    recipe_values = {key: value for key, value in settings.items() if value is not None}
    # The stored settings are the recipe, because the original recipe file may have been edited or removed.
    with tempfile.TemporaryDirectory() as recipe_directory:
        recipe_path = Path(recipe_directory, f"{Path(metadata.recipe).name}.yaml")
        recipe_path.write_text(yaml.safe_dump(recipe_values | {input_name: False}))
        job = TrainingJob(cache_reader, metadata.task, recipe_path, protocol=metadata.protocol, seed=metadata.seed)
    # `filter_objects` is determined only when training starts.
    _check_ablation(run, job.metadata.model_copy(update={"filter_objects": metadata.filter_objects}), input_name)
    log.info("Training %s with %s=false, in %s.", run.directory.name, input_name, job.directory)
    job.train_folds(run.finished_folds, device)
    ablation_run = Run.open(job.directory)
    _check_ablation(run, ablation_run.metadata, input_name)
    return ablation_run


def _check_ablation(run: Run, ablation_metadata: RunMetadata, input_name: str) -> None:
    if find_ablated_input(run.metadata, ablation_metadata) != input_name:
        raise InputError(
            f"The model code, label tracks or object filter have changed since {run.directory} was trained, so a "
            f"run with {input_name}=false is not comparable. {_RETRAIN_REMEDY}"
        )


def _is_removable(results: RunResults, input_name: str) -> bool:
    """Return whether another input remains without `input_name`, and the model can be trained without it."""
    if len(results.input_names) == 1:
        return False
    metadata = results.metadata
    if input_name != "skeleton" or metadata.model_code:
        return True
    return get_model_spec(metadata.task, metadata.model_name).supports_appearance
