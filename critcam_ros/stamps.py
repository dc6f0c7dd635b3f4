"""Conversions of time stamps, which are held as integer nanoseconds."""

from __future__ import annotations

from numbers import Real
from typing import Any

from critcam_ros.errors import InputError

MAX_STAMP_NS = 2**63


def format_stamp(stamp_ns: int) -> str:
    """Return the stamp in seconds with nine decimals, without rounding."""
    seconds, nanoseconds = divmod(abs(stamp_ns), 10**9)
    return f"{'-' if stamp_ns < 0 else ''}{seconds}.{nanoseconds:09}"


def get_stamp_ns(message: Any) -> int:
    """Return a message's stamp in nanoseconds: its header's, or the `timestamp` of a Foxglove message."""
    stamp = message.header.stamp if hasattr(message, "header") else message.timestamp
    return int(stamp.sec) * 10**9 + int(stamp.nanosec)


def resolve_stamp_ns(stamp: float | None, stamp_ns: int | None) -> int:
    """Return the time in nanoseconds from exactly one of `stamp` (seconds) and `stamp_ns`."""
    if (stamp is None) == (stamp_ns is None):
        raise InputError("expected exactly one of stamp (seconds) and stamp_ns")
    value = stamp_ns if stamp is None else stamp
    nanoseconds_per_unit = 1 if stamp is None else 1e9
    if not isinstance(value, int | float | Real) or not abs(value) < MAX_STAMP_NS / nanoseconds_per_unit:
        raise InputError(f"stamp is {value!r}; expected a number within 292 years of zero")
    return int(value) if stamp is None else round(float(stamp) * 1e9)
