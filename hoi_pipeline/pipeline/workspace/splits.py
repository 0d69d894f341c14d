"""Keep the `random` split of a dataset fixed across changes to the dataset."""

from pathlib import Path

from hoi_pipeline.data.dataset import Catalog, Dataset, Fold
from hoi_pipeline.data.datasets.directory.random_split import build_random_fold
from hoi_pipeline.data.io.files import read_json
from hoi_pipeline.pipeline.workspace.manifest import Manifest


def scan_with_stored_split(dataset: Dataset, workspace_directory: Path) -> Catalog:
    """Scan `dataset`. Each clip stays in the `random` train or test split that a stored cache recorded."""
    catalog = dataset.scan()
    if catalog.random_groups:
        catalog.protocols["random"] = [build_random_fold(catalog.random_groups, _load_stored_fold(workspace_directory))]
    return catalog


def _load_stored_fold(workspace_directory: Path) -> Fold:
    """Merge the `random` folds of all caches. A clip that any of them trained on is a training clip."""
    train_ids: set[str] = set()
    test_ids: set[str] = set()
    for path in (workspace_directory / "settings").glob("*.listing.json"):
        for fold in Manifest.from_json(read_json(path)).protocols.get("random", []):
            train_ids.update(fold.train)
            test_ids.update(fold.test)
    return Fold(sorted(train_ids), sorted(test_ids - train_ids))
