"""Find a run in a workspace, and the workspace of a run."""

import os
from pathlib import Path
from typing import Any

from hoi_pipeline.data.io.files import escape_file_name
from hoi_pipeline.errors import InputError, build_unknown_name_error, format_truncated_list
from hoi_pipeline.pipeline.workspace.names import format_stage_name, load_detections_name
from hoi_pipeline.pipeline.workspace.state import load_state
from hoi_pipeline.pipeline.workspace.workspace import (
    PathLike,
    Workspace,
    get_work_directory,
    open_stored_workspace,
    open_workspace,
)
from hoi_pipeline.training.runs.storage import Run, list_run_directories


def find_run(run: PathLike, work: PathLike | None = None) -> Path:
    """Return the directory of `run`, which is a path or the name of a run in the workspace `work`."""
    if (Path(run) / "run.json").exists() or any(Path(run).glob("fold-*/result.json")):
        return Path(run)
    runs_directories = get_work_directory(work).glob("*/runs")
    candidates = [path for directory in runs_directories for path in list_run_directories(directory)]
    matches = [path for path in candidates if path.name == escape_file_name(os.fspath(run))]
    if len(matches) > 1:
        raise InputError(f"Several runs are named {run}: {format_truncated_list(matches)}. Pass the directory of one.")
    if not matches:
        raise build_unknown_name_error("run", os.fspath(run), sorted(path.name for path in candidates))
    return matches[0]


def open_run_workspace(
    run: Run, dataset: PathLike | None = None, root: PathLike | None = None, work: PathLike | None = None
) -> Workspace:
    """Open the workspace that contains `run`, unless `dataset` or `work` selects another.

    It uses the detections that the run's cache is built from.
    """
    run_directory = run.directory.resolve()
    if work is None and run_directory.parent.name == "runs":
        work = run_directory.parents[2]
    if dataset:
        workspace = open_workspace(dataset, root=root, work=work)
    else:
        workspace = open_stored_workspace(run.metadata.dataset, root=root, work=work)
    return workspace.select_detections(load_detections_name(workspace.directory, run.metadata.cache_name))


def load_run_stage_state(run: Run, base_name: str) -> dict[str, Any]:
    """Return the state, with the paths of local models, of the run's `detections` or `embeddings`."""
    directory = run.directory.resolve().parent.parent
    detections_name = load_detections_name(directory, run.metadata.cache_name)
    # Named detections share the default embeddings in a dataset with poses.
    return load_state(directory, format_stage_name(base_name, detections_name)) or load_state(directory, base_name)
