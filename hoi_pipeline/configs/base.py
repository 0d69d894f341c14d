"""The base class of all settings."""

from collections.abc import Iterable, Mapping
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from hoi_pipeline.errors import InputError, build_unknown_name_error


class Settings(BaseModel):
    """Immutable, validated settings. The docstring under a field is its description."""

    model_config = ConfigDict(frozen=True, extra="forbid", use_attribute_docstrings=True, allow_inf_nan=False)

    @classmethod
    def parse(cls, values: Mapping[str, Any], source: object = None) -> Self:
        """Validate `values`, and raise `InputError` for the first invalid one. `source` is the file that holds them."""
        prefix = f"{source}: " if source else ""
        for key in values:
            if key not in cls.model_fields:
                raise InputError(f"{prefix}{build_unknown_name_error('setting', key, cls.model_fields)}")
        try:
            return cls.model_validate(dict(values))
        except ValidationError as error:
            first_error = error.errors()[0]
            cause = first_error["msg"].removeprefix("Value error, ")
            if not first_error["loc"]:
                raise InputError(f"{prefix}{cause}.") from error
            field_name = first_error["loc"][0]
            if first_error["type"] == "missing":
                raise InputError(f"{prefix}`{field_name}` is missing. Add it.") from error
            raise InputError(f"{prefix}{field_name}={first_error['input']!r} is not valid. {cause}.") from error

    def with_values(self, **values: Any) -> Self:
        """Return a validated copy with those of `values` that are not None."""
        overrides = {key: value for key, value in values.items() if value is not None}
        return self.parse(self.model_dump() | overrides)

    def with_defaults(self, keys: Iterable[str]) -> Self:
        """Return a copy with the settings named in `keys` reset to their defaults."""
        return self.model_copy(update={key: type(self).model_fields[key].default for key in keys})
