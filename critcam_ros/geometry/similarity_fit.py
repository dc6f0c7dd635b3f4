"""The 2D similarity transform: what a zoom, digital stabilisation or a pan through a long lens does to an image."""

from __future__ import annotations

import numpy as np

from critcam_ros.geometry import plane_kernels


def fit_similarity(first: np.ndarray, second: np.ndarray, inlier_mask: np.ndarray) -> np.ndarray:
    """Return the (n,) squared residuals of the least-squares similarity of the inliers among (n, 2) points."""
    return plane_kernels.compute_similarity_residuals(first, second, inlier_mask)
