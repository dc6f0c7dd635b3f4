"""The metadata of an image that its keyframe file keeps when the pixels are re-encoded."""

from __future__ import annotations

import zlib
from dataclasses import dataclass

from critcam_ros.io import jpeg, png
from critcam_ros.io.exif import ImageTag, decode_values
from critcam_ros.io.image_headers import ImageHeader

JPEG_XMP_PREFIX = b"http://ns.adobe.com/xap/1.0/\0"
JPEG_ICC_PREFIX = b"ICC_PROFILE\0"  # followed by the segment's number, from 1, and the segment count
PNG_XMP_PREFIX = b"XML:com.adobe.xmp\0"
MAX_BLOCK_BYTES = 4 * 2**20  # after decompression
_RIFF_HEADER_BYTES = 12
_MAX_WEBP_CHUNK_COUNT = 100


@dataclass(frozen=True)
class ImageMetadata:
    """The blocks as the source stores them; each is empty if absent. The keyframe writer resets their orientation."""

    exif: bytes | memoryview = b""  # a TIFF structure, without the prefix "Exif\0\0"
    xmp: bytes = b""  # the XML packet
    icc_profile: bytes = b""  # of the pixels that `EncodedImage.decode` returns
    is_transposed: bool = False  # whether decoding swaps the width and the height that the tags describe


def read_file_metadata(data: memoryview, header: ImageHeader) -> ImageMetadata:
    """Return the metadata of the image file in `data`, whose header is `header`."""
    exif_block = header.exif.block
    image_tags = decode_values(header.exif.image_tags)
    if header.suffix == ".jpg":
        xmp, icc_profile = _read_jpeg_blocks(data)
    elif header.suffix == ".png":
        xmp, icc_profile = _read_png_blocks(data)
    elif header.suffix == ".webp":
        chunks = _read_webp_chunks(data)
        exif_block = chunks.get(b"EXIF", b"").removeprefix(jpeg.EXIF_PREFIX)
        xmp = chunks.get(b"XMP ", b"")
        icc_profile = chunks.get(b"ICCP", b"")
    else:
        xmp = _convert_to_bytes(image_tags.get(ImageTag.XMP))
        icc_profile = _convert_to_bytes(image_tags.get(ImageTag.ICC_PROFILE))
    return ImageMetadata(exif_block, xmp, icc_profile, image_tags.get(ImageTag.ORIENTATION) in (5, 6, 7, 8))


def _read_jpeg_blocks(data: memoryview) -> tuple[bytes, bytes]:
    """Return the XMP packet and the ICC profile."""
    segments = jpeg.JpegFile(data).segments

    def find_payloads(prefix: bytes) -> list[bytes]:
        payloads = (segment.payload for segment in segments)
        return [bytes(payload[len(prefix) :]) for payload in payloads if payload[: len(prefix)] == prefix]

    icc_profile = b"".join(payload[2:] for payload in sorted(find_payloads(JPEG_ICC_PREFIX)))
    return next(iter(find_payloads(JPEG_XMP_PREFIX)), b""), icc_profile


def _read_png_blocks(data: memoryview) -> tuple[bytes, bytes]:
    """Return the XMP packet and the ICC profile."""
    xmp = b""
    icc_profile = b""
    for chunk in png.iterate_chunks(data):
        if not xmp and chunk.name == b"iTXt" and chunk.payload[: len(PNG_XMP_PREFIX)] == PNG_XMP_PREFIX:
            # The compression flag and method precede a null-terminated language and translated keyword.
            fields = bytes(chunk.payload[len(PNG_XMP_PREFIX) :])
            text = fields[2:].split(b"\0", 2)[-1]
            xmp = _decompress(text) if fields.startswith(b"\x01") else text
        elif not icc_profile and chunk.name == b"iCCP":
            # A null-terminated name and the compression method precede the profile.
            icc_profile = _decompress(bytes(chunk.payload).partition(b"\0")[2][1:])
    return xmp, icc_profile


def _read_webp_chunks(data: memoryview) -> dict[bytes, bytes]:
    """Return the payloads by chunk name."""
    chunks = {}
    offset = _RIFF_HEADER_BYTES
    for _ in range(_MAX_WEBP_CHUNK_COUNT):
        size_bytes = int.from_bytes(data[offset + 4 : offset + 8], "little")
        chunks[bytes(data[offset : offset + 4])] = bytes(data[offset + 8 : offset + 8 + size_bytes])
        offset += 8 + size_bytes + size_bytes % 2
    return chunks


def _decompress(data: bytes) -> bytes:
    """Return the content of a zlib stream; empty if it is corrupt or exceeds MAX_BLOCK_BYTES."""
    decompressor = zlib.decompressobj()
    try:
        content = decompressor.decompress(data, MAX_BLOCK_BYTES)
    except zlib.error:
        return b""
    return content if decompressor.eof else b""


def _convert_to_bytes(value: object) -> bytes:
    """Return the value of a TIFF field of type BYTE, UNDEFINED or ASCII; empty for any other."""
    if isinstance(value, str):
        return value.encode("latin-1")
    return value if isinstance(value, bytes) else b""
