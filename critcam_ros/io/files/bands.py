"""Multispectral captures, which a camera stores as one file per band."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from critcam_ros.io.files.listing import format_names
from critcam_ros.io.files.media_file import MediaFile
from critcam_ros.io.files.names import SECOND_NS, TIFF_SUFFIXES, parse_name_time_ns
from critcam_ros.io.frames import WarningHandler

MAX_BAND_COUNT = 12
MAX_BAND_DELAY_NS = SECOND_NS
# MicaSense numbers its bands; DJI and Parrot name them.
_BAND_NAME = re.compile(
    r"(?P<capture>.*\d{3})[_-](?P<band>\d\d?|(?:MS_)?(?:[BGRD]|RE|NIR|GRE|RED|REG|RGB|blue|green|red_?edge|lwir))",
    re.IGNORECASE,
)


def merge_bands(files: Sequence[MediaFile], warn: WarningHandler) -> list[MediaFile]:
    """Return `files` with one file for each multispectral capture, whose `band_files` are then set.

    That file is the colour JPEG if there is one, otherwise the first band.
    """
    groups: dict[tuple[Path, str], list[tuple[str, MediaFile]]] = defaultdict(list)
    for file in files:
        if capture_and_band := _identify_band(file):
            capture, band = capture_and_band
            groups[file.path.parent, capture].append((band, file))
    primary_names = []
    secondary_files: set[MediaFile] = set()
    for group in filter(_is_capture, groups.values()):
        band_files = tuple(file for _, file in group)
        primary_file = min(band_files, key=_is_tiff)
        primary_file.band_files = band_files
        primary_names.append(primary_file.name)
        secondary_files.update(file for file in band_files if file is not primary_file)
    if primary_names:
        warn(
            f"{len(primary_names) + len(secondary_files)} files are the spectral bands of {len(primary_names)} "
            f"captures. One band of each is classified ({format_names(primary_names)}), and replay copies all "
            "bands of the saved captures to bands/"
        )
    return [file for file in files if file not in secondary_files]


def _identify_band(file: MediaFile) -> tuple[str, str] | None:
    """Return the identifiers of the capture and the band, from the XMP or else the name; None if neither has them."""
    if not file.is_image:
        return None
    if file.summary.capture_id:
        return file.summary.capture_id, file.summary.band_name
    match = _BAND_NAME.fullmatch(file.path.stem)
    if not match:
        return None
    is_burst_index = match["band"].isdigit() and parse_name_time_ns(match["capture"]) is not None
    return None if is_burst_index else (match["capture"], match["band"])


def _is_capture(group: Sequence[tuple[str, MediaFile]]) -> bool:
    times_ns = [file.summary.capture_ns for _, file in group if file.summary.capture_ns is not None]
    is_simultaneous = not times_ns or max(times_ns) - min(times_ns) <= MAX_BAND_DELAY_NS
    has_distinct_bands = len({band for band, _ in group}) == len(group) <= MAX_BAND_COUNT
    return is_simultaneous and has_distinct_bands and sum(_is_tiff(file) for _, file in group) > 1


def _is_tiff(file: MediaFile) -> bool:
    return file.path.suffix.lower() in TIFF_SUFFIXES
