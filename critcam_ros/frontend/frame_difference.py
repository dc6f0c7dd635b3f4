"""Estimate a small image shift from thumbnail differences, at a fifth of the cost of tracking."""

from __future__ import annotations

import math

import cv2
import numpy as np

from critcam_ros.frontend.image_kernels import crop_padding
from critcam_ros.frontend.view import View
from critcam_ros.frontend.working_image import halve_image
from critcam_ros.geometry.robust import compute_quantile

FULL_RANGE_SHIFT_PX = 15.0  # the shift that would change a cell by its whole intensity range
MIN_CELL_RANGE_GREY_LEVELS = 6  # a flatter cell shows no motion
MIN_CELL_COUNT = 20
SHIFT_QUANTILE = 0.7  # over the cells; the remainder may show moving objects
_GRADIENT_KERNEL = np.ones((3, 3), np.uint8)
MAX_IDENTICAL_DIFFERENCE = 2.0  # mean, in grey levels of the normalized image


class ShiftEstimator:
    """Compares later frames with `view`."""

    def __init__(self, view: View) -> None:
        self._thumbnail = halve_image(view.half_image)
        ranges = _average_4x4_blocks(cv2.morphologyEx(self._thumbnail, cv2.MORPH_GRADIENT, _GRADIENT_KERNEL))
        self._textured_mask = ranges >= MIN_CELL_RANGE_GREY_LEVELS
        if view.mask is not None:
            self._textured_mask &= _average_4x4_blocks(_average_4x4_blocks(view.mask)) == 255
        self._px_per_grey_level = FULL_RANGE_SHIFT_PX / ranges[self._textured_mask]

    def estimate_shift_px(self, view: View) -> float:
        """Return the shift in working pixels, valid up to about 3; infinite if there is too little texture.

        A change of exposure also counts as a shift.
        """
        if len(self._px_per_grey_level) < MIN_CELL_COUNT:
            return math.inf
        differences = _average_4x4_blocks(cv2.absdiff(halve_image(view.half_image), self._thumbnail))
        return compute_quantile(differences[self._textured_mask] * self._px_per_grey_level, SHIFT_QUANTILE)


def _average_4x4_blocks(image: np.ndarray) -> np.ndarray:
    return halve_image(halve_image(image))


def compute_identical_fraction(first: View, second: View) -> float:
    """Return the fraction of the image that is the same in both views, apart from exposure and noise."""
    if first.image.shape != second.image.shape:
        return 0.0
    differences = crop_padding(cv2.absdiff(first.normalized_half_image, second.normalized_half_image))
    return float(np.mean(halve_image(_average_4x4_blocks(differences.astype(np.float32))) < MAX_IDENTICAL_DIFFERENCE))
