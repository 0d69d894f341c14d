"""Open a workspace: a dataset and its output directory."""

import copy
import functools
import os
import urllib.parse
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from hoi_pipeline.data.dataset import Catalog, Dataset
from hoi_pipeline.data.datasets import BUILT_IN_DATASETS, find_dataset_class
from hoi_pipeline.data.datasets.directory import DirectoryDataset
from hoi_pipeline.data.io.files import escape_file_name, list_visible_entries
from hoi_pipeline.errors import InputError, build_unknown_name_error
from hoi_pipeline.pipeline.workspace.names import format_stage_name, list_output_names, parse_output_name
from hoi_pipeline.pipeline.workspace.overlap import check_overlap
from hoi_pipeline.pipeline.workspace.splits import scan_with_stored_split
from hoi_pipeline.pipeline.workspace.state import DamagedSettingsError, DatasetLocation, load_state, save_state

type PathLike = str | os.PathLike[str]


@dataclass(frozen=True)
class Workspace:
    """One dataset and its output directory, `<work>/<name>/`. `detections_name` is None for the default detections."""

    directory: Path
    dataset: Dataset
    detections_name: str | None = None

    def select_detections(self, name: str | None) -> Self:
        """Return the workspace that uses the detections `name`. A copy keeps a catalog that is already scanned."""
        detections_name = parse_output_name("--detections", name)
        if detections_name == self.detections_name:  # A copy would scan the dataset again.
            return self
        workspace = copy.copy(self)
        object.__setattr__(workspace, "detections_name", detections_name)
        return workspace

    @property
    def detections_stage_name(self) -> str:
        return format_stage_name("detections", self.detections_name)

    def check_detections_exist(self) -> None:
        """Raise `InputError` if `detect` has not run with `detections_name`. The default detections are optional."""
        if self.detections_name and not self.load_state(self.detections_stage_name):
            known_names = ["default", *list_output_names(self.directory, "detections")]
            raise InputError(
                f"{self.directory} has no detections named {self.detections_name!r}, only {', '.join(known_names)}. "
                f"Run `hoi-pipeline detect --detections {self.detections_name}` first."
            )

    @functools.cached_property
    def catalog(self) -> Catalog:
        """The dataset's clips and protocols, scanned on first access."""
        catalog = scan_with_stored_split(self.dataset, self.directory)
        if catalog.problems:
            remaining_count = len(catalog.problems) - 1
            hint = f" `check` lists {remaining_count} more." if remaining_count else ""
            raise InputError(catalog.problems[0] + hint)
        return catalog

    @property
    def runs_directory(self) -> Path:
        return self.directory / "runs"

    def load_state(self, name: str) -> dict[str, Any]:
        """Return the JSON object stored as `name`, or an empty one if there is none."""
        return load_state(self.directory, name)

    def save_state(self, name: str, values: dict[str, Any], indent: int | None = 1) -> None:
        """Store `values` as `name`, and the location of the dataset."""
        DatasetLocation.from_dataset(self.dataset, self.directory).save(self.directory, indent)
        save_state(self.directory, name, values, indent)


def get_work_directory(work: PathLike | None) -> Path:
    return Path(work or os.environ.get("HOI_WORK") or "hoi-work").absolute()


def list_dataset_names(work: PathLike | None) -> list[str]:
    """Return the names of the datasets that have output in `work`."""
    names = []
    for entry in list_visible_entries(get_work_directory(work)):
        try:
            if location := DatasetLocation.load(Path(entry.path)):
                names.append(location.name)
        except DamagedSettingsError:
            names.append(urllib.parse.unquote(entry.name))
    return sorted(names)


def open_workspace(
    dataset: PathLike | None = None, *, root: PathLike | None = None, work: PathLike | None = None
) -> Workspace:
    """Open `dataset`: a built-in name, a directory, or a name stored in `work`. None selects the only stored one."""
    if dataset is None:
        names = list_dataset_names(work)
        if len(names) != 1:
            contents = f"several datasets ({', '.join(names)})" if names else "no dataset yet"
            raise InputError(f"The workspace {get_work_directory(work)} has {contents}. Pass --dataset.")
        return open_stored_workspace(names[0], root=root, work=work)
    workspace = _resolve_workspace(os.fspath(dataset), root, work, prefer_stored=False)
    check_overlap(workspace.directory, workspace.dataset)
    return workspace


def open_stored_workspace(name: str, *, root: PathLike | None = None, work: PathLike | None = None) -> Workspace:
    """Open the dataset stored as `name`, even if the current directory has another directory of that name."""
    workspace = _resolve_workspace(name, root, work, prefer_stored=True)
    check_overlap(workspace.directory, workspace.dataset)
    return workspace


def _resolve_workspace(name: str, root: PathLike | None, work: PathLike | None, *, prefer_stored: bool) -> Workspace:
    work_directory = get_work_directory(work)
    directory = work_directory / escape_file_name(name)
    location = DatasetLocation.load(directory)
    stored_root = location.resolve_root(directory) if location else None
    is_user_dataset = location is not None and not location.built_in

    if not is_user_dataset and (dataset_class := find_dataset_class(name)):
        fallback_root = Path(os.environ.get("HOI_DATA") or "datasets", name)
        if stored_root and (stored_root.is_dir() or not fallback_root.is_dir()):
            fallback_root = stored_root
        return Workspace(directory, dataset_class(name, Path(root or fallback_root).absolute()))
    if stored_root and is_user_dataset and (prefer_stored or not Path(name).is_dir()):
        return Workspace(directory, DirectoryDataset(name, Path(root or stored_root).absolute()))
    if not Path(name).is_dir():
        if location:
            raise InputError(
                f"{directory} was made with the plug-in dataset {name!r}, which is not registered. "
                "Install its package, or call `hoi.register` for it first."
            )
        known_names = sorted({*BUILT_IN_DATASETS, *list_dataset_names(work)})
        raise build_unknown_name_error("dataset or directory", name, known_names)
    return _resolve_directory_workspace(Path(os.path.abspath(name)), work_directory)


def _resolve_directory_workspace(root: Path, work_directory: Path) -> Workspace:
    directory = work_directory / escape_file_name(root.name)
    if location := DatasetLocation.load(directory):
        stored_root = location.resolve_root(directory)
        if location.built_in or (stored_root.is_dir() and not stored_root.samefile(root)):
            raise InputError(
                f"{work_directory} already has a dataset named {root.name!r}, from {stored_root}. "
                f"Rename {root}, or pass another --work."
            )
    return Workspace(directory, DirectoryDataset(root.name, root))
