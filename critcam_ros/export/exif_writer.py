"""EXIF blocks, encoded by Pillow."""

from __future__ import annotations

import struct
from collections.abc import Mapping
from itertools import accumulate
from typing import Any

from PIL import TiffTags

from critcam_ros.io.exif import ENTRY_BYTES, TIFF_HEADER_BYTES, Directory, Exif, ImageTag, PhotoTag, decode_values

_JPEG_COMPRESSION = 6
_MAX_MAKER_NOTE_OFFSET = 8192  # the bytes before it are padding


def set_tags(directory: Directory, tags: Mapping[int, Any]) -> None:
    """Add or replace tags. Pillow derives each field type from the tag or the value, not from a replaced entry."""
    for tag, value in tags.items():
        directory.tagtype.pop(tag, None)
        directory[tag] = value


def set_missing_tags(directory: Directory, tags: Mapping[int, Any]) -> None:
    """Add those of `tags` that the directory does not have."""
    set_tags(directory, {tag: value for tag, value in tags.items() if tag not in directory})


def serialize_exif(exif: Exif) -> bytes:
    """Return the TIFF structure with all directories and the thumbnail of `exif`, whose offset tags are updated.

    `PIL.Image.Exif.tobytes` would drop the thumbnail, and the field types of the tags that it does not know.
    """
    # Most maker notes contain offsets from the TIFF header, so a note is valid only at its original offset.
    note = decode_values(exif.photo_tags).get(PhotoTag.MAKER_NOTE)
    note_offset = exif.maker_note_offset
    if not (isinstance(note, bytes) and TIFF_HEADER_BYTES <= note_offset <= _MAX_MAKER_NOTE_OFFSET):
        return _serialize_directories(exif, b"")
    exif.photo_tags[PhotoTag.MAKER_NOTE] = b"\0"  # a placeholder, which Pillow stores within the entry
    try:
        preamble = bytes(note_offset - TIFF_HEADER_BYTES) + note + bytes((note_offset + len(note)) % 2)
        block = bytearray(_serialize_directories(exif, preamble))
    finally:
        exif.photo_tags[PhotoTag.MAKER_NOTE] = note
    entry_index = sorted(exif.photo_tags).index(PhotoTag.MAKER_NOTE)
    entry_offset = exif.image_tags[ImageTag.PHOTO_DIRECTORY] + 2 + ENTRY_BYTES * entry_index
    struct.pack_into(exif.byte_order + "II", block, entry_offset + 4, len(note), note_offset)
    return bytes(block)


def _serialize_directories(exif: Exif, preamble: bytes) -> bytes:
    """Return the TIFF header, `preamble`, the directories and the thumbnail."""
    # Each directory after IFD0, with the directory and the tag that point to it.
    subdirectories = [
        (exif.photo_tags, exif.image_tags, ImageTag.PHOTO_DIRECTORY),
        (exif.interoperability_tags, exif.photo_tags, PhotoTag.INTEROPERABILITY_DIRECTORY),
        (exif.gps_tags, exif.image_tags, ImageTag.GPS_DIRECTORY),
    ]
    directories = [exif.image_tags]
    pointers = []
    for directory, parent, tag in subdirectories:
        if directory:
            directories.append(directory)
            pointers.append((parent, tag))
        else:
            parent.pop(tag, None)
    if exif.thumbnail:
        set_tags(exif.thumbnail_tags, {ImageTag.COMPRESSION: _JPEG_COMPRESSION})
        _set_long(exif.thumbnail_tags, ImageTag.THUMBNAIL_LENGTH, len(exif.thumbnail))
        directories.append(exif.thumbnail_tags)
        pointers.append((exif.thumbnail_tags, ImageTag.THUMBNAIL_OFFSET))

    # The size of a directory does not depend on the values of its pointers, so placeholders give the layout.
    for parent, tag in pointers:
        _set_long(parent, tag, 0)
    for directory in directories:
        _prepare_for_writing(directory)
    first_offset = TIFF_HEADER_BYTES + len(preamble)
    offsets = list(accumulate((len(directory.tobytes()) for directory in directories), initial=first_offset))
    for (parent, tag), offset in zip(pointers, offsets[1:], strict=False):
        _set_long(parent, tag, offsets[-1] if tag == ImageTag.THUMBNAIL_OFFSET else offset)

    block = bytearray(exif.tiff_signature + struct.pack(exif.byte_order + "I", first_offset) + preamble)
    for directory in directories:
        block += directory.tobytes(len(block))
    if exif.thumbnail:
        # IFD1 is linked from the field after IFD0's entries, which Pillow writes as 0.
        link_offset = first_offset + 2 + ENTRY_BYTES * len(exif.image_tags)
        struct.pack_into(exif.byte_order + "I", block, link_offset, offsets[-2])
    return bytes(block) + exif.thumbnail


def _set_long(directory: Directory, tag: int, value: int) -> None:
    directory.tagtype[tag] = TiffTags.LONG
    directory[tag] = value


def _prepare_for_writing(directory: Directory) -> None:
    """Decode every value, because Pillow does so on first access and writes only the decoded ones."""
    for tag, value in decode_values(directory).items():
        if isinstance(value, str) and not value.isascii():
            # Pillow would write each non-ASCII byte of a text field as "?".
            directory.tagtype[tag] = TiffTags.UNDEFINED
            directory[tag] = value.encode("latin-1") + b"\0"
