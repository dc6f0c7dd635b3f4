"""Limit OpenCV's thread pool, whose size is global to the process, for the duration of a call."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import cv2


@contextmanager
def disable_opencv_threads() -> Iterator[None]:
    """A context manager or decorator: at the working size, a thread pool only adds CPU time."""
    thread_count = cv2.getNumThreads()
    cv2.setNumThreads(1)
    try:
        yield
    finally:
        cv2.setNumThreads(thread_count)
