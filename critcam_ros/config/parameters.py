"""Dataclasses of parameters, whose fields carry their help text and their valid values."""

from __future__ import annotations

import difflib
from collections.abc import Mapping
from dataclasses import Field, dataclass, field, fields, replace
from typing import Any, TypeVar

from critcam_ros.errors import InputError

ParametersT = TypeVar("ParametersT", bound="Parameters")


def define_parameter(default: Any, help: str, **constraints: Any) -> Any:
    """Return a dataclass field. A number needs `low` and `high`; a string may have `choices`."""
    return field(default=default, metadata={"help": help, **constraints})


@dataclass(frozen=True)
class Parameters:
    """A dataclass of `define_parameter` fields. Values are converted to the default's type and validated."""

    def __post_init__(self) -> None:
        for parameter in fields(self):
            object.__setattr__(self, parameter.name, _parse_value(parameter, getattr(self, parameter.name)))

    def with_values(self: ParametersT, values: Mapping[str, Any]) -> ParametersT:
        """Return a copy with `values` set. An unknown name or an invalid value raises InputError."""
        names = [parameter.name for parameter in fields(self)]
        for name in values:
            if name not in names:
                close_names = difflib.get_close_matches(str(name), names, 1)
                suggestion = f": did you mean {close_names[0]!r}?" if close_names else ""
                raise InputError(f"unknown parameter {name!r}{suggestion}")
        return replace(self, **values)


def _parse_value(parameter: Field, value: Any) -> Any:
    name = parameter.name
    value_type: type = type(parameter.default)
    constraints = parameter.metadata
    if "choices" in constraints:
        # YAML reads an unquoted `off`, `true` or `false` as a boolean.
        spellings = (("on", "true") if value else ("off", "false")) if isinstance(value, bool) else (value,)
        for spelling in spellings:
            if spelling in constraints["choices"]:
                return spelling
        raise InputError(f"{name} must be one of {', '.join(constraints['choices'])}, not {value!r}")
    if value_type is bool:
        if str(value).lower() not in ("true", "false"):
            raise InputError(f"{name} must be true or false, not {value!r}")
        return str(value).lower() == "true"
    if value_type is str:
        if not (isinstance(value, str) or hasattr(value, "__fspath__")):
            raise InputError(f"{name} must be a string, not {value!r}")
        return str(value)
    try:
        number = float(str(value))
    except ValueError:
        raise InputError(f"{name} must be a number, not {value!r}") from None
    if not constraints["low"] <= number <= constraints["high"]:
        raise InputError(f"{name} must lie between {constraints['low']:g} and {constraints['high']:g}, not {value}")
    if value_type is int and not number.is_integer():
        raise InputError(f"{name} must be an integer, not {value}")
    return value_type(number)
