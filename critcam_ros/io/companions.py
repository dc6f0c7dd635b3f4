"""Depth images and second cameras' images, which are recorded with the keyframes of the main camera."""

from __future__ import annotations

import struct
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from critcam_ros.camera.model import Camera
from critcam_ros.errors import InputError
from critcam_ros.io.image_headers import check_size, read_header
from critcam_ros.io.pixels import EncodedImage, picture_of
from critcam_ros.io.png import PngFile
from critcam_ros.io.timeline import estimate_period_ns

MATCH_PERIOD_RATIO = 0.6  # the nearest message is at most half a period away; the rest allows for jitter
_DEPTH_SAMPLE_TYPES = {"16uc1": "u2", "mono16": "u2", "32fc1": "f4", "64fc1": "f8"}
_COMPRESSED_DEPTH_HEADER = struct.Struct("<iff")  # the format, and A and B of depth = A / (value - B)


class RawDepthImage:
    """The values of a sensor_msgs/Image with one of the encodings in _DEPTH_SAMPLE_TYPES."""

    def __init__(self, message: Any) -> None:
        width, height = self.size = check_size(message.width, message.height)
        sample_type = np.dtype((">" if message.is_bigendian else "<") + _DEPTH_SAMPLE_TYPES[message.encoding.lower()])
        row_bytes = width * sample_type.itemsize
        self.memory_bytes = len(message.data)
        if message.step < row_bytes or self.memory_bytes < message.step * (height - 1) + row_bytes:
            raise InputError(
                f"the data has {self.memory_bytes} bytes and a step of {message.step}; "
                f"a {width}x{height} {message.encoding} image needs {height} rows of {row_bytes}"
            )
        strides = message.step, sample_type.itemsize
        self._values: np.ndarray = np.ndarray((height, width), sample_type, message.data, 0, strides)

    def read_values(self) -> np.ndarray:
        """Return the (height, width) values unchanged: by REP 118, uint16 millimetres or floating-point metres."""
        return self._values.astype(self._values.dtype.newbyteorder("="))


class CompressedDepthImage:
    """The values of a CompressedImage from compressed_depth_image_transport."""

    def __init__(self, message: Any) -> None:
        if "rvl" in message.format.lower():
            raise InputError(f"the format is {message.format[:40]!r}; expected compressedDepth png")
        self._data = np.frombuffer(message.data, np.uint8).data
        self._is_inverse_depth = message.format.lower().startswith("32f")
        self.size = read_header(self._data[_COMPRESSED_DEPTH_HEADER.size :]).upright_size
        self.memory_bytes = len(self._data)

    def read_values(self) -> np.ndarray:
        """Return (height, width) uint16 millimetres, or float32 metres with NaN where there is no depth."""
        values = PngFile(self._data[_COMPRESSED_DEPTH_HEADER.size :]).decode()
        if not self._is_inverse_depth:
            return values
        _, scale, offset = _COMPRESSED_DEPTH_HEADER.unpack_from(self._data)
        return (scale / (np.where(values > 0, values, np.nan) - offset)).astype(np.float32)


DepthImage = RawDepthImage | CompressedDepthImage


@dataclass(frozen=True)
class Companion:
    """An image of another topic, matched to a frame. `camera` is its own calibration, if that is known."""

    topic: str
    stamp_ns: int
    image: EncodedImage | DepthImage
    camera: Camera | None = None


def compute_match_tolerance_ns(stamps_ns: Iterable[int], tolerance_s: float) -> float:
    """Return how far a companion may be from its frame: `tolerance_s`, or more if its recent stamps are sparser."""
    return max(tolerance_s * 1e9, MATCH_PERIOD_RATIO * estimate_period_ns(stamps_ns))


def parse_companion_image(message: Any, topic: str) -> EncodedImage | DepthImage:
    """Return the image in an Image or CompressedImage, not yet decoded. An invalid message raises InputError."""
    if hasattr(message, "format"):
        is_depth = "compresseddepth" in message.format.lower()
        return CompressedDepthImage(message) if is_depth else picture_of(message)
    encoding = message.encoding.lower()
    is_depth = encoding in _DEPTH_SAMPLE_TYPES and (encoding != "mono16" or "depth" in topic.lower())
    return RawDepthImage(message) if is_depth else picture_of(message)
