"""Coarse-to-fine optical flow between two views."""

from __future__ import annotations

import numpy as np

from critcam_ros.frontend.image_kernels import halve_padded_image, pad_image
from critcam_ros.frontend.patch_kernels import align_shifts
from critcam_ros.frontend.view import View

LEVEL_COUNT = 4
_LEVEL_SCALES = 0.5 ** np.arange(1, LEVEL_COUNT + 1, dtype=np.float32).reshape(-1, 1, 1)


def compute_flow(first: View, second: View, points: np.ndarray) -> np.ndarray:
    """Return where the (n, 2) float32 pixels `points` of `first` lie in `second`; NaN where they are lost."""
    first_pyramid = _get_pyramid(first)
    second_pyramid = _get_pyramid(second)
    level_points = (points + 1) * _LEVEL_SCALES - 0.5
    shifts = np.zeros(points.shape, np.float32)
    for level in reversed(range(LEVEL_COUNT)):
        is_lost = align_shifts(first_pyramid[level], second_pyramid[level], level_points[level], shifts)
        shifts += shifts
    shifts[is_lost] = np.nan
    return points + shifts


def _get_pyramid(view: View) -> list[np.ndarray]:
    """Return padded images from half the working size down. The view caches them."""
    if "flow" not in view.cache:
        pyramid = view.cache["flow"] = [pad_image(view.half_image)]
        for _ in range(LEVEL_COUNT - 1):
            pyramid.append(halve_padded_image(pyramid[-1]))
    return view.cache["flow"]
