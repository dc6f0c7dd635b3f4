"""An image or video file of the input, and what its header says."""

from __future__ import annotations

import mmap
from dataclasses import dataclass
from datetime import timezone
from functools import cached_property
from pathlib import Path

from critcam_ros.errors import InputError
from critcam_ros.io.exif import ImageTag, PhotoTag, decode_values
from critcam_ros.io.files.names import IMAGE_SUFFIXES, SECOND_NS
from critcam_ros.io.files.photo_tags import find_xmp_value, get_text, parse_capture_time_ns
from critcam_ros.io.heif import HeifImage, is_heif
from critcam_ros.io.pixels import CompressedPicture

MAX_IMAGE_FILE_BYTES = 1 << 30


@dataclass(frozen=True)
class FileSummary:
    """The values that selection and ordering need. Each keeps its default if it is absent or unreadable."""

    capture_ns: int | None = None  # since the Unix epoch
    duration_s: float = 0.0  # of a video
    size: tuple[int, int] | None = None  # (shorter side, longer side) of an image, in pixels
    device: tuple[str, ...] = ()  # make, model and serial number
    capture_id: str = ""  # shared by the bands of a multispectral capture
    band_name: str = ""


@dataclass(eq=False)
class MediaFile:
    path: Path
    name: str  # the path relative to the input directory
    band_files: tuple[MediaFile, ...] = ()  # all files of a multispectral capture, if this one represents it

    @cached_property
    def is_image(self) -> bool:
        return self.path.suffix.lower() in IMAGE_SUFFIXES

    @cached_property
    def size_bytes(self) -> int:
        """The file's size on first use. Raises OSError."""
        return self.path.stat().st_size

    @cached_property
    def summary(self) -> FileSummary:
        """The header's values, read on first use. The reader reports an unreadable file."""
        try:
            return self._summarize_image() if self.is_image else self._summarize_video()
        except (InputError, OSError):
            return FileSummary()

    def read_image(self) -> CompressedPicture | HeifImage:
        """Return the undecoded image, whose format is identified by content. Raises InputError or OSError."""
        self._check_image_file()
        return _parse_image(self.path.read_bytes())

    def _check_image_file(self) -> None:
        size_bytes = self.path.stat().st_size
        if not (self.path.is_file() and 0 < size_bytes <= MAX_IMAGE_FILE_BYTES):
            limit_mib = MAX_IMAGE_FILE_BYTES >> 20
            raise InputError(f"it has {size_bytes} bytes; expected a regular file of 1 byte to {limit_mib} MiB")

    def _summarize_image(self) -> FileSummary:
        self._check_image_file()
        with self.path.open("rb") as stream:  # mapped, so that only the pages of the header are read
            image = _parse_image(memoryview(mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ)))
        image_tags = image.header.exif.image_tags
        photo_tags = decode_values(image.header.exif.photo_tags)
        make = get_text(image_tags, ImageTag.MAKE)
        model = get_text(image_tags, ImageTag.MODEL)
        xmp = image.read_metadata().xmp if image.header.suffix in (".jpg", ".tif") else b""
        return FileSummary(
            capture_ns=parse_capture_time_ns(photo_tags),
            size=(min(image.size), max(image.size)),
            device=(make, model, get_text(photo_tags, PhotoTag.BODY_SERIAL_NUMBER)),
            capture_id=find_xmp_value(xmp, rb"Capture(?:UUID|Id)"),
            band_name=find_xmp_value(xmp, rb"BandName"),
        )

    def _summarize_video(self) -> FileSummary:
        from critcam_ros.io.video.container import get_duration_s, open_container, parse_creation_time  # loads PyAV

        if not self.path.is_file():
            return FileSummary()
        with open_container(self.path) as container:
            time = parse_creation_time(container)
            duration_s = get_duration_s(container)
        if time is None:
            return FileSummary(duration_s=duration_s)
        return FileSummary(round(time.replace(tzinfo=time.tzinfo or timezone.utc).timestamp()) * SECOND_NS, duration_s)


def _parse_image(data: bytes | memoryview) -> CompressedPicture | HeifImage:
    return HeifImage(data) if is_heif(data) else CompressedPicture(data)
