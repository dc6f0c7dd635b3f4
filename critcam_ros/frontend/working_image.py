"""Reduce an input image to the 8-bit grey working image on which all tracking runs."""

from __future__ import annotations

import math
from functools import lru_cache

import cv2
import numpy as np

from critcam_ros.camera.model import MAX_SIDE_PX
from critcam_ros.errors import InputError
from critcam_ros.frontend.image_kernels import downsample_to_grey
from critcam_ros.frontend.intensity_range import IntensityRange, estimate_scene_range

WORKING_PIXEL_COUNT = 58_000
MIN_WORKING_PIXEL_COUNT = 42_000
MAX_WORKING_PIXEL_COUNT = 80_000
MIN_SAMPLING_FACTOR = 3.5  # a larger image is sampled, as reading all of it costs more than tracking
MIN_SIDE = 32
MAX_ASPECT_RATIO = 16
_PIXEL_TYPES = (np.dtype(np.uint8), np.dtype(np.uint16))
_GREY_CONVERSIONS = {3: cv2.COLOR_BGR2GRAY, 4: cv2.COLOR_BGRA2GRAY}


@lru_cache(maxsize=16)
def get_working_size(width: int, height: int) -> tuple[int, int]:
    """Return the (width, height) at which images of this size are processed."""
    if min(width, height) < MIN_SIDE or max(width, height) > min(MAX_SIDE_PX, MAX_ASPECT_RATIO * min(width, height)):
        raise InputError(
            f"the image is {width}x{height}: sides must be {MIN_SIDE} to {MAX_SIDE_PX} pixels, "
            f"and within a factor of {MAX_ASPECT_RATIO} of each other"
        )
    pixel_count = width * height
    # Downscaling by a power of two is twenty times as fast as by any other factor.
    for factor in (1, 2, 4):
        is_large_enough = factor == 1 or pixel_count >= MIN_WORKING_PIXEL_COUNT * factor**2
        if is_large_enough and pixel_count <= MAX_WORKING_PIXEL_COUNT * factor**2:
            return round(width / factor), round(height / factor)
    scale = math.sqrt(pixel_count / WORKING_PIXEL_COUNT)
    return round(width / scale), round(height / scale)


def convert_to_8_bit(image: np.ndarray, intensity_range: IntensityRange | None = None) -> np.ndarray:
    """Return a uint8 image as it is, and a uint16 image mapped by `intensity_range` (default: its own scene's)."""
    if image.dtype != np.uint16:
        return image
    return (intensity_range or estimate_scene_range(image)).apply(image)


def check_image(image: np.ndarray) -> None:
    """Raise InputError unless `image` is a uint8 or uint16 grey, BGR or BGRA array of a supported size."""
    if not isinstance(image, np.ndarray) or image.dtype not in _PIXEL_TYPES:
        raise InputError(f"the image must be a uint8 or uint16 array, not {getattr(image, 'dtype', type(image))}")
    if image.ndim != 2 and (image.ndim != 3 or image.shape[2] not in (1, 3, 4)):
        raise InputError(f"the image must be grey, BGR or BGRA, not an array of shape {image.shape}")
    get_working_size(image.shape[1], image.shape[0])


def update_intensity_range(image: np.ndarray, previous: IntensityRange | None) -> IntensityRange | None:
    """Return the range for the next image of a stream: `previous`, unless it is a uint16 image that needs another."""
    check_image(image)
    return estimate_scene_range(image, previous) if image.itemsize == 2 else previous


def make_working_image(image: np.ndarray, intensity_range: IntensityRange | None = None) -> np.ndarray:
    """Return a new uint8 grey array of the working size, from a uint8 or uint16 grey, BGR or BGRA image."""
    check_image(image)
    width, height = get_working_size(image.shape[1], image.shape[0])
    image = convert_to_8_bit(image, intensity_range)
    if image.shape[1] >= MIN_SAMPLING_FACTOR * width:
        return downsample_to_grey(np.ascontiguousarray(image), height, width)
    if image.ndim == 3 and image.shape[2] > 1:
        image = cv2.cvtColor(image, _GREY_CONVERSIONS[image.shape[2]])
    if image.shape[1] > 2.1 * width:  # bilinear interpolation alone would skip pixels
        has_even_sides = not (image.shape[0] | image.shape[1]) & 1
        image = halve_image(image) if has_even_sides else cv2.resize(image, (2 * width, 2 * height))
    return cv2.resize(image, (width, height))


def halve_image(image: np.ndarray) -> np.ndarray:
    """Return the means of 2x2 blocks. An odd last row or column is dropped."""
    height, width = image.shape[:2]
    return cv2.resize(image[: height & ~1, : width & ~1], (width // 2, height // 2))
