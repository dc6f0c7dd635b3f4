"""The progress bar of the offline commands."""

from __future__ import annotations

import threading
from collections.abc import Iterable
from typing import TypeVar

from tqdm import tqdm

Item = TypeVar("Item")


class _ProgressBar(tqdm):
    """A bar with a thread lock. tqdm's default is a semaphore, which a killed process leaks with a warning."""


_ProgressBar.set_lock(threading.RLock())


def show_progress(items: Iterable[Item], title: str, total: int | None = None, unit: str = "it") -> Iterable[Item]:
    """Return the items, with a transient progress bar if stderr is a terminal."""
    return _ProgressBar(items, title, total, leave=False, unit=unit, disable=None)
