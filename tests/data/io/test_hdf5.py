import h5py
import numpy as np
import pytest

from hoi_pipeline.data.io import hdf5
from hoi_pipeline.data.io.user_block import read_indexed_file

FIELDS = {"skeleton/joints": np.arange(6, dtype=np.float32).reshape(2, 3), "names": ("cup", "café")}


@pytest.fixture
def path(tmp_path):
    hdf5.write_file(tmp_path / "clip.h5", FIELDS, {"fps": 30.0})
    return tmp_path / "clip.h5"


def test_index_is_ignored_after_external_modification(path):
    assert read_indexed_file(path) is not None
    np.testing.assert_equal(hdf5.read_file(path, list(FIELDS), ["fps"]), FIELDS | {"fps": 30})
    with h5py.File(path, "r+") as file:
        file.attrs["fps"] = 25.0
    assert read_indexed_file(path) is None
    np.testing.assert_equal(hdf5.read_file(path, list(FIELDS), ["fps"]), FIELDS | {"fps": 25})


def test_modified_array_fails_checksum(path):
    with h5py.File(path, "r+") as file:
        file["skeleton/joints"][0, 0] = 9
    with pytest.raises(hdf5.CorruptFileError, match="checksum"):
        hdf5.read_file(path, list(FIELDS), [])
