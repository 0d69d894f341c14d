"""Joint arrays in MATLAB files."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hoi_pipeline.configs.resources import check_file_size
from hoi_pipeline.errors import InputError


def read_matrix(path: Path, variable_name: str) -> NDArray[Any]:
    """Read a variable whose last axis is time. Restore that axis where MATLAB dropped it for a single frame."""
    from scipy.io import loadmat  # slow to import, and few datasets need it

    check_file_size(path)
    try:
        return np.atleast_3d(np.asarray(loadmat(path, variable_names=[variable_name])[variable_name], np.float64))
    except Exception as error:  # scipy raises many exception types on corrupt files
        raise InputError(f"{path} is truncated or has no `{variable_name}` ({error!r}). Extract it again.") from error
