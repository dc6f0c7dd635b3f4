"""What a file's name says: its format, its position in a recording, its camera and its capture time."""

from __future__ import annotations

import re
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

from critcam_ros.io.frames import get_natural_sort_key

HEIF_SUFFIXES = (".heic", ".heif", ".hif")
TIFF_SUFFIXES = (".tif", ".tiff")
# In order of preference, for a photo that is stored in several formats.
IMAGE_SUFFIXES = (
    ".jpg",
    ".jpeg",
    ".jpe",
    ".jfif",
    *HEIF_SUFFIXES,
    ".png",
    *TIFF_SUFFIXES,
    ".bmp",
    ".webp",
    ".pgm",
    ".ppm",
)
VIDEO_SUFFIXES = (
    *(".mp4", ".mov", ".m4v", ".mkv", ".webm", ".avi", ".mts", ".m2ts", ".ts", ".mpg", ".mpeg", ".mxf", ".3gp"),
    *(".wmv", ".flv", ".ogv", ".dv", ".mod", ".vob", ".y4m", ".mjpeg", ".mjpg", ".h264", ".264", ".h265", ".hevc"),
)
PROXY_SUFFIXES = (".lrv", ".lrf")
UNSUPPORTED_IMAGE_SUFFIXES = (
    *(".dng", ".gpr", ".cr2", ".cr3", ".nef", ".nrw", ".arw", ".raf", ".orf", ".rw2", ".pef", ".srw", ".iiq", ".3fr"),
    *(".avif", ".jxl"),
)
# Text, telemetry, audio and catalogue files, which hold no frames.
SIDECAR_SUFFIXES = (
    *(".txt", ".md", ".csv", ".json", ".yaml", ".yml", ".xml", ".ini", ".log", ".html", ".pdf", ".tum", ".db"),
    *(".srt", ".gpx", ".kml", ".mrk", ".nav", ".obs", ".xmp", ".aae", ".wav", ".ctg"),
)
SECOND_NS = 10**9

_UNIX_TIME_RANGE_S = range(1_100_000_000, 2**31)  # from 2004; Android numbers its photos from 1000000000
_UNIX_TIME = re.compile(
    r"(?<![0-9a-z.])(?:[a-z]+)?(?P<seconds>\d{10})"
    r"(?:(?P<digits>(?:\d{3}){1,3})|\.(?P<decimals>\d+)|[_-](?P<count>\d{3}|\d{6,9}))?(?!\d)",
    re.ASCII | re.IGNORECASE,
)
_CALENDAR_TIME = re.compile(
    r"(?<!\d)(20\d\d)[-_.]?(\d\d)[-_.]?(\d\d)[T _-]?(\d\d)[-_.:]?(\d\d)[-_.:]?(\d\d)(?:[-_.]?((?:\d{3}){1,3}))?(?!\d)",
    re.ASCII,
)
_RELATIVE_TIME = re.compile(r"(\d{1,9})\.(\d{6,9})", re.ASCII)
_GOPRO_CHAPTER = re.compile(r"G(?:OPR|[HXLPS](?P<chapter>\d\d))(?P<recording>\d{4})", re.ASCII | re.IGNORECASE)
_CAMERA_SUFFIX = re.compile(r"\d[_-]([a-z][a-z_]*\d?)$", re.ASCII | re.IGNORECASE)


def get_name_sort_key(path: Path) -> tuple[Any, ...]:
    """Return a key for natural order, with a directory's own files before those of its subdirectories.

    GoPro puts the chapter number before the recording number (GX020001 continues GX010001); the key swaps them.
    """
    if path.suffix.lower() not in IMAGE_SUFFIXES and (match := _GOPRO_CHAPTER.fullmatch(path.stem)):
        path = path.with_stem(f"GOPR{match['recording']}_{match['chapter'] or 0}")
    # The added suffix keeps the part of a directory's name that follows a dot.
    directory_keys = [get_natural_sort_key(Path(f"{name}.d")) for name in path.parent.parts]
    return directory_keys, get_natural_sort_key(path)


def parse_camera_suffix(stem: str) -> str:
    """Return the label after a name's last number, as in DJI_0001_T or 0001_left; empty if there is none."""
    match = _CAMERA_SUFFIX.search(stem)
    return match[1].lower() if match else ""


def parse_name_time_ns(stem: str) -> int | None:
    """Return the time in a file name without its suffix, in nanoseconds; None if it has none.

    The forms are a Unix time in s, ms, us or ns, a date and time (read as UTC), and seconds with 6 to 9 decimals.
    """
    if match := _CALENDAR_TIME.search(stem):
        year, month, day, hour, minute, second = map(int, match.groups()[:6])
        try:
            time = datetime(year, month, day, hour, minute, second, tzinfo=timezone.utc)
            return int(time.timestamp()) * SECOND_NS + parse_fraction_ns(match[7] or "")
        except ValueError:
            pass  # the digits may still be a Unix time
    for match in _UNIX_TIME.finditer(stem):
        if int(match["seconds"]) in _UNIX_TIME_RANGE_S:
            count = match["count"] or ""
            fraction = match["digits"] or match["decimals"] or (count.zfill(9) if len(count) > 6 else count)
            return int(match["seconds"]) * SECOND_NS + parse_fraction_ns(fraction)
    if match := _RELATIVE_TIME.fullmatch(stem):
        return int(match[1]) * SECOND_NS + parse_fraction_ns(match[2])
    return None


def parse_fraction_ns(decimals: str) -> int:
    """Return the nanoseconds that the digits after a decimal point stand for."""
    return int(decimals[:9].ljust(9, "0"))
