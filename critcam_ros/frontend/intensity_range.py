"""The range of 16-bit counts that is mapped to 8 bits.

A visible-light sensor uses the low 10 to 16 bits. A thermal one uses a few hundred counts on an offset that drifts.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import cv2
import numpy as np

from critcam_ros.geometry.robust import compute_quantile

SAMPLE_COUNT = 4000
OUTLIER_FRACTION = 0.002  # at each end of the histogram: hot and dead pixels
MAX_NOISE_GREY_LEVELS = 5.0  # within what `View.corners` recognizes as noise
MIN_SIGNAL_SPAN_SIGMAS = 12.0  # noise alone spans 6 sigmas
MIN_OFFSET_RATIO = 0.5  # lowest / highest count; below it the counts are taken as proportional to the exposure
OFFSET_HEADROOM_RATIO = 1.25  # range / span of the scene, so that a drifting offset rarely changes the range
FENCE_WIDTH_RATIO = 2.0  # the distance beyond which counts are clipped / the span of the textured samples
MIN_TEXTURE_DETAIL_RATIO = 1.3  # coarse / fine detail; noise has the same at every scale
_TEXTURE_LAG_PX = 12
_NOISE_LAG_PX = 2  # demosaicing correlates adjacent pixels


class IntensityRange(NamedTuple):
    """grey level = (count - offset) >> shift_bits, saturated."""

    offset: int
    shift_bits: int

    def contains(self, low: int, high: int) -> bool:
        """Return whether no count from `low` to `high` saturates."""
        return self.offset <= low and high < self.offset + (256 << self.shift_bits)

    def apply(self, image: np.ndarray) -> np.ndarray:
        """Return the uint8 version of a uint16 image of any shape."""
        if self.offset:
            image = np.maximum(image, self.offset) - np.uint16(self.offset)
        return cv2.convertScaleAbs(image >> self.shift_bits)


def estimate_bit_depth_range(image: np.ndarray) -> IntensityRange:
    """Return the range from 0 to the highest bit that a uint16 image uses. It preserves colour and contrast."""
    return IntensityRange(0, _count_excess_bits(compute_quantile(image[::7, ::7].ravel(), 1 - OUTLIER_FRACTION)))


def estimate_scene_range(image: np.ndarray, previous: IntensityRange | None = None) -> IntensityRange:
    """Return the range that shows the texture of a uint16 (height, width[, channels]) image, but not its noise.

    `previous`, the range of the preceding frame, is kept while it fits, because a change disturbs tracking.
    """
    if min(image.shape[:2]) <= _TEXTURE_LAG_PX:
        return estimate_bit_depth_range(image)
    if image.ndim == 3:
        image = image[..., min(1, image.shape[2] - 1)]  # green
    samples, gradients, fine_details = _sample_image(image, _NOISE_LAG_PX)
    noise_sigma = _estimate_noise_sigma(fine_details)
    min_signal_span = MIN_SIGNAL_SPAN_SIGMAS * noise_sigma
    low, high = _find_count_limits(_select_scene_samples(samples, gradients))
    if high - low <= min_signal_span:  # the texture, if there is any, covers only a small area
        low, high = _find_count_limits(samples)
    _, _, coarse_details = _sample_image(image, _TEXTURE_LAG_PX)
    is_textured = coarse_details.mean() > MIN_TEXTURE_DETAIL_RATIO * fine_details.mean()
    noise_shift_bits = 0 if is_textured else _count_excess_bits(256 * noise_sigma / MAX_NOISE_GREY_LEVELS)
    fitted = _fit_range(low, high, noise_shift_bits)
    if previous is None or previous.shift_bits < noise_shift_bits:
        return fitted
    if not is_textured and high - low <= min_signal_span:  # a lens cap is no reason to raise the gain
        fitted = _fit_range(low, high, previous.shift_bits)
    return previous if previous.contains(low, high) and fitted.shift_bits >= previous.shift_bits - 1 else fitted


def _sample_image(image: np.ndarray, lag_px: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the (n,) counts on a grid, their (n,) gradient magnitudes, and their (rows, columns) details.

    A detail is the absolute diagonal Haar coefficient, which is 0 for a linear gradient and for row or column noise.
    """
    stride = math.isqrt(image.size // SAMPLE_COUNT) | 1
    sides = (slice(None, -lag_px, stride), slice(lag_px, None, stride))
    samples, right, below, diagonal = (image[rows, columns].astype(np.float32) for rows in sides for columns in sides)
    gradients = np.abs(right - samples) + np.abs(below - samples)
    return samples.ravel(), gradients.ravel(), np.abs(samples - right - below + diagonal)


def _estimate_noise_sigma(details: np.ndarray) -> float:
    """Return the noise in counts, from the smoother tiles. The mean detail of Gaussian noise is 1.6 sigmas."""
    tile_details = cv2.resize(details, (8, 8), interpolation=cv2.INTER_AREA)
    return compute_quantile(tile_details.ravel(), 0.25) / 1.6


def _select_scene_samples(samples: np.ndarray, gradients: np.ndarray) -> np.ndarray:
    """Return the (n,) samples without those far from the textured ones, such as a fire, a cold sky or a border."""
    textured_samples = samples[gradients >= compute_quantile(gradients, 0.75)]
    low = compute_quantile(textured_samples, 0.15)
    high = compute_quantile(textured_samples, 0.85)
    margin = FENCE_WIDTH_RATIO * (high - low)
    return samples[(samples >= low - margin) & (samples <= high + margin)]


def _find_count_limits(samples: np.ndarray) -> tuple[int, int]:
    return int(compute_quantile(samples, OUTLIER_FRACTION)), int(compute_quantile(samples, 1 - OUTLIER_FRACTION))


def _fit_range(low: int, high: int, min_shift_bits: int) -> IntensityRange:
    if low < MIN_OFFSET_RATIO * high or _count_excess_bits(high) <= min_shift_bits:
        return IntensityRange(0, max(_count_excess_bits(high), min_shift_bits))
    shift_bits = max(_count_excess_bits(OFFSET_HEADROOM_RATIO * (high - low)), min_shift_bits)
    return IntensityRange(max((low + high) // 2 - (128 << shift_bits), 0), shift_bits)


def _count_excess_bits(count: float) -> int:
    """Return how many bits beyond 8 are needed for `count`, at most 8."""
    return min(max(int(count).bit_length() - 8, 0), 8)
