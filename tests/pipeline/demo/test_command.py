from pathlib import Path

import pytest

import hoi_pipeline as hoi
from tests.factories import write_file


@pytest.mark.parametrize("name", ["data/demo/videos/0001.mp4", "demo/cache/0001.h5"])
def test_demo_rejects_a_directory_with_user_files(name):
    path = write_file(Path("mine", name), "content")
    with pytest.raises(hoi.InputError, match="another --work"):
        hoi.demo("mine")
    assert path.read_text() == "content"
