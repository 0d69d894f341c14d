"""Validate a command's output paths before its work starts, so that no file is lost."""

from collections.abc import Iterable
from pathlib import Path

from hoi_pipeline.data.formats.labels.elan import is_unedited_prediction_file
from hoi_pipeline.errors import InputError
from hoi_pipeline.pipeline.workspace.paths import FileId, get_file_id, iterate_files, resolve_path
from hoi_pipeline.pipeline.workspace.protected import (
    DatasetRoot,
    has_media_directories,
    is_run_directory,
    is_stored_file,
    list_datasets,
    list_work_directories,
)
from hoi_pipeline.pipeline.workspace.workspace import PathLike


def check_output_paths(
    outputs: Iterable[PathLike | None],
    *,
    inputs: Iterable[PathLike | None] = (),
    overwrite: bool = False,
    workspace: PathLike | None = None,
) -> None:
    """Raise `InputError` unless every path in `outputs` can be written without losing a file.

    `inputs` are the files and directories that the command reads. A run directory protects its stored files and
    the datasets of its workspace, a dataset directory its source files, and any other directory all its files.
    `workspace` is the value of `--work`. `overwrite` permits replacing an existing output outside the workspace,
    but never an input, a dataset's source file or a file that a stage stored. None entries are skipped.
    """
    output_paths = [Path(path) for path in outputs if path]
    if not output_paths:
        return
    input_paths = [Path(path) for path in inputs if path]
    _check_collisions(output_paths)
    work_directories = list_work_directories(workspace, [*input_paths, *output_paths])
    datasets = list_datasets(work_directories, input_paths, output_paths)
    existing_outputs = {file_id: path for path in output_paths if (file_id := get_file_id(path))}
    for path in output_paths:
        _check_file_type(path)
        if is_stored_file(path):
            raise InputError(
                f"{path} is reserved for stored detections, embeddings, caches or runs. Choose another output path."
            )
    if existing_outputs:
        _check_inputs(existing_outputs, input_paths)
        possible_sources = {
            file_id: path
            for file_id, path in existing_outputs.items()
            if not is_unedited_prediction_file(resolve_path(path))
        }
        _check_source_files(possible_sources, datasets)
    for path in output_paths:
        if not resolve_path(path).exists():
            _check_new_file(path, datasets)
        elif not overwrite and not _is_in_workspace(path, work_directories, datasets):
            raise InputError(f"{path} already exists. Pass --overwrite to replace it, or choose another output path.")


def _check_collisions(outputs: list[Path]) -> None:
    """Letter case is ignored, as it is by the default file systems of macOS and Windows."""
    paths_by_key: dict[str, Path] = {}
    for path in outputs:
        key = str(resolve_path(path)).casefold()
        if key in paths_by_key:
            raise InputError(
                f"The outputs {paths_by_key[key]} and {path} would be the same file. Rename a clip or an output."
            )
        paths_by_key[key] = path


def _check_file_type(path: Path) -> None:
    resolved_path = resolve_path(path)
    if resolved_path.is_dir():
        raise InputError(f"The output {path} is a directory. Pass a file name.")
    parent = next(parent for parent in resolved_path.parents if parent.exists())
    if not parent.is_dir():
        raise InputError(f"{path} cannot be written: {parent} is not a directory. Choose another output path.")


def _check_inputs(existing_outputs: dict[FileId, Path], inputs: list[Path]) -> None:
    fully_protected_inputs = [path for path in inputs if not (is_run_directory(path) or has_media_directories(path))]
    for source in iterate_files(fully_protected_inputs):
        if (file_id := get_file_id(source)) and file_id in existing_outputs:
            raise InputError(
                f"The output {existing_outputs[file_id]} is the input {source}, which is never overwritten. "
                "Choose another output path."
            )


def _check_source_files(existing_outputs: dict[FileId, Path], datasets: set[DatasetRoot]) -> None:
    for dataset in datasets:
        for source in iterate_files(dataset.list_source_entries()):
            if (file_id := get_file_id(source)) and file_id in existing_outputs:
                raise InputError(
                    f"The output {existing_outputs[file_id]} is a source file of the dataset {dataset.directory}, "
                    "and is never overwritten. Choose another output path."
                )


def _check_new_file(path: Path, datasets: set[DatasetRoot]) -> None:
    """An .eaf file is exempt: it is not read as labels until a person has edited it."""
    if path.suffix.lower() == ".eaf":
        return
    for dataset in datasets:
        if dataset.would_read(path):
            raise InputError(
                f"The output {path} would be read as a source file of the dataset {dataset.directory}. "
                "Choose another output path."
            )


def _is_in_workspace(path: Path, work_directories: set[Path], datasets: set[DatasetRoot]) -> bool:
    """A work directory that contains the current directory or a dataset, as with `--work .`, has user files too."""
    resolved_path = resolve_path(path)
    if any(is_run_directory(parent) for parent in resolved_path.parents[:2]):
        return True
    user_directories = [Path.cwd(), *(dataset.directory for dataset in datasets)]
    return any(
        resolved_path.is_relative_to(directory)
        and not any(other.is_relative_to(directory) for other in user_directories)
        for directory in work_directories
    )
