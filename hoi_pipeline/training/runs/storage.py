"""The run directory. It holds all that prediction on another machine needs, and reading it does not import torch.

run.json                  a `RunMetadata`
data.json                 a `DataSnapshot`; absent in runs of 0.2.0
fold-K/                   created atomically when the fold finishes
  result.json             a `FoldResult`
  predictions.npz         a `FoldPredictions`
  weights.safetensors
fold-K.checkpoint         exists only while the fold is unfinished
final/, final.checkpoint  the final model, without predictions.npz
tensorboard/fold-K/
"""

import contextlib
import io
import logging
import os
import shutil
import zipfile
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import xxhash
from pydantic import BaseModel, ValidationError

from hoi_pipeline.data.io.files import (
    create_directory_atomically,
    list_temporary_files,
    list_visible_entries,
    make_temporary_path,
    read_json,
    write_atomically,
    write_json,
)
from hoi_pipeline.errors import InputError
from hoi_pipeline.training.runs.migrations import add_omitted_settings, migrate_metadata, migrate_predictions
from hoi_pipeline.training.runs.model_code import check_model_code
from hoi_pipeline.training.runs.records import (
    FINAL_FOLD,
    DataSnapshot,
    FoldId,
    FoldPredictions,
    FoldResult,
    JsonObject,
    RunMetadata,
)

FORMAT_VERSION = 1
UNSPECIFIED_DATA_CHANGE = "the clips, splits or cache settings changed"
_NPZ_ERRORS = (OSError, KeyError, ValueError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error)


class DamagedRunError(InputError):
    """A file of a run is missing, truncated or malformed."""

    @classmethod
    def from_path(cls, path: Path) -> Self:
        return cls(f"{path} is missing or damaged. Restore it, or delete {path.parent} and train again.")


@dataclass(frozen=True)
class Run:
    directory: Path
    metadata: RunMetadata

    @classmethod
    def open(cls, directory: Path) -> Self:
        path = directory / "run.json"
        if not _is_run_directory(directory):
            raise InputError(f"{directory} is not a run: it has no run.json. Pass a directory that `train` printed.")
        stored = _read_json_object(path)
        format_version = stored.get("format_version")
        if not isinstance(format_version, int):
            raise DamagedRunError.from_path(path)
        if format_version > FORMAT_VERSION:
            raise InputError(f"{directory} has format version {format_version}. Upgrade hoi-pipeline to read it.")
        return cls(directory, _parse_record(RunMetadata, migrate_metadata(stored), path))

    @classmethod
    def open_or_create(cls, directory: Path, metadata: RunMetadata, snapshot: DataSnapshot | None = None) -> Self:
        """Create the run, or open the existing one if it has the same identity. Safe for concurrent jobs."""
        if not directory.exists():
            with create_directory_atomically(directory) as temporary_directory:
                write_json(temporary_directory / "run.json", {"format_version": FORMAT_VERSION, **metadata.to_json()})
                if snapshot:
                    write_json(temporary_directory / "data.json", snapshot.to_json(), indent=None)
        run = cls.open(directory)
        run.check_identity(metadata)
        return run

    def read_data_snapshot(self) -> DataSnapshot | None:
        """Return None if data.json is absent or damaged, since the run is usable without it."""
        path = self.directory / "data.json"
        try:
            return _parse_record(DataSnapshot, _read_json_object(path), path)
        except DamagedRunError:
            return None

    def list_changes(self, requested: RunMetadata) -> list[str]:
        """Describe each difference between this run's identity and that of `requested`."""
        changes = self.list_setting_changes(requested)
        if self.metadata.cache_fingerprint != requested.cache_fingerprint:
            changes.append(UNSPECIFIED_DATA_CHANGE)
        return changes

    def list_setting_changes(self, requested: RunMetadata) -> list[str]:
        stored_values = _flatten_identity(self.metadata)
        changes = [
            f"{key} {stored_values[key]} to {value}"
            for key, value in _flatten_identity(requested).items()
            if stored_values.get(key, value) != value
        ]
        if self.metadata.model_code != requested.model_code:
            changes.append("the code of the plug-in model")
        return changes

    def check_identity(self, requested: RunMetadata) -> None:
        self.report_changes(self.list_changes(requested), overwrite=False)

    def report_changes(self, changes: Sequence[str], *, overwrite: bool) -> None:
        """Log `changes` if `overwrite` is true, and otherwise raise `InputError`. Do nothing if there are none."""
        if not changes:
            return
        description = f"{self.directory} was started with other settings or data: {'; '.join(changes)}."
        if not overwrite:
            raise InputError(f"{description} Pass another --name, or --overwrite to replace it.")
        logging.getLogger("hoi_pipeline").info("%s It is replaced when the new run is finished.", description)

    def get_fold_directory(self, fold: FoldId) -> Path:
        return self.directory / (FINAL_FOLD if fold == FINAL_FOLD else f"fold-{fold}")

    def get_checkpoint_path(self, fold: FoldId) -> Path:
        return self.get_fold_directory(fold).with_suffix(".checkpoint")

    @property
    def finished_folds(self) -> list[int]:
        """The folds that have a directory. `list_intact_folds` also verifies their files."""
        return [fold for fold in range(1, self.metadata.fold_count + 1) if self.get_fold_directory(fold).is_dir()]

    @property
    def has_final_model(self) -> bool:
        return self.get_fold_directory(FINAL_FOLD).is_dir()

    def select_fold(self, fold: int | None = None) -> FoldId:
        """Return the model to predict with: `fold` if given, else the final model, else the first finished fold."""
        if fold is None and self.has_final_model:
            return FINAL_FOLD
        return self.require_finished_folds(fold)[0]

    def require_finished_folds(self, fold: int | None = None) -> list[int]:
        """Return `[fold]`, or every finished fold if `fold` is None. Raise `InputError` if none is finished."""
        fold_numbers = [number for number in self.finished_folds if fold in (None, number)]
        if not fold_numbers:
            description = f"fold {fold}" if fold else "fold"
            remedy = "Run `train` to finish it."
            if self.has_final_model:
                remedy = f"Its final model has no test split. Run `train --fold {fold or 'all'}` with the same options."
            raise InputError(f"{self.directory} has no finished {description}. {remedy}")
        return fold_numbers

    def find_damaged_folds(self) -> dict[int, str]:
        """Read every fold's files, and return the error message of each fold that has a damaged one."""
        messages = {}
        for fold in self.finished_folds:
            try:
                self._read_verified_weights(fold)
                self.read_fold_predictions(fold)
            except DamagedRunError as error:
                messages[fold] = str(error)
        return messages

    def describe_final_model_damage(self) -> str | None:
        """Return the error message if the final model exists and has a damaged file."""
        try:
            if self.has_final_model:
                self._read_verified_weights(FINAL_FOLD)
        except DamagedRunError as error:
            return str(error)
        return None

    @property
    def has_intact_final_model(self) -> bool:
        return self.has_final_model and not self.describe_final_model_damage()

    def list_intact_folds(self) -> list[int]:
        finished_folds = self.finished_folds
        damaged_folds = self.find_damaged_folds()
        return [fold for fold in finished_folds if fold not in damaged_folds]

    def read_fold_result(self, fold: FoldId) -> FoldResult:
        path = self.get_fold_directory(fold) / "result.json"
        return _parse_record(FoldResult, _read_json_object(path), path)

    def read_fold_predictions(self, fold: FoldId) -> FoldPredictions:
        path = self.get_fold_directory(fold) / "predictions.npz"
        try:
            with path.open("rb") as file, np.load(file, allow_pickle=False) as arrays:
                return FoldPredictions.from_arrays(migrate_predictions(arrays, self.metadata))
        except _NPZ_ERRORS as error:
            raise DamagedRunError.from_path(path) from error

    def read_weights(self, fold: FoldId) -> bytes:
        """Return the fold's weights, after verifying them and, for a plug-in model, its code."""
        if self.metadata.model_code:
            check_model_code(self.metadata.model_name, self.metadata.model_code, self.directory)
        return self._read_verified_weights(fold)

    def _read_verified_weights(self, fold: FoldId) -> bytes:
        path = self.get_fold_directory(fold) / "weights.safetensors"
        weights = path.read_bytes() if path.is_file() else b""
        if hash_weights(weights) != self.read_fold_result(fold).weights_hash:
            raise DamagedRunError.from_path(path)
        return weights

    def write_fold(self, fold: FoldId, result: FoldResult, weights: bytes, predictions: FoldPredictions | None) -> None:
        """Create the fold's directory atomically, and remove its checkpoint."""
        # Another job may have replaced the run with --overwrite.
        Run.open(self.directory).check_identity(self.metadata)
        with create_directory_atomically(self.get_fold_directory(fold)) as temporary_directory:
            write_atomically(temporary_directory / "weights.safetensors", weights, durable=True)
            if predictions:
                predictions_buffer = io.BytesIO()
                np.savez_compressed(predictions_buffer, **predictions.to_arrays())
                write_atomically(temporary_directory / "predictions.npz", predictions_buffer.getvalue())
            write_json(temporary_directory / "result.json", result.to_json())
        self.remove_temporary_files()

    def remove_temporary_files(self) -> None:
        """Remove the checkpoints of finished folds, and the temporary files of killed jobs whose output now exists."""
        for fold in self.finished_folds:
            self.get_checkpoint_path(fold).unlink(missing_ok=True)
        if self.has_final_model:
            self.get_checkpoint_path(FINAL_FOLD).unlink(missing_ok=True)
        for directory in (self.directory.parent, self.directory):
            for path, target_name in list_temporary_files(directory):
                if not (directory / target_name.removesuffix(".checkpoint")).is_dir():
                    continue
                if path.is_dir():
                    shutil.rmtree(path, ignore_errors=True)
                else:
                    path.unlink(missing_ok=True)


def describe_default_fold(fold: FoldId) -> str:
    """Return the log message for the result of `Run.select_fold` without a `fold` argument."""
    if fold == FINAL_FOLD:
        return "Using the final model, trained on every labelled clip (--fold selects a fold instead)."
    return f"Using fold {fold}, the first finished fold (--fold). `train --final` trains on every labelled clip."


def hash_weights(weights: bytes) -> str:
    return xxhash.xxh3_64_hexdigest(weights)


def list_run_directories(directory: Path) -> list[Path]:
    """Return the subdirectories of `directory` that hold a run, intact or not, sorted by name."""
    paths = sorted(Path(entry.path) for entry in list_visible_entries(directory))
    return [path for path in paths if _is_run_directory(path)]


def list_runs(directory: Path) -> list[Run]:
    """Return the runs in `directory`, sorted by name, without those that have an unreadable or damaged file."""
    runs = []
    for path in list_run_directories(directory):
        with contextlib.suppress(InputError, OSError):
            run = Run.open(path)
            if not run.find_damaged_folds():
                runs.append(run)
    return runs


def replace_run(replacement_directory: Path, directory: Path) -> None:
    """Move the run in `replacement_directory` to `directory`, and delete the run that was there."""
    staging_directory = make_temporary_path(replacement_directory)
    try:
        os.rename(replacement_directory, staging_directory)
    except FileNotFoundError:
        return  # A concurrent shard does the replacement.
    # The previous run is deleted last, so that a job killed during the deletion leaves the new run in place.
    previous_directory = make_temporary_path(directory)
    with contextlib.suppress(FileNotFoundError):
        os.rename(directory, previous_directory)
    os.rename(staging_directory, directory)
    shutil.rmtree(previous_directory, ignore_errors=True)


def _is_run_directory(directory: Path) -> bool:
    return (directory / "run.json").is_file() or any(directory.glob("fold-*"))


def _flatten_identity(metadata: RunMetadata) -> JsonObject:
    identity = {
        "task": metadata.task,
        "protocol": metadata.protocol,
        "seed": metadata.seed,
    }
    return identity | add_omitted_settings(metadata.settings)


def _read_json_object(path: Path) -> JsonObject:
    try:
        stored = read_json(path)
    except (InputError, FileNotFoundError) as error:
        raise DamagedRunError.from_path(path) from error
    if not isinstance(stored, dict):
        raise DamagedRunError.from_path(path)
    return stored


def _parse_record[RecordT: BaseModel](record_type: type[RecordT], stored: JsonObject, path: Path) -> RecordT:
    try:
        return record_type.model_validate(stored, by_name=False)
    except ValidationError as error:
        raise DamagedRunError.from_path(path) from error
