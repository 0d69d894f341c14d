"""Helpers for the tests of the built-in dataset readers."""

from pathlib import Path

from hoi_pipeline.data.datasets import find_dataset_class
from hoi_pipeline.features.storage import read_clip


def scan_built_in_dataset(name, root):
    return find_dataset_class(name)(name, Path(root)).scan()


def get_fold_sizes(catalog):
    return {
        name: sorted({(len(fold.train), len(fold.test)) for fold in folds}) for name, folds in catalog.protocols.items()
    }


def read_cached_clip(name, clip):
    return read_clip(Path("hoi-work", name, "cache", f"{clip.replace('/', '%2F')}.h5"))
