"""The format, size and EXIF tags of an image file."""

from __future__ import annotations

import re
import struct
from dataclasses import dataclass

import cv2
import numpy as np

from critcam_ros.camera.model import MAX_SIDE_PX
from critcam_ros.errors import InputError
from critcam_ros.io import jpeg, png
from critcam_ros.io.exif import Exif, ImageTag

MAX_PIXEL_COUNT = 1 << 28
_SUFFIXES_BY_SIGNATURE = {
    jpeg.SIGNATURE: ".jpg",
    png.SIGNATURE: ".png",
    b"II*\0": ".tif",
    b"MM\0*": ".tif",
    b"BM": ".bmp",
    b"RIFF": ".webp",
    b"P5": ".pgm",
    b"P6": ".ppm",
}
_PNM_HEADER = re.compile(rb"P[56](?:\s|#[^\r\n]*[\r\n])+(\d{1,10})(?:\s|#[^\r\n]*[\r\n])+(\d{1,10})\s")
_MAX_PNM_HEADER_BYTES = 65_536
_BMP_CORE_HEADER_BYTES = 12  # OS/2's header, with 16-bit sides


@dataclass(frozen=True)
class ImageHeader:
    suffix: str
    stored_size: tuple[int, int]
    exif: Exif

    @property
    def orientation(self) -> int:
        """The EXIF orientation, 1 to 8, that remains to be applied after decoding."""
        if self.suffix == ".tif":  # OpenCV's TIFF decoder applies it
            return 1
        value = self.exif.image_tags.get(ImageTag.ORIENTATION)
        return value if isinstance(value, int) and 1 <= value <= 8 else 1

    @property
    def upright_size(self) -> tuple[int, int]:
        width, height = self.stored_size
        return (height, width) if self.orientation > 4 else (width, height)


def check_size(width: int, height: int) -> tuple[int, int]:
    """Return (width, height) in pixels, or raise InputError if they are outside the limits."""
    if not (0 < width <= MAX_SIDE_PX and 0 < height <= MAX_SIDE_PX and width * height <= MAX_PIXEL_COUNT):
        raise InputError(
            f"the image is {width}x{height}; expected 1 to {MAX_SIDE_PX} pixels per side "
            f"and at most {MAX_PIXEL_COUNT // 10**6} MP"
        )
    return width, height


def read_header(data: memoryview) -> ImageHeader:
    """Return the header of the image file in `data`. No pixels are decoded."""
    suffix = _detect_suffix(bytes(data[:8]))
    if suffix in (".jpg", ".png"):
        file = jpeg.JpegFile(data) if suffix == ".jpg" else png.PngFile(data)
        return ImageHeader(suffix, check_size(*file.size), Exif(file.exif_block))
    exif = Exif(data if suffix == ".tif" else b"")
    try:
        size = _read_tiff_size(exif) if suffix == ".tif" else _SIZE_READERS_BY_SUFFIX[suffix](data)
    except struct.error:
        size = None
    if size is None:
        raise InputError(f"the {suffix} data is corrupt or truncated: its header has no image size")
    return ImageHeader(suffix, check_size(*size), exif)


def decode_with_opencv(data: memoryview, suffix: str) -> np.ndarray:
    """Return the uint8 or uint16 pixels of an image file: (height, width) grey or (height, width, 3) BGR."""
    flags = cv2.IMREAD_ANYCOLOR | cv2.IMREAD_ANYDEPTH | cv2.IMREAD_IGNORE_ORIENTATION
    try:
        image = cv2.imdecode(np.frombuffer(data, np.uint8), flags)
    except cv2.error:
        image = None
    if image is None or image.dtype not in (np.uint8, np.uint16):
        raise InputError(f"the {suffix} data is corrupt, truncated or not of 8 or 16 bits")
    return image


def _detect_suffix(prefix: bytes) -> str:
    if not prefix:
        raise InputError("the image data is empty")
    for signature, suffix in _SUFFIXES_BY_SIGNATURE.items():
        if prefix.startswith(signature):
            return suffix
    raise InputError(f"the data starts with {prefix.hex(' ')}; expected a JPEG, PNG, TIFF, BMP, WebP or PNM image")


def _read_tiff_size(exif: Exif) -> tuple[int, int] | None:
    """Return the size after the orientation, which OpenCV's decoder applies."""
    width = exif.image_tags.get(ImageTag.WIDTH)
    height = exif.image_tags.get(ImageTag.HEIGHT)
    if not (isinstance(width, int) and isinstance(height, int)):
        return None
    return (height, width) if exif.image_tags.get(ImageTag.ORIENTATION) in (5, 6, 7, 8) else (width, height)


def _read_bmp_size(data: memoryview) -> tuple[int, int]:
    (header_bytes,) = struct.unpack_from("<I", data, 14)
    width, height = struct.unpack_from("<HH" if header_bytes == _BMP_CORE_HEADER_BYTES else "<ii", data, 18)
    return width, abs(height)  # a negative height means that the top row is first


def _read_webp_size(data: memoryview) -> tuple[int, int] | None:
    chunk_name = data[8:16]
    if chunk_name == b"WEBPVP8X":
        return int.from_bytes(data[24:27], "little") + 1, int.from_bytes(data[27:30], "little") + 1
    if chunk_name == b"WEBPVP8L":
        (bits,) = struct.unpack_from("<I", data, 21)
        return (bits & 0x3FFF) + 1, (bits >> 14 & 0x3FFF) + 1
    if chunk_name == b"WEBPVP8 ":
        width, height = struct.unpack_from("<HH", data, 26)
        return width & 0x3FFF, height & 0x3FFF
    return None


def _read_pnm_size(data: memoryview) -> tuple[int, int] | None:
    match = _PNM_HEADER.match(data[:_MAX_PNM_HEADER_BYTES])
    return (int(match[1]), int(match[2])) if match else None


_SIZE_READERS_BY_SUFFIX = {
    ".bmp": _read_bmp_size,
    ".webp": _read_webp_size,
    ".pgm": _read_pnm_size,
    ".ppm": _read_pnm_size,
}
