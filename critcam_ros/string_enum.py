"""A stand-in for enum.StrEnum, which Python 3.10 lacks."""

from enum import Enum

import yaml


class StringEnum(str, Enum):
    """An enum whose members compare, hash, print and serialize as their string values."""

    __str__ = str.__str__
    __repr__ = str.__repr__


# PyYAML looks representers up by exact type, so it does not take a subclass of str for a string.
for _dumper in (yaml.SafeDumper, yaml.Dumper):
    _dumper.add_multi_representer(StringEnum, lambda dumper, member: dumper.represent_str(member.value))
