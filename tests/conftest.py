import json
import os
import shutil
import tarfile
from pathlib import Path

import pytest
from hypothesis import settings
from typer.testing import CliRunner

from tests import factories

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")
SHARED = Path(os.environ.get("HOI_SHARED") or Path(__file__).parents[2] / "shared") / "data"


@pytest.fixture(autouse=True)
def isolate_environment(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("HOI_WORK", "HOI_DATA", "HOI_SITE", "HOI_SKIP_DETECTOR_CHECK"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOI_CACHE", str(tmp_path / "downloads"))


@pytest.fixture(scope="session")
def shared():
    if not SHARED.is_dir():
        pytest.skip("the real data is not in ../shared or $HOI_SHARED")
    return SHARED


@pytest.fixture(scope="session")
def unpacked(shared, tmp_path_factory):
    def unpack_archive(archive):
        directory = tmp_path_factory.mktemp("unpacked")
        with tarfile.open(shared / archive) as file:
            file.extractall(directory, filter="data")
        return directory

    return unpack_archive


@pytest.fixture(scope="session")
def oracle_weights(shared, tmp_path_factory):
    """The path of a UniDet checkpoint with the oracle's pseudo-random weights."""
    from tests.oracle import write_weights

    return write_weights(shared / "unidet", tmp_path_factory.mktemp("downloads"))


@pytest.fixture(scope="session")
def blazepose_path():
    path = Path(os.environ.get("HOI_BLAZEPOSE", ""))
    if not path.is_file():
        report_outcome = pytest.fail if os.environ.get("CI") else pytest.skip
        report_outcome("$HOI_BLAZEPOSE does not name pose_landmark_full.tflite. Run `make fetch-blazepose test`.")
    return path


@pytest.fixture
def cli():
    """Return a function that runs a command, asserts its exit status, and returns its JSON or its output."""
    from hoi_pipeline.pipeline.cli import app

    def run_command(*arguments, status=0):
        result = CliRunner().invoke(app, [str(argument) for argument in arguments], catch_exceptions=False)
        assert result.exit_code == status, result.output
        return json.loads(result.stdout) if "--json" in arguments else result.output

    return run_command


@pytest.fixture(scope="session")
def session_video_dataset(tmp_path_factory):
    from hoi_pipeline.pipeline.demo.generator import generate_dataset

    generate_dataset(directory := tmp_path_factory.mktemp("filmed") / "filmed", subjects=4, takes=1)
    return directory


@pytest.fixture
def video_dataset(session_video_dataset, tmp_path):
    """24 clips of the demo's videos and poses."""
    return Path(shutil.copytree(session_video_dataset, tmp_path / "filmed"))


@pytest.fixture
def table_dataset(tmp_path):
    """12 clips of poses, boxes and segments, with no videos."""
    return factories.write_table_dataset(tmp_path / "tabled")
