import gc
import subprocess
import sys

import pytest

import hoi_pipeline as hoi
from hoi_pipeline.pipeline.cli import main


def test_version_option_prints_the_package_version(cli):
    assert cli("--version") == f"hoi-pipeline {hoi.__version__}\n"


def test_help_lists_training_settings_without_importing_torch():
    program = (
        "import sys\n"
        "from hoi_pipeline.pipeline.cli import app\n"
        "app(['train', '--help'], standalone_mode=False)\n"
        "assert 'torch' not in sys.modules"
    )
    process = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    assert "learning_rate" in process.stdout


@pytest.mark.parametrize("exception_type", [RuntimeError, ImportError, EOFError])
def test_uncaught_exception_exits_with_status_3(exception_type, monkeypatch, capsys):
    def raise_exception(**options):
        raise exception_type("injected")

    monkeypatch.setattr(hoi, "detect", raise_exception)
    monkeypatch.setattr(gc, "set_threshold", lambda threshold: None)
    monkeypatch.setattr(sys, "argv", ["hoi-pipeline", "detect"])
    with pytest.raises(SystemExit) as exit_info:
        main()
    assert exit_info.value.code == 3
    assert f"{exception_type.__name__}: injected" in capsys.readouterr().err
