"""Ends the process without finalizing the interpreter, which takes seconds once torch and transformers are imported."""

import atexit
import os
import sys
import threading
from pathlib import Path

from hoi_pipeline import plugins


def _is_main_program() -> bool:
    """Return False under a profiler, a test runner or any other program that continues after the command."""
    path = Path(getattr(sys.modules["__main__"], "__file__", ""))
    return path.name == "hoi-pipeline" or path.parts[-2:] == ("hoi_pipeline", "__main__.py")


def exit_without_finalization() -> None:
    """Run the `atexit` handlers and exit with status 0. Return if a thread, plug-in or caller needs a normal exit."""
    has_running_thread = sum(not thread.daemon for thread in threading.enumerate()) > 1
    # A plug-in may rely on finalization to close its files.
    if has_running_thread or plugins.is_any_plugin_loaded() or not _is_main_program():
        return
    try:
        atexit._run_exitfuncs()
        sys.stdout.flush()
        sys.stderr.flush()
    except OSError:
        return  # A normal exit reports the failed write.
    os._exit(0)
