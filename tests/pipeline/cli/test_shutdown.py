import subprocess
import sys
from pathlib import Path

import pytest

from tests.factories import write_file

PROGRAM = """
import atexit, os, threading
import hoi_pipeline as hoi
from hoi_pipeline.pipeline.cli import main

class Finalized:
    def __del__(self, write=os.write):
        write(2, b"finalized")

finalized = Finalized()
atexit.register(print, "atexit handler", end="")
{setup}
main()
"""


@pytest.mark.parametrize(
    ("program_name", "setup", "is_finalized"),
    [
        ("hoi-pipeline", "", False),
        ("wrapper.py", "", True),
        ("hoi-pipeline", "hoi.register('detector', 'mine', dict)", True),
        ("hoi-pipeline", "threading.Thread(target=threading.main_thread().join).start()", True),
    ],
)
def test_output_is_complete_and_finalization_is_skipped_only_if_safe(program_name, setup, is_finalized, monkeypatch):
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    path = write_file(Path(program_name), PROGRAM.format(setup=setup))
    process = subprocess.run([sys.executable, path, "--version"], capture_output=True, text=True, check=True)
    assert process.stdout.startswith("hoi-pipeline ")
    assert process.stdout.endswith("atexit handler")
    assert ("finalized" in process.stderr) == is_finalized
