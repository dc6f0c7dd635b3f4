"""PNG chunks, and decoding that gives OpenCV's pixels but writes nothing to stderr.

OpenCV lets libpng print a line for each corrupt image, and Pillow does not. Pillow's decoder is called without its
file parser, which ignores the CRC of the pixel data and reduces 16-bit colour to 8 bits.
"""

from __future__ import annotations

import struct
import zlib
from collections.abc import Iterator
from itertools import takewhile
from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image

from critcam_ros.errors import InputError

SIGNATURE = b"\x89PNG\r\n\x1a\n"
HEADER_BYTES = 33  # the signature and the IHDR chunk
_IHDR = struct.Struct(">IIBBBBB")
_PALETTE_COLOUR_TYPE = 3
_DIRECT_COLOUR_TYPES = (0, 2, 6)
_MAX_PALETTE_BYTES = 3 * 256
_CHANNELS_BY_COLOUR_TYPE = {0: 1, 2: 3, 3: 1, 4: 2, 6: 4}
_BIT_DEPTHS_BY_COLOUR_TYPE = {0: (1, 2, 4, 8, 16), 2: (8, 16), 3: (1, 2, 4, 8), 4: (8, 16), 6: (8, 16)}
_MODES_BY_CHANNEL_COUNT = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}


class Chunk(NamedTuple):
    name: bytes
    payload: memoryview
    crc: int

    def get_verified_payload(self) -> memoryview:
        """Return the payload, or raise InputError if it does not match the CRC."""
        if zlib.crc32(self.payload, zlib.crc32(self.name)) != self.crc:
            raise InputError(f"the PNG is corrupt: its {self.name.decode()} chunk fails the CRC check")
        return self.payload


class PngFile:
    """The header of a PNG file. Raises InputError if it is corrupt or truncated."""

    def __init__(self, data: memoryview) -> None:
        self._data = data
        header = next(iterate_chunks(data))
        if header.name != b"IHDR" or len(header.payload) != _IHDR.size:
            raise InputError(f"the PNG is corrupt: its first chunk is {header.name.decode()}; expected a 13-byte IHDR")
        fields = _IHDR.unpack(header.get_verified_payload())
        width, height, self.bit_depth, self._colour_type, compression, filter_method, self._interlace_method = fields
        is_valid_depth = self.bit_depth in _BIT_DEPTHS_BY_COLOUR_TYPE.get(self._colour_type, ())
        if not is_valid_depth or compression or filter_method or self._interlace_method > 1:
            raise InputError(f"the PNG is corrupt: its IHDR chunk has the invalid values {fields}")
        self.size = width, height

    @property
    def is_8_bit_direct(self) -> bool:
        """Whether the stored samples are 8-bit grey, RGB or RGBA values."""
        return self.bit_depth == 8 and self._colour_type in _DIRECT_COLOUR_TYPES

    @property
    def exif_block(self) -> bytes | memoryview:
        """The TIFF structure in an eXIf chunk before the pixel data; empty if there is none."""
        chunks = takewhile(lambda chunk: chunk.name != b"IDAT", iterate_chunks(self._data))
        return next((chunk.payload for chunk in chunks if chunk.name == b"eXIf"), b"")

    def decode(self) -> np.ndarray:
        """Return uint8 or uint16 pixels without alpha: (height, width) if plain grey, else (height, width, 3) BGR."""
        chunks = list(iterate_chunks(self._data))
        # Pillow accepts a zlib stream that ends before the last row, so the end is hidden by dropping a checksum byte.
        # The other three must stay: Pillow stops when its input is consumed, even if zlib has output pending.
        samples = self._decode_samples(_join_payloads(chunks, b"IDAT")[:-1])
        if self._colour_type == _PALETTE_COLOUR_TYPE:
            # As in libpng, an index beyond the palette is black.
            palette = _join_payloads(chunks, b"PLTE")[:_MAX_PALETTE_BYTES].ljust(_MAX_PALETTE_BYTES, b"\0")
            samples = np.frombuffer(palette, np.uint8).reshape(-1, 3)[samples[..., 0]]
        elif self.bit_depth < 8:
            samples = samples * (255 // ((1 << self.bit_depth) - 1))
        channel_count = samples.shape[2]
        if channel_count == 1:
            return samples[..., 0].copy()
        if channel_count == 2:
            return cv2.cvtColor(samples[..., 0], cv2.COLOR_GRAY2BGR)
        return cv2.cvtColor(samples, cv2.COLOR_RGB2BGR if channel_count == 3 else cv2.COLOR_RGBA2BGR)

    def _decode_samples(self, compressed: bytes) -> np.ndarray:
        """Return the stored samples as a (height, width, channels) uint8 or uint16 array."""
        channel_count = _CHANNELS_BY_COLOUR_TYPE[self._colour_type]
        mode = _MODES_BY_CHANNEL_COUNT[channel_count]
        if self.bit_depth < 8:
            return self._run_decoder(compressed, "P", f"P;{self.bit_depth}")
        if self.bit_depth == 8:
            return self._run_decoder(compressed, mode, mode)
        # Pillow has no 16-bit image of several channels. Its pixels have up to four bytes, which hold two samples.
        if byte_mode := _MODES_BY_CHANNEL_COUNT.get(2 * channel_count):
            return self._run_decoder(compressed, byte_mode, byte_mode).view(">u2").astype(np.uint16)
        high_bytes = self._run_decoder(compressed, mode, f"{mode};16B")
        low_bytes = self._run_decoder(compressed, mode, f"{mode};16L")
        return high_bytes.astype(np.uint16) << 8 | low_bytes

    def _run_decoder(self, compressed: bytes, mode: str, raw_mode: str) -> np.ndarray:
        """Return a (height, width, channels) uint8 array in Pillow's `mode`, from rows stored in `raw_mode`."""
        try:
            image = Image.frombytes(mode, self.size, compressed, "zip", raw_mode, self._interlace_method)
        except ValueError as error:
            raise InputError(f"the PNG's pixel data is corrupt or truncated ({error})") from None
        return np.atleast_3d(np.asarray(image))


def iterate_chunks(data: memoryview) -> Iterator[Chunk]:
    """Yield the chunks up to and including IEND."""
    offset = len(SIGNATURE)
    name = b""
    while name != b"IEND":
        end = offset + 12 + int.from_bytes(data[offset : offset + 4], "big")
        name = bytes(data[offset + 4 : offset + 8])
        if end > len(data) or not name.isalpha():
            raise InputError(f"the PNG is truncated or corrupt: no complete chunk at byte {offset} of {len(data)}")
        yield Chunk(name, data[offset + 8 : end - 4], int.from_bytes(data[end - 4 : end], "big"))
        offset = end


def _join_payloads(chunks: list[Chunk], name: bytes) -> bytes:
    payload = b"".join(chunk.get_verified_payload() for chunk in chunks if chunk.name == name)
    if not payload:
        raise InputError(f"the PNG is corrupt: it has no {name.decode()} chunk")
    return payload
