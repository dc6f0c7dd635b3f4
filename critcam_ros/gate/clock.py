"""Frame numbers and intervals, derived from the stamps alone."""

from __future__ import annotations

from typing import NamedTuple

DEFAULT_INTERVAL_S = 1 / 30  # assumed between frames whose stamps do not increase
MIN_PHOTO_SPACING_S = 0.4


class FrameTiming(NamedTuple):
    frame: int
    stamp_ns: int
    interval_s: float  # since the last readable frame; always positive
    spacing_s: float  # `interval_s`, raised to that of photos if the views are far apart whatever the stamps say
    image_shape: tuple[int, ...]  # (height, width) of the input


class FrameClock:
    def __init__(self) -> None:
        self._frame = -1
        self._stamp_ns: int | None = None
        self._image_shape: tuple[int, ...] = ()

    def advance(self, stamp_ns: int, image_shape: tuple[int, ...], has_wide_steps: bool) -> FrameTiming:
        """Count a frame of `image_shape` (height, width), and return its timing.

        `has_wide_steps` says that consecutive views were far apart, as in a time-lapse video.
        """
        elapsed_ns = 0 if self._stamp_ns is None else stamp_ns - self._stamp_ns
        is_discontinuous = elapsed_ns < 0 or self._image_shape not in ((), image_shape)
        self._frame += 1
        self._stamp_ns = stamp_ns
        self._image_shape = image_shape
        interval_s = elapsed_ns / 1e9 if elapsed_ns > 0 else DEFAULT_INTERVAL_S
        spacing_s = max(interval_s, MIN_PHOTO_SPACING_S) if has_wide_steps or is_discontinuous else interval_s
        return FrameTiming(self._frame, stamp_ns, interval_s, spacing_s, image_shape)

    def skip(self) -> int:
        """Count an unreadable frame, and return its number."""
        self._frame += 1
        return self._frame
