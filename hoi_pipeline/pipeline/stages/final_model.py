"""What `train --final` takes from the cross-validation of its run."""

import statistics
from collections.abc import Mapping
from typing import Any

from hoi_pipeline.configs.training import TrainSettings
from hoi_pipeline.data.io.files import escape_file_name
from hoi_pipeline.pipeline.workspace.workspace import Workspace
from hoi_pipeline.training.models.registry import parse_settings
from hoi_pipeline.training.runs.migrations import add_omitted_settings
from hoi_pipeline.training.runs.records import RunMetadata
from hoi_pipeline.training.runs.storage import Run


def find_settings_source(workspace: Workspace, options: Mapping[str, Any]) -> Run | None:
    """Return the existing run that `--final --name` refers to, if `options` specify no settings of their own."""
    has_own_settings = any(options.get(key) for key in ("settings", "protocol", "seed", "fold"))
    has_own_recipe = (options.get("recipe") or "default") != "default"
    if not options.get("final") or not options.get("name") or has_own_settings or has_own_recipe:
        return None
    directory = workspace.runs_directory / escape_file_name(options["name"])
    if not directory.exists():
        return None
    run = Run.open(directory)
    return run if options.get("task") in (None, "recognition", run.metadata.task) else None


def restore_settings(metadata: RunMetadata) -> TrainSettings:
    """Return the settings that reproduce `metadata.settings` when they are resolved against the same cache."""
    # An absent `gaps` stands for `ignore`, except in the recognition of whole clips, where it is `auto`.
    is_clip_recognition = metadata.settings.get("unit") == "clip"
    values = metadata.settings if is_clip_recognition else add_omitted_settings(metadata.settings)
    return parse_settings(metadata.task, {"appearance": False} | values)


def compute_schedule_fraction(run: Run) -> float:
    """Return the median fraction of their epochs at which the folds' weights were kept, or 1 if none is finished."""
    results = [run.read_fold_result(fold) for fold in run.list_intact_folds()]
    fractions = [result.selected_epoch / len(result.epoch_log) for result in results if result.epoch_log]
    return statistics.median(fractions or [1.0])
