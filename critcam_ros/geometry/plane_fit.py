"""The plane-induced homography between bearings, fitted as a correction to a rotation."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from critcam_ros.geometry import plane_kernels


class PlaneFit(NamedTuple):
    homography: np.ndarray  # (3, 3) between bearings
    squared_residuals: np.ndarray  # (n,) rad^2
    baseline: float  # divided by the distance to the plane
    # The baseline divided by the plane's depth on the optical axis, for either decomposition; the smaller is first.
    axial_baseline_bounds: tuple[float, float]


def fit_plane(first: np.ndarray, second: np.ndarray, rotation: np.ndarray, weights: np.ndarray) -> PlaneFit:
    """Return the weighted least-squares fit of M in second ~ (I + M) R first.

    Residuals lie in the tangent plane at R first. M is t n^T / d plus a small rotation, so the eigenvalues of its
    symmetric part span about |t| / d.

    Args:
        first: (n, 3) unit bearings in the first view.
        second: (n, 3) unit bearings in the second view.
        rotation: (3, 3) R.
        weights: (n,) weights of the correspondences.
    """
    return PlaneFit(*plane_kernels.fit_plane(first, second, rotation, weights))
