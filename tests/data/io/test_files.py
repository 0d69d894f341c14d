import shutil

import pytest

from hoi_pipeline.data.io.files import (
    WriteError,
    create_directory_atomically,
    read_json,
    remove_directory_atomically,
    write_json,
    write_json_once,
)


@pytest.fixture
def output_directory(tmp_path):
    return tmp_path / "parent" / "output"


def test_directory_appears_only_after_block_succeeds(output_directory):
    with create_directory_atomically(output_directory) as temporary_directory:
        write_json(temporary_directory / "value.json", 1)
        assert not output_directory.exists()
    assert read_json(output_directory / "value.json") == 1
    remove_directory_atomically(output_directory)
    assert list(output_directory.parent.iterdir()) == []


@pytest.mark.parametrize(("error_class", "expected"), [(OSError, WriteError), (KeyError, KeyError)])
def test_failed_block_leaves_no_directory(output_directory, error_class, expected):
    with pytest.raises(expected), create_directory_atomically(output_directory):
        raise error_class
    assert list(output_directory.parent.iterdir()) == []


@pytest.mark.parametrize("is_temporary_deleted", [False, True])
def test_first_concurrent_directory_is_kept(output_directory, is_temporary_deleted):
    with create_directory_atomically(output_directory) as slower_directory:
        write_json(slower_directory / "value.json", "second")
        with create_directory_atomically(output_directory) as faster_directory:
            write_json(faster_directory / "value.json", "first")
        if is_temporary_deleted:
            shutil.rmtree(slower_directory)
    assert read_json(output_directory / "value.json") == "first"
    assert list(output_directory.parent.iterdir()) == [output_directory]


def test_write_json_once_keeps_first_value(output_directory):
    path = output_directory / "value.json"
    write_json_once(path, "first")
    write_json_once(path, "second")
    assert read_json(path) == "first"
    assert list(output_directory.iterdir()) == [path]
