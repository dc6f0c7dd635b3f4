"""The grey images on which features are measured. The model is solved in their pixels."""

from __future__ import annotations

import math

import cv2
import numpy as np

from critcam_ros.export.contrast import stretch_contrast
from critcam_ros.frontend.working_image import convert_to_8_bit

VIDEO_PIXEL_COUNT = 520_000  # 960x540
PHOTO_PIXEL_COUNT = 1_500_000


def get_reduced_size(size: tuple[int, int], max_pixel_count: int) -> tuple[int, int]:
    """Return the (width, height) of the same aspect ratio with at most about `max_pixel_count` pixels."""
    scale = min(math.sqrt(max_pixel_count / math.prod(size)), 1)
    return round(size[0] * scale), round(size[1] * scale)


def make_grey_image(pixels: np.ndarray, max_pixel_count: int) -> np.ndarray:
    """Return the (height, width) uint8 image of uint8 or uint16 grey or BGR pixels, reduced by `get_reduced_size`."""
    grey = cv2.cvtColor(pixels, cv2.COLOR_BGR2GRAY) if pixels.ndim == 3 else pixels
    size = get_reduced_size((grey.shape[1], grey.shape[0]), max_pixel_count)
    while grey.shape[1] >= 2 * size[0]:  # halving is many times as fast as INTER_AREA by an arbitrary factor
        grey = cv2.resize(grey, (grey.shape[1] // 2, grey.shape[0] // 2))
    grey = cv2.resize(grey, size)
    stretched = stretch_contrast(grey)
    return convert_to_8_bit(grey if stretched is None else stretched)


def get_max_pixel_count(is_photo: bool) -> int:
    """Return the limit on the size of a feature image."""
    return PHOTO_PIXEL_COUNT if is_photo else VIDEO_PIXEL_COUNT
