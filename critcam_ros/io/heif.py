"""HEIF images (.heic, .heif, .hif), decoded by libheif."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO
from typing import Any

import numpy as np

from critcam_ros.errors import InputError
from critcam_ros.io.exif import Exif
from critcam_ros.io.image_headers import ImageHeader, check_size
from critcam_ros.io.metadata import ImageMetadata

_MAX_BOX_COUNT = 100


def is_heif(data: bytes | memoryview) -> bool:
    """Return whether `data` starts with the file type box of HEIF, which no other supported image format has."""
    return data[4:8] == b"ftyp"


class HeifImage:
    """The primary image of a HEIF file, as an EncodedImage.

    libheif joins the tiles and applies the container's rotation and mirroring. The EXIF orientation only repeats
    those, so it is not applied to the pixels.
    """

    def __init__(self, data: bytes | memoryview) -> None:
        _check_completeness(data)
        self._data = bytes(data)
        self.memory_bytes = len(data)
        with self._open() as file:
            width, height = file.size
            self._info = file.info
        self.size = check_size(width, height)
        exif = Exif((self._info.get("exif") or b"").removeprefix(b"Exif\0\0"))
        is_transposed = ImageHeader(".heic", self.size, exif).orientation > 4
        self.header = ImageHeader(".heic", (height, width) if is_transposed else self.size, exif)

    def for_gate(self) -> np.ndarray:
        return self.decode()

    def decode(self) -> np.ndarray:
        with self._open() as file:
            pixels = np.asarray(file)
        return np.ascontiguousarray(pixels[..., :3]) if pixels.ndim == 3 else pixels

    def get_original_file(self) -> None:
        return None

    def read_metadata(self) -> ImageMetadata:
        xmp = self._info.get("xmp") or b""
        icc_profile = self._info.get("icc_profile") or b""
        return ImageMetadata(self.header.exif.block, xmp, icc_profile, self.header.orientation > 4)

    @contextmanager
    def _open(self) -> Iterator[Any]:
        """Yield a new pillow_heif file, because one keeps its decoded pixels. Its errors become InputError."""
        import pillow_heif  # deferred: other formats do not require it

        try:
            yield pillow_heif.open_heif(BytesIO(self._data), bgr_mode=True)
        except (ValueError, EOFError, SyntaxError, RuntimeError, OSError, IndexError) as error:
            cause = " ".join(str(error).split())
            raise InputError(f"the HEIC data is corrupt, truncated or unsupported ({cause})") from None


def _check_completeness(data: bytes | memoryview) -> None:
    """Raise InputError if the file ends inside its `mdat` box. libheif would fill the missing tiles silently."""
    offset = 0
    for _ in range(_MAX_BOX_COUNT):
        size_bytes = int.from_bytes(data[offset : offset + 4], "big")
        if size_bytes == 1:  # a 64-bit size follows the name
            size_bytes = int.from_bytes(data[offset + 8 : offset + 16], "big")
        if data[offset + 4 : offset + 8] == b"mdat" and offset + size_bytes > len(data):
            raise InputError(f"the HEIC is truncated: it has {len(data)} bytes; expected {offset + size_bytes}")
        offset += size_bytes
