"""Raw and compressed images, decoded without ROS and only to the resolution and channels that the caller needs."""

from __future__ import annotations

import re
from typing import Any, Protocol

import cv2
import numpy as np
from numpy.lib.stride_tricks import as_strided

from critcam_ros.errors import InputError
from critcam_ros.frontend.intensity_range import estimate_bit_depth_range
from critcam_ros.frontend.working_image import WORKING_PIXEL_COUNT
from critcam_ros.io.image_headers import check_size, decode_with_opencv, read_header
from critcam_ros.io.jpeg import JpegFile
from critcam_ros.io.metadata import ImageMetadata, read_file_metadata
from critcam_ros.io.png import PngFile
from critcam_ros.io.yuv import are_luma_and_chroma_swapped, convert_nv24_to_bgr

# The channel count and the conversion to BGR, by layout: the encoding's name without its bit depth.
_INTERLEAVED_LAYOUTS = {
    "mono": (1, None),
    "bgr": (3, None),
    "rgb": (3, cv2.COLOR_RGB2BGR),
    "bgra": (4, cv2.COLOR_BGRA2BGR),
    "rgba": (4, cv2.COLOR_RGBA2BGR),
    # OpenCV names a Bayer pattern from the second row and column.
    "bayer_rggb": (1, cv2.COLOR_BayerBG2BGR),
    "bayer_bggr": (1, cv2.COLOR_BayerRG2BGR),
    "bayer_gbrg": (1, cv2.COLOR_BayerGR2BGR),
    "bayer_grbg": (1, cv2.COLOR_BayerGB2BGR),
}
_BAYER_TO_GREY = {
    "bayer_rggb": cv2.COLOR_BayerBG2GRAY,
    "bayer_bggr": cv2.COLOR_BayerRG2GRAY,
    "bayer_gbrg": cv2.COLOR_BayerGR2GRAY,
    "bayer_grbg": cv2.COLOR_BayerGB2GRAY,
}
_YUV_TO_BGR = {
    "uyvy": cv2.COLOR_YUV2BGR_UYVY,
    "yuyv": cv2.COLOR_YUV2BGR_YUY2,
    "nv12": cv2.COLOR_YUV2BGR_NV12,
    "nv21": cv2.COLOR_YUV2BGR_NV21,
}
_PACKED_YUV_LAYOUTS = ("yuyv", "uyvy")  # by the index of the luma byte
_SEMI_PLANAR_ROW_RATIOS = {"nv12": 1.5, "nv21": 1.5, "nv24": 3}  # rows of both planes / rows of the luma plane
_ENCODING_ALIASES = {
    "8uc1": "mono8",
    "8uc3": "bgr8",
    "8uc4": "bgra8",
    "16uc1": "mono16",
    "16uc3": "bgr16",
    "16uc4": "bgra16",
    "yuv422": "uyvy",
    "yuv422_yuy2": "yuyv",
    "yuy2": "yuyv",
}
_JPEG_REDUCTIONS = (8, 4, 2)
_TRANSPORT_FORMAT_PATTERN = re.compile(r"\s*(\w+)\s*(?:;\s*(?:\w+ compressed\s*(\w*))?)?")
_VIDEO_CODEC_PATTERN = re.compile(r"h\.?26[456]|hevc|av1|vp[89]|theora|ffmpeg|mpeg")


class EncodedImage(Protocol):
    """One upright image. No method caches its result, and each raises InputError if the data cannot be decoded."""

    @property
    def size(self) -> tuple[int, int]:
        """The (width, height) in pixels at full resolution."""

    @property
    def memory_bytes(self) -> int:
        """The size of the data that this object keeps in memory."""

    def for_gate(self) -> np.ndarray:
        """Return the array for `Gate.process` that is cheapest to decode. It may be smaller than `size`."""

    def decode(self) -> np.ndarray:
        """Return the full-resolution pixels: (height, width) uint8 or uint16 grey, or (height, width, 3) uint8 BGR."""

    def get_original_file(self) -> tuple[bytes, str] | None:
        """Return the bytes and the suffix if the source is an upright JPEG or PNG file, otherwise None."""

    def read_metadata(self) -> ImageMetadata:
        """Return the EXIF, XMP and ICC blocks of the source. It is called only for keyframes."""


def picture_of(message: Any, topic: str = "") -> EncodedImage:
    """Return the image in an Image or CompressedImage message from rclpy or a bag. `topic` identifies depth images."""
    if hasattr(message, "format"):
        return CompressedPicture(message.data, message.format)
    if message.encoding.lower() in ("16uc1", "mono16") and "depth" in topic.lower():
        raise InputError(f"{topic} has depth images ({message.encoding}); choose the camera's image topic")
    is_big_endian = bool(message.is_bigendian)
    return RawImage(message.data, message.width, message.height, message.step, message.encoding, is_big_endian)


class RawImage:
    """The pixels of a sensor_msgs/Image, as a strided view of its data. `step` is the row length in bytes."""

    def __init__(self, data: Any, width: int, height: int, step: int, encoding: str, big_endian: bool = False) -> None:
        self.size = check_size(width, height)
        self._layout, bit_depth = _parse_encoding(encoding)
        is_semi_planar = self._layout in _SEMI_PLANAR_ROW_RATIOS
        if self._layout in _YUV_TO_BGR and (width % 2 or (is_semi_planar and height % 2)):
            raise InputError(f"the {encoding} image is {width}x{height}; chroma subsampling requires an even size")
        if is_semi_planar:
            row_ratio = _SEMI_PLANAR_ROW_RATIOS[self._layout]
            row_count = int(height * row_ratio)
            channel_count = 1
            if len(data) == width * row_count:  # unpadded; some drivers include the chroma in the step
                step = width
        else:
            row_count = height
            channel_count = 2 if self._layout in _YUV_TO_BGR else _INTERLEAVED_LAYOUTS[self._layout][0]
        sample_type = np.dtype("u1" if bit_depth == 8 else ">u2" if big_endian else "<u2")
        pixel_bytes = channel_count * sample_type.itemsize
        row_bytes = width * pixel_bytes
        if step < row_bytes:
            raise InputError(f"the step is {step} bytes; a row of {width} {encoding} pixels needs {row_bytes}")
        expected_bytes = step * (row_count - 1) + row_bytes
        if len(data) < expected_bytes:
            raise InputError(
                f"the data has {len(data)} bytes; a {width}x{height} {encoding} image needs {expected_bytes}"
            )
        self.memory_bytes = len(data)
        strides = step, pixel_bytes, sample_type.itemsize
        self._samples: np.ndarray = np.ndarray((row_count, width, channel_count), sample_type, data, 0, strides)
        if self._layout in _PACKED_YUV_LAYOUTS:
            luma_index = _PACKED_YUV_LAYOUTS.index(self._layout)
            if are_luma_and_chroma_swapped(self._samples[..., luma_index], self._samples[..., 1 - luma_index]):
                self._layout = _PACKED_YUV_LAYOUTS[1 - luma_index]

    def for_gate(self) -> np.ndarray:
        if self._layout in _SEMI_PLANAR_ROW_RATIOS:
            return self._samples[: self.size[1], :, 0]
        if self._layout in _YUV_TO_BGR:
            # Narrowing 16-bit words is several times as fast as copying every other byte.
            words = as_strided(self._samples[0, 0].view("<u2"), self._samples.shape[:2], self._samples.strides[:2])
            return (words >> 8 if self._layout == "uyvy" else words).astype(np.uint8)
        if self._layout in _BAYER_TO_GREY:
            return cv2.cvtColor(self._get_native_samples(), _BAYER_TO_GREY[self._layout])
        if self._layout == "bgra" and self._samples.itemsize == 1:
            return self._samples
        return _convert_16_bit_colour_to_grey(self._convert_to_grey_or_bgr())

    def decode(self) -> np.ndarray:
        if self._layout == "nv24":  # a chroma row has twice the step of a luma row
            width, height = self.size
            chroma = as_strided(self._samples[height], (height, width, 2), (2 * self._samples.strides[0], 2, 1))
            return convert_nv24_to_bgr(self._samples[:height], chroma)
        if self._layout in _YUV_TO_BGR:
            return cv2.cvtColor(self._samples, _YUV_TO_BGR[self._layout])
        return _convert_colour_to_8_bit(self._convert_to_grey_or_bgr())

    def get_original_file(self) -> None:
        return None

    def read_metadata(self) -> ImageMetadata:
        return ImageMetadata()

    def _get_native_samples(self) -> np.ndarray:
        """Return the samples in the byte order and alignment that OpenCV requires."""
        return self._samples if self._samples.itemsize == 1 else np.require(self._samples, np.uint16, ["C", "A"])

    def _convert_to_grey_or_bgr(self) -> np.ndarray:
        """Return grey or BGR pixels at the source's bit depth."""
        samples = self._get_native_samples()
        channel_count, conversion = _INTERLEAVED_LAYOUTS[self._layout]
        if conversion is not None:
            return cv2.cvtColor(samples, conversion)
        return samples[..., 0] if channel_count == 1 else samples


class CompressedPicture:
    """The bytes of an image file. `format` is the field of that name in a sensor_msgs/CompressedImage."""

    def __init__(self, data: Any, format: str = "") -> None:
        self._data = np.frombuffer(data, np.uint8).data
        format = format.lower()
        if "compresseddepth" in format:
            raise InputError("the payload is a compressedDepth image; choose the camera's image topic")
        try:
            self.header = read_header(self._data)
        except InputError:
            if codec := _VIDEO_CODEC_PATTERN.search(format):
                raise InputError(f"the payload is {codec[0]} video, not JPEG or PNG: republish it decoded") from None
            raise
        self.size = self.header.upright_size
        self.memory_bytes = len(self._data)
        payload_layout = _parse_payload_layout(format)
        self._bayer_to_bgr = _INTERLEAVED_LAYOUTS[payload_layout][1] if payload_layout in _BAYER_TO_GREY else None
        self._is_red_blue_swapped = payload_layout in ("rgb", "rgba")

    def for_gate(self) -> np.ndarray:
        if self.header.suffix != ".jpg" or self._bayer_to_bgr is not None:
            return _convert_16_bit_colour_to_grey(self._decode_at_source_depth())
        width, height = self.size
        reductions = (factor for factor in _JPEG_REDUCTIONS if width * height >= WORKING_PIXEL_COUNT * factor**2)
        return apply_orientation(JpegFile(self._data).decode_grey(next(reductions, 1)), self.header.orientation)

    def decode(self) -> np.ndarray:
        return _convert_colour_to_8_bit(self._decode_at_source_depth())

    def get_original_file(self) -> tuple[bytes, str] | None:
        is_displayable = self.header.orientation == 1 and self._bayer_to_bgr is None and not self._is_red_blue_swapped
        if self.header.suffix in (".jpg", ".png") and is_displayable:
            return self._data.tobytes(), self.header.suffix
        return None

    def read_metadata(self) -> ImageMetadata:
        return read_file_metadata(self._data, self.header)

    def _decode_at_source_depth(self) -> np.ndarray:
        """Return upright grey or BGR pixels at the file's bit depth."""
        if self.header.suffix == ".jpg":
            image = JpegFile(self._data).decode()
        elif self.header.suffix == ".png":
            image = PngFile(self._data).decode()
        else:
            image = decode_with_opencv(self._data, self.header.suffix)
        if self._bayer_to_bgr is not None and image.ndim == 2:
            image = cv2.cvtColor(image, self._bayer_to_bgr)
        if self._is_red_blue_swapped and image.ndim == 3:
            image = cv2.cvtColor(image, cv2.COLOR_RGB2BGR)
        return apply_orientation(image, self.header.orientation)


def apply_orientation(image: np.ndarray, orientation: int) -> np.ndarray:
    """Return the upright version of a (height, width[, channels]) image stored with this EXIF orientation, 1 to 8."""
    if orientation > 4:
        image = cv2.transpose(image)
    flip_code = (None, 1, -1, 0)[(orientation - 1) % 4]
    return image if flip_code is None else cv2.flip(image, flip_code)


def _parse_payload_layout(format: str) -> str:
    """Return the layout of the array that the publisher passed to cv2.imencode, which takes colour as BGR.

    compressed_image_transport writes `<encoding>; <codec> compressed <target>`, with no target if it did not convert.
    """
    match = _TRANSPORT_FORMAT_PATTERN.match(format)
    encoding = (match[2] or match[1]) if match else ""
    if encoding.startswith("rgb") and "compressed" not in format:  # another publisher, whose file is a regular one
        return ""
    return encoding.rstrip("0123456789")


def _parse_encoding(encoding: str) -> tuple[str, int]:
    """Return the layout and the bit depth of a sensor_msgs/Image encoding."""
    name = _ENCODING_ALIASES.get(encoding.lower(), encoding.lower())
    if name in _PACKED_YUV_LAYOUTS or name in _SEMI_PLANAR_ROW_RATIOS:
        return name, 8
    match = re.fullmatch(r"([a-z_]+)(8|16)", name)
    if match and match[1] in _INTERLEAVED_LAYOUTS:
        return match[1], int(match[2])
    cause = "depth or other measurements" if re.match(r"\d+[fs]c", name) else "not supported"
    raise InputError(
        f"the encoding {encoding[:40]!r} is {cause}; expected mono, RGB(A), BGR(A), Bayer, YUYV, UYVY or NV12/21/24"
    )


def _convert_16_bit_colour_to_grey(image: np.ndarray) -> np.ndarray:
    return cv2.cvtColor(image, cv2.COLOR_BGR2GRAY) if image.ndim == 3 and image.itemsize == 2 else image


def _convert_colour_to_8_bit(image: np.ndarray) -> np.ndarray:
    return estimate_bit_depth_range(image).apply(image) if image.ndim == 3 and image.itemsize == 2 else image
