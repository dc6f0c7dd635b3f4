"""The telemetry of a video file: from a DJI .SRT beside it, its subtitle track or its GoPro metadata track."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import av
from av.stream import Discard

from critcam_ros.errors import InputError
from critcam_ros.io.frames import WarningHandler
from critcam_ros.io.telemetry.dji_subtitles import parse_cues, split_cues
from critcam_ros.io.telemetry.gopro import Payload, parse_gopro_telemetry, read_settings
from critcam_ros.io.telemetry.log import TelemetryLog
from critcam_ros.io.video.container import open_container
from critcam_ros.text_files import read_text

MAX_SUBTITLE_FILE_SIZE_MIB = 256
_TEXT_SUBTITLE_CODECS = ("mov_text", "subrip", "srt", "ass", "ssa", "webvtt", "text")


def read_telemetry(path: Path, streams: Any, start_ns: int, warn: WarningHandler) -> TelemetryLog:
    """Return the first source's log that has fixes, else any that is not empty. A faulty source gives a warning.

    `streams` are those of the open container, and `start_ns` is the presentation time at which its video starts.
    """
    result = TelemetryLog()
    for log in _read_logs(path, streams, start_ns, warn):
        if log.fixes:
            return log
        if result.is_empty:
            result = log
    if any("DJI meta" in stream.metadata.get("handler_name", "") for stream in streams.data):
        warn(f"{path.name}: DJI's binary telemetry track is not read; for GPS, put the .SRT file beside the video")
    return result


def _read_logs(path: Path, streams: Any, start_ns: int, warn: WarningHandler) -> Iterator[TelemetryLog]:
    if sidecar := next((sidecar for sidecar in map(path.with_suffix, (".SRT", ".srt")) if sidecar.is_file()), None):
        yield _read_sidecar(sidecar, warn)
    for stream in streams.subtitles:
        if stream.codec_context and stream.codec_context.name in _TEXT_SUBTITLE_CODECS:
            payloads = _read_payloads(path, stream.index, start_ns)
            yield parse_cues((time_ns, _decode_cue(data, stream.codec_context.name)) for time_ns, _, data in payloads)
    for stream in streams.data:
        if "GoPro MET" in stream.metadata.get("handler_name", ""):
            log = parse_gopro_telemetry(_read_payloads(path, stream.index, start_ns), read_settings(path))
            if not log.fixes:
                warn(f"{path.name}: the GoPro telemetry has no GPS lock; the frames get no GPS fix")
            yield log


def _read_sidecar(path: Path, warn: WarningHandler) -> TelemetryLog:
    try:
        log = parse_cues(split_cues(read_text(path, MAX_SUBTITLE_FILE_SIZE_MIB)))
    except InputError as error:
        warn(f"{path.name}: {error}; it gives no GPS fix")
        return TelemetryLog()
    if not log.fixes:
        warn(f"{path.name} contains no position in a supported format; it gives no GPS fix")
    return log


def _decode_cue(data: bytes, codec_name: str) -> str:
    if codec_name == "mov_text":  # the text has a length prefix, and style boxes follow it
        data = data[2:][: int.from_bytes(data[:2], "big")]
    return data.decode(errors="replace")


def _read_payloads(path: Path, stream_index: int, start_ns: int) -> Iterator[Payload]:
    """Yield one stream's packets without reading the others', up to any corruption, which the video reader reports."""
    with open_container(path) as container, suppress(av.FFmpegError):
        for stream in container.streams:
            stream.discard = Discard.default if stream.index == stream_index else Discard.all
        stream = container.streams[stream_index]
        time_base_ns = stream.time_base * 10**9
        for packet in container.demux(stream):
            if packet.size and packet.pts is not None:
                duration_ns = round((packet.duration or 0) * time_base_ns)
                yield round(packet.pts * time_base_ns) - start_ns, duration_ns, bytes(packet)
