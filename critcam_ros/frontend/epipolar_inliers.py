"""Verify matches by a robust fit of a fundamental matrix."""

from __future__ import annotations

import cv2
import numpy as np


def find_epipolar_inliers(
    first: np.ndarray, second: np.ndarray, threshold_px: float, confidence: float, max_iteration_count: int
) -> np.ndarray:
    """Return the (n,) inlier mask of matches between (n, 2) pixels, n >= 8. It is all False if no matrix fits."""
    try:
        fundamental, inlier_mask = cv2.findFundamentalMat(
            first, second, cv2.USAC_FAST, threshold_px, confidence, max_iteration_count
        )
    except cv2.error:  # USAC fails the assertion `!model.empty()` on some degenerate sets, such as a shifted lattice
        fundamental = None
    return np.zeros(len(first), bool) if fundamental is None else inlier_mask.ravel() > 0
