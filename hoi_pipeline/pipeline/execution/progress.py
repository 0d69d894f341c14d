"""Progress on standard error: a bar in a terminal, and log lines otherwise."""

import contextlib
import datetime
import logging
import sys
import time
from collections.abc import Callable, Iterator

log = logging.getLogger("hoi_pipeline")
_LOG_INTERVAL_SECONDS = 15


def format_duration(seconds: float) -> str:
    return str(datetime.timedelta(seconds=round(seconds)))


@contextlib.contextmanager
def track_progress(title: str, total: int, done: int = 0) -> Iterator[Callable[..., None]]:
    """Yield a function `(steps=1, note="")` that advances the progress from `done` towards `total`."""
    if sys.stderr.isatty() and log.isEnabledFor(logging.INFO):
        from rich import progress as rich_progress
        from rich.console import Console

        columns = (
            rich_progress.TextColumn("{task.description}", markup=False),
            rich_progress.BarColumn(),
            rich_progress.MofNCompleteColumn(),
            rich_progress.TimeRemainingColumn(elapsed_when_finished=True),
            rich_progress.TextColumn("{task.fields[note]}", markup=False),
        )
        with rich_progress.Progress(*columns, console=Console(stderr=True), redirect_stdout=False) as progress_bar:
            task_id = progress_bar.add_task(title, total=total, completed=done, note="")
            yield lambda steps=1, note="": progress_bar.update(task_id, advance=steps, note=note)
        return

    start_time = time.monotonic()
    last_log_time = start_time
    step_count = 0

    def advance_progress(steps: int = 1, note: str = "") -> None:
        nonlocal step_count, last_log_time
        step_count += steps
        completed_count = done + step_count
        current_time = time.monotonic()
        is_last_step = steps > 0 and completed_count == total
        if is_last_step or current_time - last_log_time > _LOG_INTERVAL_SECONDS:
            last_log_time = current_time
            parts = [f"{completed_count}/{total}"]
            if step_count:
                seconds_per_step = (current_time - start_time) / step_count
                parts.append(f"{format_duration(seconds_per_step * (total - completed_count))} left")
            log.info("%s: %s", title, ", ".join([*parts, note] if note else parts))

    yield advance_progress
