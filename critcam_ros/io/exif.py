"""EXIF blocks, decoded by Pillow after a bounds check.

Pillow reports a malformed entry through `warnings`, which can only be filtered for the whole process, and Pillow 9
copies the value of every entry however often the values overlap. It is therefore given only the valid entries.
"""

from __future__ import annotations

import struct
from functools import cached_property
from io import BytesIO
from typing import Any

from PIL import TiffTags
from PIL.TiffImagePlugin import ImageFileDirectory_v2 as Directory

MAX_ENTRY_COUNT = 1000  # per directory
MAX_VALUE_BYTES = 65_535  # per directory; a JPEG segment holds no more
TIFF_HEADER_BYTES = 8
ENTRY_BYTES = 12
_TIFF_HEADERS = (b"II*\0", b"MM\0*")
_INLINE_VALUE_BYTES = 4
_BYTES_BY_FIELD_TYPE = {1: 1, 2: 1, 3: 2, 4: 4, 5: 8, 6: 1, 7: 1, 8: 2, 9: 4, 10: 8, 11: 4, 12: 8, 13: 4}
_STRING_FIELD_TYPES = (TiffTags.BYTE, TiffTags.ASCII, TiffTags.UNDEFINED)


class ImageTag:
    """Tags of IFD0 and IFD1. PIL.ExifTags has such names only from Pillow 9.3."""

    WIDTH = 0x0100
    HEIGHT = 0x0101
    COMPRESSION = 0x0103
    MAKE = 0x010F
    MODEL = 0x0110
    ORIENTATION = 0x0112
    THUMBNAIL_OFFSET = 0x0201
    THUMBNAIL_LENGTH = 0x0202
    XMP = 0x02BC
    PHOTO_DIRECTORY = 0x8769
    ICC_PROFILE = 0x8773
    GPS_DIRECTORY = 0x8825


class PhotoTag:
    """Tags of the Exif IFD."""

    EXIF_VERSION = 0x9000
    DATE_TIME_ORIGINAL = 0x9003
    OFFSET_TIME_ORIGINAL = 0x9011
    FOCAL_LENGTH = 0x920A
    MAKER_NOTE = 0x927C
    SUB_SEC_TIME = 0x9290
    SUB_SEC_TIME_ORIGINAL = 0x9291
    PIXEL_X_DIMENSION = 0xA002
    PIXEL_Y_DIMENSION = 0xA003
    INTEROPERABILITY_DIRECTORY = 0xA005
    FOCAL_PLANE_X_RESOLUTION = 0xA20E
    FOCAL_PLANE_Y_RESOLUTION = 0xA20F
    FOCAL_PLANE_RESOLUTION_UNIT = 0xA210
    FOCAL_LENGTH_IN_35_MM_FILM = 0xA405
    BODY_SERIAL_NUMBER = 0xA431


class GpsTag:
    """Tags of the GPS IFD."""

    VERSION_ID = 0
    LATITUDE_REF = 1
    LATITUDE = 2
    LONGITUDE_REF = 3
    LONGITUDE = 4
    ALTITUDE_REF = 5
    ALTITUDE = 6
    MAP_DATUM = 18


class Exif:
    """The directories (IFDs) of an EXIF block or a TIFF file, each a mapping from tag to value, parsed on first use.

    A directory that is absent is empty. Corrupt entries are omitted and set `is_corrupt`; nothing raises.
    """

    def __init__(self, block: bytes | memoryview = b"") -> None:
        self.block = block
        self.byte_order = "<" if block[:2] == b"II" else ">"
        self.tiff_signature = _TIFF_HEADERS[self.byte_order == ">"]
        has_header = len(block) >= TIFF_HEADER_BYTES and block[:4] == self.tiff_signature
        self._first_offset = self._unpack("I", 4)[0] if has_header else None
        self.is_corrupt = len(block) > 0 and not has_header  # covers the directories that have been parsed
        self.maker_note_offset = 0  # in the block; set when `photo_tags` is parsed

    @cached_property
    def image_tags(self) -> Directory:
        return self._read_directory(self._first_offset)

    @cached_property
    def photo_tags(self) -> Directory:
        return self._read_subdirectory(self.image_tags, ImageTag.PHOTO_DIRECTORY)

    @cached_property
    def gps_tags(self) -> Directory:
        return self._read_subdirectory(self.image_tags, ImageTag.GPS_DIRECTORY)

    @cached_property
    def interoperability_tags(self) -> Directory:
        return self._read_subdirectory(self.photo_tags, PhotoTag.INTEROPERABILITY_DIRECTORY)

    @cached_property
    def thumbnail_tags(self) -> Directory:
        return self._read_directory(self.image_tags.next)

    @cached_property
    def thumbnail(self) -> bytes:
        """The embedded JPEG thumbnail; empty if there is none."""
        offset = self.thumbnail_tags.get(ImageTag.THUMBNAIL_OFFSET)
        length = self.thumbnail_tags.get(ImageTag.THUMBNAIL_LENGTH)
        if isinstance(offset, int) and isinstance(length, int) and 0 < offset < offset + length <= len(self.block):
            return bytes(self.block[offset : offset + length])
        return b""

    def _read_subdirectory(self, parent: Directory, pointer_tag: int) -> Directory:
        return self._read_directory(parent.get(pointer_tag), pointer_tag)

    def _read_directory(self, offset: object, group: int | None = None) -> Directory:
        """Return the directory at `offset`. `group` is the tag that points to it, and selects Pillow's tag table."""
        directory = Directory(self.tiff_signature + bytes(4), group=group)
        if isinstance(offset, int) and offset > 0:
            directory.load(BytesIO(self._copy_valid_entries(offset, group)))
        return directory

    def _copy_valid_entries(self, offset: int, group: int | None) -> bytes:
        """Return a self-contained directory, at offset 0, with the valid entries of the one at `offset`."""
        entries: dict[int, tuple[int, int, bytes]] = {}
        remaining_bytes = min(len(self.block), MAX_VALUE_BYTES)
        next_offset = 0
        try:
            (entry_count,) = self._unpack("H", offset)
            for index in range(min(entry_count, MAX_ENTRY_COUNT)):
                entry_offset = offset + 2 + ENTRY_BYTES * index
                tag, field_type, value_count, value_offset = self._unpack("HHII", entry_offset)
                value_bytes = value_count * _BYTES_BY_FIELD_TYPE.get(field_type, 0)
                if value_bytes <= _INLINE_VALUE_BYTES:
                    value_offset = entry_offset + 8
                elif value_bytes <= min(remaining_bytes, len(self.block) - value_offset):
                    remaining_bytes -= value_bytes
                    if (group, tag) == (ImageTag.PHOTO_DIRECTORY, PhotoTag.MAKER_NOTE):
                        self.maker_note_offset = value_offset
                else:
                    self.is_corrupt = True
                    continue
                is_array = value_count > 1 and field_type not in _STRING_FIELD_TYPES
                if value_bytes and not (is_array and TiffTags.lookup(tag, group).length == 1):
                    value = bytes(self.block[value_offset : value_offset + value_bytes])
                    entries[tag] = field_type, value_count, value
            (next_offset,) = self._unpack("I", offset + 2 + ENTRY_BYTES * entry_count)
        except struct.error:
            self.is_corrupt = True
        return self._pack_directory(entries, next_offset)

    def _pack_directory(self, entries: dict[int, tuple[int, int, bytes]], next_offset: int) -> bytes:
        table = bytearray(self._pack("H", len(entries)))
        values = bytearray()
        values_offset = 2 + ENTRY_BYTES * len(entries) + 4
        for tag, (field_type, value_count, value) in entries.items():
            if len(value) <= _INLINE_VALUE_BYTES:
                table += self._pack("HHI4s", tag, field_type, value_count, value)
            else:
                table += self._pack("HHII", tag, field_type, value_count, values_offset + len(values))
                values += value
        return bytes(table + self._pack("I", next_offset) + values)

    def _unpack(self, layout: str, offset: int) -> tuple[Any, ...]:
        return struct.unpack_from(self.byte_order + layout, self.block, offset)

    def _pack(self, layout: str, *values: int | bytes) -> bytes:
        return struct.pack(self.byte_order + layout, *values)


def decode_values(directory: Directory) -> dict[int, Any]:
    """Return the values by tag. Pillow wraps some single values in a tuple, depending on its version; this does not."""
    return {
        tag: value[0] if isinstance(value, tuple) and len(value) == 1 else value for tag, value in directory.items()
    }
