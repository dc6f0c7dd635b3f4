"""Order statistics and weights for robust fits."""

from __future__ import annotations

import numpy as np

from critcam_ros.geometry.robust_kernels import (
    apply_threshold,
    compute_quantile,
    compute_quartiles,
    compute_robust_weights,
)

__all__ = ["apply_threshold", "compute_median", "compute_quantile", "compute_quartiles", "compute_robust_weights"]


def compute_median(values: np.ndarray, mask: np.ndarray | None = None) -> float:
    """Return the upper median of (n,) values, or of those that a bool `mask` selects."""
    return compute_quantile(values, 0.5, mask)
