"""Packets to frames in presentation order, without the frames that decoding errors have damaged.

A decoder conceals an error and predicts further frames from the result, but flags only the first of them. Prediction
follows the decoding order, so each packet is sent with its decoding index as its pts, which its frame inherits.
"""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, pairwise
from pathlib import Path
from typing import Any

import av
from av.video.frame import PictureType

from critcam_ros.io.video.container import open_container
from critcam_ros.io.video.h264 import FrameGapDetector

_HEVC_OPTIONS = {"flags": "+output_corrupt"}
STRICT_HEVC_OPTIONS = _HEVC_OPTIONS | {"err_detect": "explode"}
_MAX_REORDER_PACKET_COUNT = 32  # H.264 and H.265 reorder at most 16 frames, each of up to two fields
_PACKET_HISTORY_LENGTH = 256  # exceeds the reordering plus the delay of the decoder's threads


def select_decoder_options(path: Path, stream: Any) -> dict[str, str]:
    """Return the options that make the decoder report errors, which that of H.265 does not do by default."""
    if stream.codec_context.name != "hevc":
        return {}
    # Strict decoding also rejects a malformed SEI message, which some cameras attach to every intact frame.
    with open_container(path) as container, suppress(av.FFmpegError):
        probed_stream = container.streams[stream.index]
        probed_stream.codec_context.thread_count = 1
        probed_stream.codec_context.options = dict(STRICT_HEVC_OPTIONS)
        probed_stream.decode(next((packet for packet in container.demux(probed_stream) if packet.is_keyframe), None))
        return STRICT_HEVC_OPTIONS
    return _HEVC_OPTIONS


def decode_first_frame(stream: Any, packets: Iterable[Any]) -> Any:
    """Return the first frame that the decoder returns, with the side data of the container; None if there is none."""
    stream.codec_context.thread_count = 1
    for packet in chain(packets, [None]):
        with suppress(av.FFmpegError):
            if video_frames := stream.decode(packet):
                return video_frames[0]
    return None


@dataclass
class _PacketRecord:
    index: int  # in decoding order
    pts: int | None
    is_keyframe: bool


def decode_stream(stream: Any, options: dict[str, str], packets: Iterable[Any]) -> Iterator[tuple[int | None, Any]]:
    """Yield the (pts, frame) of a container's stream, as `FrameDecoder` does."""
    has_only_dts = stream.container.format.name == "avi"
    decoder = FrameDecoder(stream.codec_context, options, may_have_dts=has_only_dts)
    follows_corrupt_packet = False
    for packet in packets:
        # In a transport stream, the parser's delay puts the flag on the packet before the incomplete one.
        is_damaged = packet.is_corrupt or follows_corrupt_packet
        follows_corrupt_packet = packet.is_corrupt
        yield from decoder.decode_packet(packet, packet.dts if has_only_dts else packet.pts, is_damaged)
    yield from decoder.flush()


class FrameDecoder:
    """Decodes one stream from one starting point.

    Args:
        context: The av codec context, not yet opened.
        options: The result of `select_decoder_options`.
        may_have_dts: Whether the packets' times may be decoding times, which are then reassigned in presentation order.
    """

    def __init__(self, context: Any, options: dict[str, str], may_have_dts: bool) -> None:
        self._context = context
        self._may_have_dts = may_have_dts
        self._history: deque[_PacketRecord] = deque(maxlen=_PACKET_HISTORY_LENGTH)
        self._recent_times: deque[int] = deque(maxlen=_MAX_REORDER_PACKET_COUNT)
        self._pending: dict[int, _PacketRecord] = {}  # the packets whose frames are still expected, by index
        self._decoded: deque[tuple[_PacketRecord, Any]] = deque()  # in presentation order; a lost frame is None
        self._damage = _DamageTracker(context.codec.intra_only)
        self._gap_detector = FrameGapDetector(context.extradata or b"") if context.name == "h264" else None
        self._last_failure_index = -1
        self._last_pts = -math.inf
        context.thread_type = "AUTO"
        context.options = dict(options)

    def decode_packet(self, packet: Any, time: int | None, is_damaged: bool) -> Iterator[tuple[int | None, Any]]:
        """Return the (time, frame) that are complete. A lost or concealed frame, or one predicted from it, is None."""
        index = self._history[-1].index + 1 if self._history else 0
        follows_gap = self._gap_detector and self._gap_detector.detect_gap(memoryview(packet))
        if is_damaged or follows_gap:
            self._damage.add_damaged_packet(index)
        record = _PacketRecord(index, time, packet.is_keyframe)
        self._history.append(record)
        if time is not None:
            self._recent_times.append(time)
        if not packet.is_discard:
            self._pending[index] = record
        packet.pts = index
        self._send_packet(packet)
        if stale_record := self._pending.get(index - _PACKET_HISTORY_LENGTH):  # the decoder returns no frame at all
            self._expire_packets([stale_record])
        return self._release_frames()

    def flush(self) -> Iterator[tuple[int | None, Any]]:
        """End the stream, and return the remaining (time, frame)."""
        if self._history:
            self._send_packet(None)
        self._expire_packets(list(self._pending.values()))
        return self._release_frames()

    def _send_packet(self, packet: Any) -> None:
        """Send a packet, or None to flush the decoder, and queue the frames that it returns."""
        newest_index = self._history[-1].index
        try:
            video_frames = self._context.decode(packet)
        except av.FFmpegError:
            self._last_failure_index = newest_index  # with threads, the failed packet may be an earlier one
            return
        for video_frame in video_frames:
            age = 0 if video_frame.pts is None else newest_index - video_frame.pts
            self._queue_frame(self._history[-1 - min(max(age, 0), len(self._history) - 1)], video_frame)

    def _queue_frame(self, record: _PacketRecord, video_frame: Any) -> None:
        if self._may_have_dts and self._pending and self._context.has_b_frames and self._has_ascending_times():
            earliest = min(self._pending.values(), key=_get_presentation_key)
            record.pts, earliest.pts = earliest.pts, record.pts
        self._pending.pop(record.index, None)
        self._expire_packets([other for other in self._pending.values() if self._is_overdue(other, record)])
        if video_frame.is_corrupt:
            self._damage.add_damaged_packet(record.index)
        self._decoded.append((record, video_frame))
        if record.pts is not None:
            self._last_pts = record.pts

    def _has_ascending_times(self) -> bool:
        """Return whether the recent packets' times ascend, which in a reordered stream marks them as decoding times."""
        return all(earlier <= later for earlier, later in pairwise(self._recent_times))

    def _is_overdue(self, pending: _PacketRecord, decoded: _PacketRecord) -> bool:
        """Return whether the frame of `pending` should have been returned before that of `decoded`."""
        if pending.pts is not None and decoded.pts is not None and self._last_pts < pending.pts < decoded.pts:
            return True
        return pending.index < decoded.index - _MAX_REORDER_PACKET_COUNT

    def _expire_packets(self, records: list[_PacketRecord]) -> None:
        """Stop waiting for these packets. Without a failure, each was a second field or preceded the first I-frame."""
        for record in sorted(records, key=_get_presentation_key):
            del self._pending[record.index]
            if record.index <= self._last_failure_index:
                self._damage.add_damaged_packet(record.index)
                self._decoded.append((record, None))

    def _release_frames(self) -> Iterator[tuple[int | None, Any]]:
        """Yield the queued frames for which the result of every earlier packet is known."""
        while self._decoded and self._decoded[0][0].index < min(self._pending, default=math.inf):
            record, video_frame = self._decoded.popleft()
            is_intact = video_frame is not None and self._damage.check_frame(record, video_frame)
            yield record.pts, video_frame if is_intact else None


class _DamageTracker:
    """Assumes that a frame depends on every packet from the last random access point to its own."""

    def __init__(self, is_intra_only: bool) -> None:
        self._is_intra_only = is_intra_only
        self._damaged_indices: set[int] = set()
        self._last_access_index = 0

    def add_damaged_packet(self, index: int) -> None:
        self._damaged_indices.add(index)

    def check_frame(self, record: _PacketRecord, video_frame: Any) -> bool:
        """Return whether the frame of this packet is intact. Call it for each frame, in presentation order."""
        if record.is_keyframe or video_frame.key_frame or self._is_intra_only:
            # A predicted key frame starts a gradual intra refresh, and only completes the previous one.
            is_predicted = video_frame.pict_type in (PictureType.P, PictureType.B)
            first_index = self._last_access_index if is_predicted else record.index
            self._damaged_indices = {damaged for damaged in self._damaged_indices if damaged >= first_index}
            self._last_access_index = record.index
        return not any(damaged <= record.index for damaged in self._damaged_indices)


def _get_presentation_key(record: _PacketRecord) -> float:
    return math.inf if record.pts is None else record.pts
