"""Handles stop signals, either immediately or at the next point where a loop can save a checkpoint."""

import contextlib
import signal
import threading
from collections.abc import Iterator
from typing import Any

_STOP_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGUSR1") if hasattr(signal, name)]
_pending_signals: list[int] = []
_deferral_stack: list[None] = []


class StopRequested(BaseException):
    """The signal `args[0]` interrupted the work. Rerunning the command resumes it."""


def _handle_signal(signal_number: int, frame: Any) -> None:
    if not _deferral_stack or (signal_number == signal.SIGINT and _pending_signals):
        raise StopRequested(signal_number)
    _pending_signals.append(signal_number)


@contextlib.contextmanager
def handle_stop_signals() -> Iterator[None]:
    """Install the signal handlers. Only the CLI calls this: the API must not replace a program's handlers."""
    signals = _STOP_SIGNALS if threading.current_thread() is threading.main_thread() else []
    previous_handlers = {signal_number: signal.signal(signal_number, _handle_signal) for signal_number in signals}
    try:
        yield
    finally:
        for signal_number, handler in previous_handlers.items():
            signal.signal(signal_number, handler)


@contextlib.contextmanager
def defer_stop() -> Iterator[None]:
    """Record signals instead of raising. The block polls `is_stop_requested`, and StopRequested is raised on exit."""
    _deferral_stack.append(None)
    try:
        yield
    finally:
        _deferral_stack.pop()
    raise_if_stop_requested()


def is_stop_requested() -> bool:
    return bool(_pending_signals)


def raise_if_stop_requested() -> None:
    if _pending_signals:
        signal_number = _pending_signals[0]
        _pending_signals.clear()
        raise StopRequested(signal_number)
