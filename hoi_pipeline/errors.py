"""The exception for errors that a user can correct, and message formatting."""

import difflib
from collections import defaultdict
from collections.abc import Iterable


class InputError(Exception):
    """Bad usage or input. The message names the file, the cause and the remedy."""


def build_unknown_name_error(noun: str, value: str, choices: Iterable[str]) -> InputError:
    """Build the error for a `value` that is not in `choices`, suggesting the closest match."""
    choices = list(choices)
    close_matches = difflib.get_close_matches(value, choices, n=1)
    hint = f" Did you mean {close_matches[0]!r}?" if close_matches else ""
    return InputError(f"Unknown {noun} {value!r}.{hint} Choose from: {', '.join(choices) or '(none)'}.")


def format_truncated_list(items: Iterable[object], max_count: int = 5) -> str:
    """Join the first `max_count` of `items`, and append the number of omitted items."""
    names = [str(item) for item in items]
    suffix = f" and {len(names) - max_count} more" if len(names) > max_count else ""
    return ", ".join(names[:max_count]) + suffix


def find_spelling_conflicts(noun: str, names: Iterable[str | None]) -> list[str]:
    spellings = defaultdict(set)
    for name in filter(None, names):
        spellings[name.casefold().rstrip(".")].add(name)
    return [
        f"The {noun} names {' and '.join(map(repr, sorted(group)))} differ only in case or a dot. Spell them alike."
        for group in spellings.values()
        if len(group) > 1
    ]
