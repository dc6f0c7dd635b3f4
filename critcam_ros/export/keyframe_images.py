"""Keyframes as image files, with the EXIF tags that photogrammetry software reads."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from critcam_ros.errors import InputError
from critcam_ros.export.contrast import stretch_contrast
from critcam_ros.export.exif_writer import serialize_exif
from critcam_ros.export.image_options import ImageOptions
from critcam_ros.export.keyframe_tags import (
    KeyframeTags,
    add_missing_tags,
    make_upright_exif,
    make_upright_xmp,
    scale_focal_plane_tags,
    scale_xmp_intrinsics,
)
from critcam_ros.export.metadata_segments import MAX_JPEG_EXIF_BYTES, insert_metadata
from critcam_ros.frontend.working_image import convert_to_8_bit
from critcam_ros.io import jpeg, png
from critcam_ros.io.exif import Exif, PhotoTag
from critcam_ros.io.image_headers import read_header
from critcam_ros.io.metadata import ImageMetadata
from critcam_ros.io.pixels import CompressedPicture, EncodedImage

JPEG_QUALITY = 95
THUMBNAIL_JPEG_QUALITY = 70
THUMBNAIL_SIDE_PX = 200
_MIN_SIDE_FOR_EMBEDDED_THUMBNAIL_PX = 1000  # a smaller image is cheap to decode again
_JPEG_REDUCTIONS = (8, 4, 2)
_ICC_COLOUR_SPACE_FIELD = slice(16, 20)
_DEFAULT_OPTIONS = ImageOptions()


class KeyframeFile(NamedTuple):
    suffix: str
    content: bytes
    raw_content: bytes = b""  # a PNG with the source's values, if those of `content` are scaled


def encode_keyframe(image: EncodedImage, tags: KeyframeTags, options: ImageOptions = _DEFAULT_OPTIONS) -> KeyframeFile:
    """Return the file of a keyframe, with the metadata of its source and those of `tags` that the source lacks.

    An upright JPEG or PNG that meets `options` is not re-encoded, unless it has 16-bit values that need scaling.
    `tags.camera` must be at the size `options.compute_size(image.size)`.
    """
    size = options.compute_size(image.size)
    content, source_suffix = image.get_original_file() or (b"", "")
    unscaled_content = b""
    if content and size == image.size and options.select_suffix(source_suffix) == source_suffix:
        unscaled_content = tag_keyframe_file(content, tags)
        if source_suffix != ".png" or (png_file := png.PngFile(memoryview(content))).bit_depth < 16:
            return KeyframeFile(source_suffix, unscaled_content)
        pixels = png_file.decode()
    else:
        pixels = image.decode()
    if size != image.size:
        pixels = cv2.resize(pixels, size, interpolation=cv2.INTER_AREA)
    suffix = options.select_suffix(source_suffix or (".jpg" if pixels.dtype == np.uint8 else ".png"))

    def encode(values: np.ndarray, file_suffix: str) -> bytes:
        return _encode_with_metadata(values, file_suffix, image.read_metadata(), image.size, tags)

    is_reduced_to_8_bit = suffix == ".jpg" and pixels.dtype == np.uint16
    scaled_pixels = convert_to_8_bit(pixels) if is_reduced_to_8_bit else stretch_contrast(pixels)
    if scaled_pixels is None:
        return KeyframeFile(suffix, unscaled_content or encode(pixels, suffix))
    return KeyframeFile(suffix, encode(scaled_pixels, suffix), unscaled_content or encode(pixels, ".png"))


def tag_keyframe_file(content: bytes, tags: KeyframeTags) -> bytes:
    """Return the JPEG or PNG with its own tags and the missing ones; unchanged if none is or its EXIF is corrupt.

    A PNG without EXIF gets none for the focal length alone, so that the files of a data set stay identical.
    """
    exif = read_header(memoryview(content)).exif
    if content.startswith(png.SIGNATURE) and not (exif.block or tags.fix or tags.capture_time):
        return content
    exif_block = _serialize_for_jpeg(exif) if add_missing_tags(exif, tags) else b""
    return insert_metadata(content, exif_block) if exif_block and not exif.is_corrupt else content


def read_thumbnail(path: Path, longer_side_px: int) -> bytes:
    """Return a JPEG thumbnail of a keyframe file: the embedded one if it has one, and empty if it is unreadable.

    `longer_side_px` is the keyframe's longer side, which selects the reduction at which it is decoded.
    """
    try:
        data = memoryview(path.read_bytes())
        header = read_header(data)
        if header.suffix != ".jpg":
            return _encode_thumbnail(CompressedPicture(data).decode())
        reductions = (factor for factor in _JPEG_REDUCTIONS if longer_side_px >= factor * THUMBNAIL_SIDE_PX)
        return header.exif.thumbnail or _encode_thumbnail(jpeg.JpegFile(data).decode(next(reductions, 1)))
    except (InputError, OSError):
        return b""


def _encode_thumbnail(pixels: np.ndarray) -> bytes:
    width, height = (max(round(side * THUMBNAIL_SIDE_PX / max(pixels.shape[:2])), 1) for side in pixels.shape[1::-1])
    # Two bilinear steps: averaging every pixel of a large frame would cost as much as encoding it.
    thumbnail = cv2.resize(cv2.resize(pixels, (2 * width, 2 * height)), (width, height))
    return _encode_jpeg(convert_to_8_bit(thumbnail), THUMBNAIL_JPEG_QUALITY)


def _encode_with_metadata(
    pixels: np.ndarray, suffix: str, metadata: ImageMetadata, source_size: tuple[int, int], tags: KeyframeTags
) -> bytes:
    """Return a JPEG or PNG of (height, width) grey or (height, width, 3) BGR pixels, resized from `source_size`."""
    is_jpeg = suffix == ".jpg"
    content = _encode_jpeg(pixels, JPEG_QUALITY) if is_jpeg else cv2.imencode(".png", pixels)[1].tobytes()
    height, width = pixels.shape[:2]
    exif = make_upright_exif(metadata, (width, height))
    xmp = make_upright_xmp(metadata.xmp)
    if (width, height) != source_size:
        scale_focal_plane_tags(exif, source_size, (width, height))
        xmp = scale_xmp_intrinsics(xmp, max(width, height) / max(source_size))
    add_missing_tags(exif, tags)
    if is_jpeg and max(width, height) >= _MIN_SIDE_FOR_EMBEDDED_THUMBNAIL_PX:
        exif.thumbnail = _encode_thumbnail(pixels)
    exif_block = _serialize_within_limit(exif, tags)
    has_valid_profile = metadata.icc_profile[_ICC_COLOUR_SPACE_FIELD] == (b"RGB " if pixels.ndim == 3 else b"GRAY")
    icc_profile = metadata.icc_profile if has_valid_profile else b""
    return insert_metadata(content, exif_block, xmp, icc_profile)


def _serialize_within_limit(exif: Exif, tags: KeyframeTags) -> bytes:
    """Return the block, omitting as far as necessary the thumbnail, the maker note and then the source's other tags."""
    if block := _serialize_for_jpeg(exif):
        return block
    exif.thumbnail = b""
    if block := _serialize_for_jpeg(exif):
        return block
    exif.photo_tags.pop(PhotoTag.MAKER_NOTE, None)
    if block := _serialize_for_jpeg(exif):
        return block
    exif = Exif()
    return _serialize_for_jpeg(exif) if add_missing_tags(exif, tags) else b""


def _serialize_for_jpeg(exif: Exif) -> bytes:
    """Return the block; empty if it exceeds a JPEG segment or has a value that cannot be encoded."""
    try:
        block = serialize_exif(exif)
    except Exception:  # Pillow's exception for a value that it cannot encode depends on the value and the version
        return b""
    return block if len(block) <= MAX_JPEG_EXIF_BYTES else b""


def _encode_jpeg(pixels: np.ndarray, quality: int) -> bytes:
    return cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, quality])[1].tobytes()
