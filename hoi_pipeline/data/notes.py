"""Lets readers report which files they use, and which files and parts of files they do not, for `check` to list."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path


@dataclass(slots=True)
class UsageReport:
    """The reports of one `collect_usage` block.

    Attributes:
        unused_content: the source files of each `report_unused` message, as an ordered set.
        unused_files: the reason for each file or directory passed to `report_unused_file`.
        used_paths: the files and directories passed to `report_used`.
    """

    unused_content: dict[str, dict[Path, None]] = field(default_factory=dict)
    unused_files: dict[Path, str] = field(default_factory=dict)
    used_paths: set[Path] = field(default_factory=set)

    def merge(self, other: "UsageReport") -> None:
        for message, sources in other.unused_content.items():
            self.unused_content.setdefault(message, {}).update(sources)
        self.unused_files.update(other.unused_files)
        self.used_paths.update(other.used_paths)


_active_report: ContextVar[UsageReport | None] = ContextVar("active_report", default=None)


@contextmanager
def collect_usage() -> Iterator[UsageReport]:
    """Collect this thread's reports. Only the innermost block receives them, and without a block they are discarded."""
    report = UsageReport()
    token = _active_report.set(report)
    try:
        yield report
    finally:
        _active_report.reset(token)


def report_unused(source: Path, message: str) -> None:
    """Report a tier, column, shape or point of the file `source` that is not used.

    `message` is a sentence that names the part and the reason, but not `source`: equal messages are listed once.
    """
    if (report := _active_report.get()) is not None:
        report.unused_content.setdefault(message, {})[source] = None


def report_unused_file(path: Path, reason: str) -> None:
    """Report that the file or directory `path` is not used. `reason` is a lowercase clause that follows "because"."""
    if (report := _active_report.get()) is not None:
        report.unused_files[path] = reason


def report_used(*paths: Path) -> None:
    """Report files or directories that are read, but are not a clip's `video`, `poses` or `objects`."""
    if (report := _active_report.get()) is not None:
        report.used_paths.update(paths)
