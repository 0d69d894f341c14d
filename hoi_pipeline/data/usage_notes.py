"""Summarizes unused files and unused file content as notes."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from pathlib import Path

from hoi_pipeline.errors import format_truncated_list

_MAX_LISTED_PATHS = 20
_MAX_LISTED_SOURCES = 5
_MAX_CONTENT_NOTES = 100


def summarize_paths(paths: Collection[Path], root: Path, max_count: int = _MAX_LISTED_PATHS) -> str:
    """List `paths` relative to `root`. Above `max_count`, group them by suffix and directory."""
    relative_paths = [path.relative_to(root) if path.is_relative_to(root) else path for path in paths]
    if len(relative_paths) <= max_count:
        return ", ".join(map(str, relative_paths))
    for depth in range(max(len(path.parts) for path in relative_paths), 0, -1):
        keys = [(path.parts[:-1][:depth], path.suffix) for path in relative_paths]
        counts = Counter(keys)
        if len(counts) <= max_count:
            break
    examples = dict(zip(reversed(keys), reversed(relative_paths), strict=True))
    descriptions = []
    for key, count in counts.items():
        directories, suffix = key
        remainder = f" and {count - 1:,} more {Path(*directories, f'*{suffix}')}" if count > 1 else ""
        descriptions.append(f"{examples[key]}{remainder}")
    return format_truncated_list(descriptions, max_count)


def describe_unused_files(reasons: Mapping[Path, str], root: Path) -> list[str]:
    """Return one note per distinct reason."""
    paths_by_reason: dict[str, list[Path]] = defaultdict(list)
    for path, reason in reasons.items():
        paths_by_reason[reason].append(path)
    notes = []
    for reason, paths in paths_by_reason.items():
        subject = "1 file is" if len(paths) == 1 else f"{len(paths):,} files are"
        notes.append(f"{subject} not used, because {reason}: {summarize_paths(paths, root)}.")
    return notes


def describe_unused_content(sources_by_message: Mapping[str, Collection[Path]], root: Path) -> list[str]:
    """Return one note per message, those with the most source files first."""
    messages = sorted(sources_by_message, key=lambda message: -len(sources_by_message[message]))
    notes = [
        f"{summarize_paths(sources_by_message[message], root, _MAX_LISTED_SOURCES)}: {message}"
        for message in messages[:_MAX_CONTENT_NOTES]
    ]
    if omitted_messages := messages[_MAX_CONTENT_NOTES:]:
        sources = sorted({source for message in omitted_messages for source in sources_by_message[message]})
        notes.append(
            f"{len(omitted_messages):,} more notes on unused content concern {summarize_paths(sources, root)}."
        )
    return notes
