"""A video file's packets and tags."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any

import av

from critcam_ros.errors import InputError
from critcam_ros.io.frames import DataLossMessage, WarningHandler

_DURATION_TOLERANCE_S = 0.5  # by which a complete file may end before its declared duration
_CREATION_TIME_TAGS = "com.apple.quicktime.creationdate", "creation_time"  # the first has the local UTC offset
_TIME_FORMATS = "%Y-%m-%dT%H:%M:%S%z", "%Y-%m-%dT%H:%M:%S.%f%z", "%Y-%m-%d %H:%M:%S"
_PLAUSIBLE_YEARS = range(1971, 2200)  # an unset clock gives 1904 or 1970


def open_container(path: Path) -> Any:
    """Return the open av container of a file, or raise InputError."""
    try:
        # A playlist may refer to other files, but not to a network host.
        return av.open(str(path.resolve()), container_options={"protocol_whitelist": "file"})
    except av.FFmpegError as error:
        needs_index = path.suffix.lower() in (".mp4", ".mov")
        cause = "it has no index, as after an interrupted recording" if needs_index else error.strerror
        raise InputError(f"{path} is not a bag, an image or a readable video: {cause}") from None


def get_duration_s(container: Any) -> float:
    """Return the declared duration in seconds, or 0 if there is none."""
    return (container.duration or 0) / av.time_base


def parse_creation_time(container: Any) -> datetime | None:
    """Return the time at which the recording started, naive if its tag has no UTC offset; None if it is unknown."""
    for tag in _CREATION_TIME_TAGS:
        text = container.metadata.get(tag, "").partition(";")[0]  # FFmpeg joins the values of a repeated tag
        for time_format in _TIME_FORMATS:
            with suppress(ValueError):
                creation_time = datetime.strptime(text, time_format)
                if creation_time.year in _PLAUSIBLE_YEARS:
                    return creation_time
    return None


def read_packets(container: Any, stream: Any, warn: WarningHandler) -> Iterator[Any]:
    """Yield the readable packets of `stream`, and warn if the file ends early."""
    name = Path(container.name).name
    packet_count = 0
    end_s = 0.0
    try:
        for packet in container.demux():
            if packet.pts is not None:
                end_s = max(end_s, float((packet.pts + (packet.duration or 0)) * packet.time_base))
            if packet.size and packet.stream_index == stream.index:
                packet_count += 1
                yield packet
    except av.FFmpegError as error:
        warn(DataLossMessage(f"{name} is corrupt after {end_s:.1f} s ({error.strerror}): the rest is skipped"))
    duration_s = get_duration_s(container)
    if packet_count and end_s and end_s < duration_s - _DURATION_TOLERANCE_S:
        warn(DataLossMessage(f"{name} is truncated or corrupt: it ends at {end_s:.1f} s of {duration_s:.1f} s"))
