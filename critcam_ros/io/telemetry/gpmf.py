"""GoPro's metadata format, GPMF, as specified at github.com/gopro/gpmf-parser: nested, big-endian key-length-value."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

_HEADER = struct.Struct(">4scBH")  # key, type, bytes per row, row count
_NESTED_TYPE = b"\0"
_STRUCTURE_TYPE = b"?"  # its fields are listed in the stream's TYPE
_FIELD_FORMATS = dict(zip("bBsSlLjJfd", "bBhHiIqQfd", strict=True))


class Entry(NamedTuple):
    value_type: bytes
    row_bytes: int
    payload: bytes


Group = dict[bytes, Entry]  # the entries of a device or a stream, by key


def iterate_groups(data: bytes, max_depth: int = 2) -> Iterator[Group]:
    """Yield every device and stream in `data`, without their nested entries. Parsing stops at a truncated entry."""
    group: Group = {}
    offset = 0
    while offset + _HEADER.size <= len(data):
        key, value_type, row_bytes, row_count = _HEADER.unpack_from(data, offset)
        start = offset + _HEADER.size
        end = start + row_bytes * row_count
        if not key.isalnum():  # padding
            break
        if value_type == _NESTED_TYPE and max_depth:
            yield from iterate_groups(data[start:end], max_depth - 1)
        elif end <= len(data):
            group[key] = Entry(value_type, row_bytes, data[start:end])
        offset = end + -end % 4
    yield group


def get_text(group: Group, key: bytes) -> str:
    """Return a text entry; empty if it is absent."""
    return group[key].payload.rstrip(b"\0").decode("latin-1") if key in group else ""


def get_number(group: Group, key: bytes) -> float | None:
    """Return the first value of a numeric entry, unscaled; None if it is absent or malformed."""
    rows = _unpack_rows(group, key)
    return float(rows[0, 0]) if rows.size else None


def get_scaled_rows(group: Group, key: bytes, column_count: int) -> np.ndarray:
    """Return a stream's (row count, `column_count`) values in their units. A malformed stream has no rows."""
    rows = _unpack_rows(group, key)
    scales = _unpack_rows(group, b"SCAL").ravel() if b"SCAL" in group else np.ones(1)
    if rows.shape[1] != column_count or len(scales) not in (1, column_count) or not scales.all():
        return np.empty((0, column_count))
    return rows / scales


def _unpack_rows(group: Group, key: bytes) -> np.ndarray:
    """Return the finite (row count, column count) values of an entry; (0, 0) unless all its fields are numbers."""
    if (entry := group.get(key)) is None:
        return np.empty((0, 0))
    is_structure = entry.value_type == _STRUCTURE_TYPE
    field_types = get_text(group, b"TYPE") if is_structure else entry.value_type.decode("latin-1")
    if not (field_types and entry.payload and set(field_types) <= _FIELD_FORMATS.keys()):
        return np.empty((0, 0))
    fields = "".join(_FIELD_FORMATS[field_type] for field_type in field_types)
    repeat_count, remainder = divmod(entry.row_bytes, struct.calcsize(">" + fields))
    if remainder:
        return np.empty((0, 0))
    if is_structure:
        rows = np.array(list(struct.iter_unpack(">" + fields * repeat_count, entry.payload)), float)
    else:
        rows = np.frombuffer(entry.payload, ">" + fields).reshape(-1, repeat_count)
    return rows.astype(float) if np.isfinite(rows).all() else np.empty((0, 0))
