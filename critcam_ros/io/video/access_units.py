"""Access units from an Annex B byte stream (ITU-T H.264 and H.265), wherever its messages divide it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

START_CODE = b"\0\0\1"
MAX_ACCESS_UNIT_BYTES = 64 * 2**20
_MIN_NAL_UNIT_BYTES = 3  # the header and the first bit of a slice


class _Syntax(NamedTuple):
    header_bytes: int
    type_shift: int
    type_mask: int
    slice_types: range
    prefix_types: tuple[int, ...]  # these precede the first slice of their access unit
    sequence_parameter_type: int
    discarded_types: tuple[int, ...]


_SYNTAX_BY_CODEC = {
    "h264": _Syntax(1, 0, 0x1F, range(1, 6), (6, 7, 8, 9), 7, ()),
    # Errors are reported only by strict decoding, which would also reject an intact frame for a malformed SEI.
    "hevc": _Syntax(2, 1, 0x3F, range(32), (32, 33, 34, 35, 39), 33, (39, 40)),
}


@dataclass
class AccessUnit:
    """The NAL units of one coded frame, without their start codes."""

    nal_units: list[bytes] = field(default_factory=list)
    stamp_ns: int | None = None  # of the message in which the first slice starts; None while there is no slice
    has_sequence_parameters: bool = False
    size_bytes: int = 0

    def to_bytes(self) -> bytes:
        return START_CODE.join([b"\0", *self.nal_units])


class AccessUnitParser:
    """Parses the messages of one stream. `codec` is `h264` or `hevc`.

    The end of an access unit is certain only when the next one starts. To avoid that latency, the end of a message
    counts as one too, once an access unit with sequence parameters, the largest type, has arrived undivided.
    """

    def __init__(self, codec: str) -> None:
        self._syntax = _SYNTAX_BY_CODEC[codec]
        self._unit = AccessUnit()
        self._tail = bytearray()  # the last NAL unit with its start code; the next message may continue it
        self._tail_stamp_ns = 0
        self._has_divided_frames: bool | None = None  # None until it is known

    def parse_message(self, data: bytes, stamp_ns: int) -> Iterator[AccessUnit]:
        """Yield the access units that this message completes."""
        if self._continues_frame(data):
            self._has_divided_frames = True
        if self._unit.size_bytes + len(self._tail) > MAX_ACCESS_UNIT_BYTES:
            self._unit = AccessUnit()
            self._tail.clear()
        search_offset = max(len(self._tail) - len(START_CODE) + 1, 1 if self._tail else 0)
        self._tail += data
        while (offset := self._tail.find(START_CODE, search_offset)) >= 0:
            yield from self._consume_tail(offset)
            self._tail_stamp_ns = stamp_ns
            search_offset = len(START_CODE)
        if self._ends_unit(bytes(self._tail[len(START_CODE) : len(START_CODE) + _MIN_NAL_UNIT_BYTES])):
            yield self._finish_unit()
        if self._has_divided_frames is False:
            yield from self.flush()

    def flush(self) -> Iterator[AccessUnit]:
        """Yield the buffered access units, taking the data so far as complete."""
        yield from self._consume_tail(len(self._tail))
        if self._unit.stamp_ns is not None:
            yield self._finish_unit()

    def _continues_frame(self, data: bytes) -> bool:
        """Return whether a message starts within a NAL unit, or with a slice that is not its frame's first."""
        offset = data.find(START_CODE, 0, len(START_CODE) + 1)
        header = data[offset + len(START_CODE) :][:_MIN_NAL_UNIT_BYTES]
        if offset < 0 or len(header) < _MIN_NAL_UNIT_BYTES:
            return bool(data)
        return self._get_type(header) in self._syntax.slice_types and not self._is_first_slice(header)

    def _consume_tail(self, size_bytes: int) -> Iterator[AccessUnit]:
        """Move the NAL unit in the first `size_bytes` of the tail to its access unit; yield the one that it ends."""
        nal_unit = bytes(self._tail[len(START_CODE) : size_bytes]) if self._tail.startswith(START_CODE) else b""
        del self._tail[:size_bytes]
        if len(nal_unit) < _MIN_NAL_UNIT_BYTES:
            return
        if self._ends_unit(nal_unit):
            yield self._finish_unit()
        unit_type = self._get_type(nal_unit)
        if unit_type in self._syntax.slice_types and self._unit.stamp_ns is None:
            self._unit.stamp_ns = self._tail_stamp_ns
        if unit_type not in self._syntax.discarded_types:
            self._unit.nal_units.append(nal_unit)
            self._unit.size_bytes += len(nal_unit)
            self._unit.has_sequence_parameters |= unit_type == self._syntax.sequence_parameter_type

    def _ends_unit(self, nal_unit: bytes) -> bool:
        """Return whether a NAL unit, of which the header suffices, belongs to the next access unit."""
        if self._unit.stamp_ns is None or len(nal_unit) < _MIN_NAL_UNIT_BYTES:
            return False
        unit_type = self._get_type(nal_unit)
        if unit_type in self._syntax.slice_types:
            return self._is_first_slice(nal_unit)
        return unit_type in self._syntax.prefix_types

    def _finish_unit(self) -> AccessUnit:
        unit = self._unit
        self._unit = AccessUnit()
        if unit.has_sequence_parameters and self._has_divided_frames is None:
            self._has_divided_frames = False
        return unit

    def _get_type(self, nal_unit: bytes) -> int:
        return nal_unit[0] >> self._syntax.type_shift & self._syntax.type_mask

    def _is_first_slice(self, nal_unit: bytes) -> bool:
        """Return whether first_mb_in_slice is 0 (H.264), or first_slice_segment_in_pic_flag is set (H.265)."""
        return bool(nal_unit[self._syntax.header_bytes] & 0x80)
