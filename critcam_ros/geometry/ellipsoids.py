"""Shape metrics of error ellipsoids (Michelini and Mayer, 2014)."""

from __future__ import annotations

import numpy as np

from critcam_ros.geometry.covariance_kernels import summarize_ellipsoids


def compute_pair_metrics(
    distances: np.ndarray, covariances: np.ndarray, noise_rad: float, mask: np.ndarray | None = None
) -> dict[str, float]:
    """Return the medians of roundness R, alternative roundness K, volume V, sphericity S and distance D, and R_mean.

    Args:
        distances: (n,) from the first camera, in baselines.
        covariances: (n, 3, 3) in squared baselines.
        noise_rad: The bearing noise. V is divided by its cube, which makes V comparable between cameras.
        mask: (n,) the points that count; all by default.
    """
    roundness, alternative_roundness, volume, sphericity, distance, mean_roundness = summarize_ellipsoids(
        distances, covariances, mask
    )
    return {
        "R": roundness,
        "R_mean": mean_roundness,
        "K": alternative_roundness,
        "V": volume / noise_rad**3,
        "S": sphericity,
        "D": distance,
    }
