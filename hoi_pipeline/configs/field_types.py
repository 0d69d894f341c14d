"""Field types and defaults that the training settings share."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field


def _split_comma_list(value: Any) -> Any:
    """Parse a list that is typed as `a,b` or `[a, b]` on the command line."""
    if not isinstance(value, str):
        return value
    items = [item.strip() for item in value.strip("[]()").split(",")]
    return [item for item in items if item not in ("", "none")]


def _parse_auto(value: Any) -> Any:
    return None if value == "auto" else value


def omit_if_default(default: Any) -> Any:
    """Declare a field that is not stored at its default, so that runs which predate it keep their names and resume."""
    return Field(default=default, exclude_if=lambda value: value == default)


type CommaSeparated[T] = Annotated[tuple[T, ...], BeforeValidator(_split_comma_list)]
type OrAuto[T] = Annotated[T | None, BeforeValidator(_parse_auto)]
type Fraction = Annotated[float, Field(ge=0, lt=1)]
