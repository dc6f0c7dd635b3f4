"""JPEG segments, and decoding that writes nothing to stderr.

OpenCV lets libjpeg print a line for each corrupt image, and Pillow does not. Pillow's decoder is called without
its file parser, which warns of corrupt EXIF and applies a pixel limit that can only be changed process-wide.
"""

from __future__ import annotations

import re
import struct
from collections.abc import Iterator
from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image

from critcam_ros.errors import InputError

START_OF_IMAGE = b"\xff\xd8"
SIGNATURE = START_OF_IMAGE + b"\xff"
EXIF_PREFIX = b"Exif\0\0"
APP0 = 0xE0
APP1 = 0xE1
MAX_SEGMENT_COUNT = 10_000
_END_OF_IMAGE = b"\xff\xd9"
_START_OF_FRAME_MARKERS = set(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_LOSSLESS_MARKERS = {0xC3, 0xC7, 0xCB, 0xCF}
_INVALID_MARKERS_BEFORE_FRAME = {0xD8, 0xD9, 0xDA}  # SOI, EOI, SOS
# Like libjpeg, skip fill bytes, stuffed zeros and the markers that have no payload. Both must find the same frame
# header, because Pillow sizes libjpeg's row buffer from the width that is read here.
_NEXT_MARKER = re.compile(rb"\xff[^\x00\x01\xd0-\xd7\xff]")
_CMYK_LUMA_WEIGHTS = (4899, 9617, 1868)  # of red, green and blue in 14-bit fixed point, as in OpenCV's decoder


class Segment(NamedTuple):
    marker: int
    start: int  # offset of the marker in the file
    end: int
    payload: memoryview

    @property
    def is_exif(self) -> bool:
        return self.marker == APP1 and self.payload[: len(EXIF_PREFIX)] == EXIF_PREFIX


class JpegFile:
    """The header of a JPEG file, up to its start-of-frame segment. Raises InputError if it is corrupt or truncated."""

    def __init__(self, data: memoryview) -> None:
        self._data = data
        self.segments = list(_iterate_header_segments(data))
        frame_header = self.segments[-1]
        if len(frame_header.payload) < 6:
            raise InputError(f"the JPEG frame header has {len(frame_header.payload)} bytes; expected 6 or more")
        if data[-2:] != _END_OF_IMAGE and _END_OF_IMAGE not in bytes(data[frame_header.start :]):
            raise InputError(f"the JPEG is truncated: its {len(data)} bytes have no end-of-image marker")
        height, width, self._component_count = struct.unpack_from(">xHHB", frame_header.payload)
        self.size = width, height
        self._is_lossless = frame_header.marker in _LOSSLESS_MARKERS

    @property
    def exif_block(self) -> bytes | memoryview:
        """The TIFF structure in the first EXIF segment; empty if there is none."""
        return next((segment.payload[len(EXIF_PREFIX) :] for segment in self.segments if segment.is_exif), b"")

    def decode_grey(self, reduction: int = 1) -> np.ndarray:
        """Return the (height, width) uint8 luma, with each side divided by `reduction` (1, 2, 4 or 8), rounded up."""
        if self._component_count != 4:
            return self._decode("L", reduction)
        rgb = _convert_cmyk_to_rgb(self._decode("CMYK", reduction))
        return ((rgb @ np.array(_CMYK_LUMA_WEIGHTS, np.int32) + (1 << 13)) >> 14).astype(np.uint8)

    def decode(self, reduction: int = 1) -> np.ndarray:
        """Return the uint8 pixels, (height, width) grey or (height, width, 3) BGR, reduced as by `decode_grey`."""
        if self._component_count == 1:
            return self._decode("L", reduction)
        is_cmyk = self._component_count == 4
        rgb = _convert_cmyk_to_rgb(self._decode("CMYK", reduction)) if is_cmyk else self._decode("RGB", reduction)
        return cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR)

    def _decode(self, mode: str, reduction: int = 1) -> np.ndarray:
        if self._is_lossless:  # libjpeg scales in the DCT domain, which a lossless JPEG does not have
            reduction = 1
        width, height = (-(-side // reduction) for side in self.size)
        try:
            # The decoder's arguments are the output colour space, the file's (from its header) and the scale.
            return np.array(Image.frombytes(mode, (width, height), bytes(self._data), "jpeg", mode, "", reduction))
        except ValueError as error:
            raise InputError(f"the JPEG data is corrupt, truncated or not of 8 bits ({error})") from None


def _iterate_header_segments(data: memoryview) -> Iterator[Segment]:
    """Yield the segments up to and including the start of frame."""
    end = len(START_OF_IMAGE)
    for _ in range(MAX_SEGMENT_COUNT):
        match = _NEXT_MARKER.search(data, end)
        if match is None:
            raise InputError(f"the JPEG is truncated or corrupt: its {len(data)} bytes have no frame header")
        start = match.start()
        marker = data[start + 1]
        if marker in _INVALID_MARKERS_BEFORE_FRAME:
            raise InputError(f"the JPEG is corrupt: marker 0xFF{marker:X} at byte {start} precedes the frame header")
        end = start + 2 + max(int.from_bytes(data[start + 2 : start + 4], "big"), 2)
        yield Segment(marker, start, end, data[start + 4 : end])
        if marker in _START_OF_FRAME_MARKERS:
            return
    raise InputError(f"the JPEG is corrupt: it has no frame header in its first {MAX_SEGMENT_COUNT} segments")


def _convert_cmyk_to_rgb(cmyk: np.ndarray) -> np.ndarray:
    """Return (height, width, 3) uint8 RGB from Adobe's inverted CMYK, rounded as by OpenCV's decoder."""
    black = cmyk[..., 3:].astype(np.uint16)
    return (black - ((255 - cmyk[..., :3]) * black >> 8)).astype(np.uint8)
