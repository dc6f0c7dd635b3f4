"""Insert EXIF, XMP and ICC blocks into JPEG and PNG files without touching the compressed pixels."""

from __future__ import annotations

import hashlib
import zlib

from critcam_ros.io import jpeg, png
from critcam_ros.io.metadata import JPEG_ICC_PREFIX, JPEG_XMP_PREFIX, MAX_BLOCK_BYTES, PNG_XMP_PREFIX

_MAX_JPEG_PAYLOAD_BYTES = 65_535 - 2
MAX_JPEG_EXIF_BYTES = _MAX_JPEG_PAYLOAD_BYTES - len(jpeg.EXIF_PREFIX)
_JPEG_PART_BYTES = 65_000  # of a block that spans several segments
_APP2 = 0xE2
_EXTENDED_XMP_PREFIX = b"http://ns.adobe.com/xmp/extension/\0"
_EXTENDED_XMP_REFERENCE = (
    b'<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">'
    b'<rdf:Description rdf:about="" xmlns:xmpNote="http://ns.adobe.com/xmp/note/" xmpNote:HasExtendedXMP="%b"/>'
    b"</rdf:RDF></x:xmpmeta>"
)


def insert_metadata(content: bytes, exif_block: bytes, xmp: bytes = b"", icc_profile: bytes = b"") -> bytes:
    """Return the JPEG or PNG with those blocks that are not empty.

    `exif_block`, of at most MAX_JPEG_EXIF_BYTES, replaces the file's own. The file must not have the other blocks.
    """
    if len(icc_profile) > MAX_BLOCK_BYTES:
        icc_profile = b""
    insert = _insert_png_chunks if content.startswith(png.SIGNATURE) else _insert_jpeg_segments
    return insert(content, exif_block, xmp, icc_profile)


def pack_png_chunk(name: bytes, payload: bytes) -> bytes:
    """Return a PNG chunk as it is stored: length, name, payload and CRC."""
    crc = zlib.crc32(payload, zlib.crc32(name))
    return b"".join((len(payload).to_bytes(4, "big"), name, payload, crc.to_bytes(4, "big")))


def _insert_png_chunks(content: bytes, exif_block: bytes, xmp: bytes, icc_profile: bytes) -> bytes:
    header, *other_chunks = png.iterate_chunks(memoryview(content))
    chunks = [(header.name, bytes(header.payload))]
    if exif_block:
        chunks.append((b"eXIf", exif_block))
    if xmp:
        chunks.append((b"iTXt", PNG_XMP_PREFIX + bytes(4) + xmp))  # uncompressed, with no language or translation
    if icc_profile:
        chunks.append((b"iCCP", b"ICC profile\0\0" + zlib.compress(icc_profile)))
    chunks += [(chunk.name, bytes(chunk.payload)) for chunk in other_chunks if chunk.name != b"eXIf"]
    return png.SIGNATURE + b"".join(pack_png_chunk(name, payload) for name, payload in chunks)


def _insert_jpeg_segments(content: bytes, exif_block: bytes, xmp: bytes, icc_profile: bytes) -> bytes:
    segments = jpeg.JpegFile(memoryview(content)).segments
    if existing := next((segment for segment in segments if segment.is_exif), None):
        start = existing.start
        end = existing.end
    else:  # a JFIF segment must stay first
        start = end = segments[0].end if segments[0].marker == jpeg.APP0 else len(jpeg.START_OF_IMAGE)
    new_segments = [_pack_jpeg_segment(jpeg.APP1, jpeg.EXIF_PREFIX + exif_block)] if exif_block else []
    new_segments += [_pack_jpeg_segment(jpeg.APP1, payload) for payload in _split_xmp(xmp)]
    icc_parts = _split_block(icc_profile).values()
    for number, part in enumerate(icc_parts, 1):
        new_segments.append(_pack_jpeg_segment(_APP2, JPEG_ICC_PREFIX + bytes((number, len(icc_parts))) + part))
    return b"".join((content[:start], *new_segments, content[end:]))


def _split_xmp(xmp: bytes) -> list[bytes]:
    """Return the APP1 payloads of a packet. One that exceeds a segment is Extended XMP (XMP specification, part 3)."""
    if len(JPEG_XMP_PREFIX) + len(xmp) <= _MAX_JPEG_PAYLOAD_BYTES:
        return [JPEG_XMP_PREFIX + xmp] if xmp else []
    guid = hashlib.md5(xmp, usedforsecurity=False).hexdigest().upper().encode()
    prefix = _EXTENDED_XMP_PREFIX + guid + len(xmp).to_bytes(4, "big")
    parts = (prefix + offset.to_bytes(4, "big") + part for offset, part in _split_block(xmp).items())
    return [JPEG_XMP_PREFIX + _EXTENDED_XMP_REFERENCE % guid, *parts]


def _split_block(block: bytes) -> dict[int, bytes]:
    """Return the parts by their offset in `block`."""
    return {offset: block[offset : offset + _JPEG_PART_BYTES] for offset in range(0, len(block), _JPEG_PART_BYTES)}


def _pack_jpeg_segment(marker: int, payload: bytes) -> bytes:
    return bytes((0xFF, marker)) + (2 + len(payload)).to_bytes(2, "big") + payload
