"""Recognizes SLEAP's HDF5 files in order to reject them. `wide_table` reads its CSV export."""

from typing import NoReturn

import h5py

from hoi_pipeline.data.formats.base import FileSource
from hoi_pipeline.errors import InputError

PROJECT_SUFFIX = ".slp"
EXPORT_INSTRUCTION = "In SLEAP, choose File > Export Analysis CSV, and use that file"


def is_sleap_hdf5(source: FileSource) -> bool:
    """Whether `source` is an analysis file or a project."""
    if source.path.suffix.lower() == PROJECT_SUFFIX:
        return True
    try:
        with h5py.File(source.path, "r", locking=False) as file:
            return any(name in file for name in ("node_names", "track_occupancy", "tracks", "videos_json"))
    except (OSError, RuntimeError):
        return False


def reject_hdf5(source: FileSource) -> NoReturn:
    raise InputError(f"{source.path} is in SLEAP's HDF5 format, which is not supported. {EXPORT_INSTRUCTION}.")
