"""Lost H.264 reference frames, from gaps in `frame_num` (ITU-T H.264, 7.4.3).

FFmpeg replaces such a frame with a copy of the previous one and sets no flag, as after loss on an RTP link.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

_START_CODE = re.compile(b"\0\0\1")
_MAX_PARAMETER_SET_BYTES = 512
_SLICE_HEADER_BYTES = 16  # up to and including frame_num
_NON_IDR_SLICE = 1
_IDR_SLICE = 5
_SEQUENCE_PARAMETER_SET = 7
_INTRA_SLICE_TYPES = 2, 7
_PROFILES_WITHOUT_CHROMA_FIELDS = 66, 77, 88


@dataclass(frozen=True)
class _SequenceParameters:
    frame_num_bit_count: int
    has_colour_plane_id: bool
    allows_gaps: bool


class FrameGapDetector:
    """Checks the packets of one stream, in decoding order. `extradata` is an avcC record, Annex B data, or empty."""

    def __init__(self, extradata: bytes) -> None:
        self._parameters: _SequenceParameters | None = None
        self._expected_frame_nums: set[int] = set()  # empty if any value is valid
        is_avcc = len(extradata) > 8 and extradata[0] == 1
        self._length_byte_count = (extradata[4] & 3) + 1 if is_avcc else 0
        with suppress(EOFError):
            for unit in [memoryview(extradata)[8:]] if is_avcc else _split_units(memoryview(extradata), 0):
                self._update_parameters(unit)

    def detect_gap(self, packet: memoryview) -> bool:
        """Return whether a reference frame is missing between the previous packet and this one."""
        with suppress(EOFError):  # the decoder reports a truncated header
            for unit in _split_units(packet, self._length_byte_count):
                self._update_parameters(unit)
                if self._parameters and unit[0] & 0x1F in (_NON_IDR_SLICE, _IDR_SLICE):
                    return self._check_slice(unit, self._parameters)
        self._expected_frame_nums = set()
        return False

    def _update_parameters(self, unit: memoryview) -> None:
        if unit[0] & 0x1F == _SEQUENCE_PARAMETER_SET:
            self._parameters = _parse_sequence_parameters(_BitReader(unit[1:_MAX_PARAMETER_SET_BYTES]))

    def _check_slice(self, unit: memoryview, parameters: _SequenceParameters) -> bool:
        reader = _BitReader(unit[1:_SLICE_HEADER_BYTES])
        reader.skip_golomb_codes(1)  # first_mb_in_slice
        is_intra = reader.read_golomb_code() in _INTRA_SLICE_TYPES
        reader.skip_golomb_codes(1)  # pic_parameter_set_id
        reader.read_bits(2 * parameters.has_colour_plane_id)
        frame_num = reader.read_bits(parameters.frame_num_bit_count)
        has_gap = bool(self._expected_frame_nums) and frame_num not in self._expected_frame_nums
        self._expected_frame_nums = {frame_num}  # in a second field, or after a frame that is no reference
        if unit[0] & 0x60:  # nal_ref_idc
            self._expected_frame_nums.add((frame_num + 1) % (1 << parameters.frame_num_bit_count))
        if is_intra:  # it may restart the count, with memory_management_control_operation 5
            self._expected_frame_nums.add(1)
        return has_gap and not is_intra and not parameters.allows_gaps


def _split_units(data: memoryview, length_byte_count: int) -> Iterator[memoryview]:
    """Yield `data` from the start of each NAL unit. Units have a length prefix or, if its size is 0, a start code."""
    if not length_byte_count:
        yield from (data[match.end() :] for match in _START_CODE.finditer(data) if match.end() < len(data))
        return
    while len(data) > length_byte_count:
        yield data[length_byte_count:]
        data = data[length_byte_count + int.from_bytes(data[:length_byte_count], "big") :]


def _parse_sequence_parameters(reader: _BitReader) -> _SequenceParameters:
    profile = reader.read_bits(8)
    reader.read_bits(16)  # constraint flags, level_idc
    reader.skip_golomb_codes(1)  # seq_parameter_set_id
    has_colour_plane_id = False
    if profile not in _PROFILES_WITHOUT_CHROMA_FIELDS:
        is_444 = reader.read_golomb_code() == 3
        has_colour_plane_id = is_444 and bool(reader.read_bits(1))
        reader.skip_golomb_codes(2)  # bit depths
        reader.read_bits(1)  # qpprime_y_zero_transform_bypass_flag
        if reader.read_bits(1):
            _skip_scaling_lists(reader, 12 if is_444 else 8)
    frame_num_bit_count = reader.read_golomb_code() + 4
    order_count_type = reader.read_golomb_code()
    if order_count_type == 0:
        reader.skip_golomb_codes(1)
    elif order_count_type == 1:
        reader.read_bits(1)
        reader.skip_golomb_codes(2)
        reader.skip_golomb_codes(reader.read_golomb_code())
    reader.skip_golomb_codes(1)  # max_num_ref_frames
    return _SequenceParameters(frame_num_bit_count, has_colour_plane_id, allows_gaps=bool(reader.read_bits(1)))


def _skip_scaling_lists(reader: _BitReader, list_count: int) -> None:
    for list_index in range(list_count):
        if reader.read_bits(1):
            scale = 8
            for _ in range(16 if list_index < 6 else 64):
                code = reader.read_golomb_code()
                scale += (code + 1) // 2 if code % 2 else -code // 2
                if scale % 256 == 0:
                    break


class _BitReader:
    """Reads the payload of a NAL unit, and raises EOFError at its end."""

    def __init__(self, data: memoryview) -> None:
        payload = bytes(data).replace(b"\0\0\3", b"\0\0")  # emulation prevention
        self._value = int.from_bytes(payload, "big")
        self._bit_count = 8 * len(payload)

    def read_bits(self, count: int) -> int:
        if count > self._bit_count:
            raise EOFError
        self._bit_count -= count
        bits, self._value = divmod(self._value, 1 << self._bit_count)
        return bits

    def read_golomb_code(self) -> int:
        leading_zero_count = self._bit_count - self._value.bit_length()
        return self.read_bits(2 * leading_zero_count + 1) - 1

    def skip_golomb_codes(self, count: int) -> None:
        for _ in range(count):
            self.read_golomb_code()
