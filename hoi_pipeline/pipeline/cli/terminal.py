"""How every command reports: logs on standard error, results on standard output, and an exit status."""

import contextlib
import dataclasses
import json
import logging
import os
import sys
from collections.abc import Callable, Iterator
from typing import Any

import typer

from hoi_pipeline import signals
from hoi_pipeline.errors import InputError


class _StderrHandler(logging.Handler):
    """Looks up `sys.stderr` for each record, since a progress bar replaces it."""

    def emit(self, record: logging.LogRecord) -> None:
        print(self.format(record), file=sys.stderr, flush=True)


@contextlib.contextmanager
def handle_cli_errors() -> Iterator[None]:
    """Convert input errors and stop signals to a message and an exit status, and redirect stdout to stderr."""
    log = logging.getLogger("hoi_pipeline")
    handler = _StderrHandler()
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    log.propagate = False
    try:
        with contextlib.redirect_stdout(sys.stderr), signals.handle_stop_signals():
            yield
    except (InputError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        raise typer.Exit(2) from None
    except EOFError as error:  # Typer would report it as "Aborted", with exit status 1 and no traceback.
        raise RuntimeError(f"Unexpected end of input: {error}") from error
    except signals.StopRequested as stop:
        print("Stopped. Finished work is saved, and the same command resumes.", file=sys.stderr)
        raise typer.Exit(128 + stop.args[0]) from None
    finally:
        log.removeHandler(handler)
        log.propagate = True


def _convert_to_json(value: Any) -> Any:
    """Convert a dataclass instance or a path, which `json` cannot serialise."""
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return dataclasses.asdict(value)
    return os.fspath(value)


def print_result[T](result: T, format_text: Callable[[T], str], as_json: bool, *, has_failures: bool = False) -> None:
    """Print `result`. If `has_failures`, exit with status 1, unless `$HOI_ALLOW_FAILED_CLIPS` is 1."""
    print(json.dumps(result, default=_convert_to_json) if as_json else format_text(result))
    if has_failures and os.environ.get("HOI_ALLOW_FAILED_CLIPS") != "1":
        raise typer.Exit(1)
