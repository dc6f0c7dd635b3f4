"""Scale 16-bit pixels to the full range, because COLMAP and most viewers use only the high byte."""

from __future__ import annotations

import numpy as np

from critcam_ros.frontend.intensity_range import estimate_bit_depth_range, estimate_scene_range

_MAX_VALUE = 65_535


def stretch_contrast(pixels: np.ndarray) -> np.ndarray | None:
    """Return `(pixels - offset) * gain`, or None if the pixels are not uint16 or already use most of the range.

    The gain is an integer, and the offset is 0 unless the values lie on a pedestal, as those of a thermal camera do.
    """
    if pixels.dtype != np.uint16:
        return None
    scene_range = estimate_scene_range(pixels) if pixels.ndim == 2 else estimate_bit_depth_range(pixels)
    # That range excludes hot pixels, a fire or a cold sky, but is rounded up to a power of two.
    max_inlier = min(scene_range.offset + (256 << scene_range.shift_bits) - 1, _MAX_VALUE)
    is_inlier = (pixels >= scene_range.offset) & (pixels <= max_inlier)
    low = int(pixels.min(where=is_inlier, initial=_MAX_VALUE))
    high = int(pixels.max(where=is_inlier, initial=0))
    offset = low if 3 * low > high else 0
    gain = _MAX_VALUE // max(high - offset, 1)
    if gain == 1 or high <= low:
        return None
    return (np.clip(pixels, offset, min(offset + _MAX_VALUE // gain, _MAX_VALUE)) - np.uint16(offset)) * np.uint16(gain)
