"""Durations and counts as the report and the summary print them."""

from __future__ import annotations


def format_duration(duration_s: float) -> str:
    """Return M:SS.S or H:MM:SS.S, which `--start` and `--end` accept."""
    minutes, deciseconds = divmod(round(duration_s * 10), 600)
    prefix = f"{minutes // 60}:{minutes % 60:02}" if minutes >= 60 else f"{minutes}"
    return f"{prefix}:{deciseconds / 10:04.1f}"


def format_count(count: int, noun: str) -> str:
    """Return the count followed by a regular noun in the singular or the plural."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
