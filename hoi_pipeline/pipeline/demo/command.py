"""`demo`: run every stage on a synthetic dataset."""

import tempfile
from pathlib import Path
from typing import TypedDict

from hoi_pipeline.data.io.files import list_visible_entries
from hoi_pipeline.data.io.tables import read_table
from hoi_pipeline.errors import InputError
from hoi_pipeline.pipeline.commands.run import run
from hoi_pipeline.pipeline.demo.generator import ACTIONS, generate_dataset
from hoi_pipeline.pipeline.execution.progress import log
from hoi_pipeline.pipeline.stages.train import train
from hoi_pipeline.pipeline.workspace.workspace import PathLike

_SETTINGS = {"epochs": 40, "appearance": False}
_DISCLAIMER = (
    "The demo's data is generated: drawn figures, whose actions come in pairs that differ only by the object. "
    "Its objects were detected by `demo-colours`, which thresholds the demo's colours and is no real detector. "
    "These numbers show that the pipeline works, and say nothing of accuracy on real video."
)


class DemoResult(TypedDict):
    about: str
    dataset: Path
    run: Path | None
    metrics: dict[str, float]
    without_objects: dict[str, float]


def _is_demo_dataset(directory: Path) -> bool:
    table_path = directory / "clips.csv"
    return table_path.is_file() and set(read_table(table_path, ("clip",), {}).get_text_column("label")) == set(ACTIONS)


def _prepare_dataset(work_directory: Path) -> Path:
    """Return the demo's dataset directory, generating it if absent. Reject directories with other content."""
    directory = work_directory / "data" / "demo"
    if _is_demo_dataset(directory):
        return directory
    for path in (directory, work_directory / "demo"):
        is_workspace = path != directory and (path / "settings" / "dataset.json").is_file()
        if path.is_file() or (list_visible_entries(path) and not is_workspace):
            raise InputError(f"{path} has files that the demo would overwrite. Move them, or pass another --work.")
    log.info("Rendering videos and skeletons into %s.", directory)
    directory.parent.mkdir(parents=True, exist_ok=True)
    # An interrupted run must not leave a partial dataset, which the next one would reject.
    with tempfile.TemporaryDirectory(prefix=".demo-", dir=directory.parent) as temporary_directory:
        staging_directory = Path(temporary_directory) / "demo"
        generate_dataset(staging_directory)
        staging_directory.rename(directory)
    return directory


def demo(work: PathLike = "hoi-demo", *, device: str = "auto") -> DemoResult:
    """Generate a small dataset in `work`, and train on it with and without objects."""
    directory = _prepare_dataset(Path(work))
    result = run(directory, detector="demo-colours", settings=_SETTINGS, work=work, device=device)
    skeleton_result = train(directory, settings=_SETTINGS | {"objects": False}, work=work, device=device)
    return DemoResult(
        about=_DISCLAIMER,
        dataset=directory,
        run=result.run,
        metrics=result.metrics,
        without_objects=skeleton_result.metrics,
    )
