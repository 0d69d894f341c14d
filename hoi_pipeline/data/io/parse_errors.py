"""Translates parsing exceptions into one InputError message."""

import contextlib
import csv
from collections.abc import Iterator
from pathlib import Path

from hoi_pipeline.errors import InputError


@contextlib.contextmanager
def translate_parse_errors(path: Path, format_name: str) -> Iterator[None]:
    """Raise InputError if the block fails on malformed content, so that a reader needs no check at each access."""
    try:
        yield
    except (
        LookupError,
        TypeError,
        ValueError,
        AttributeError,
        ArithmeticError,
        RecursionError,
        StopIteration,
        csv.Error,
    ) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else str(error)[:200] or "a field is missing"
        raise InputError(
            f"{path} does not read as {format_name}: {cause}. Restore the file as it was written."
        ) from error
