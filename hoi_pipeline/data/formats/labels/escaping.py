"""The apostrophe that keeps a spreadsheet from evaluating a cell, and its inverse."""

import re

# Text that already looks escaped is escaped again, so that the two functions are inverses.
_FORMULA = re.compile(r"'*\s*[=+\-@]")


def escape_formula(text: str) -> str:
    return f"'{text}" if _FORMULA.match(text) else text


def unescape_formula(text: str) -> str:
    return text.removeprefix("'") if _FORMULA.match(text) else text
