"""Robust two-view fits that need no focal length: a homography and an epipolar geometry, with radial distortion.

Coordinates are normalized: the origin is the image centre and the unit is half of the longer side. A point (x, y) at
radius r has the ray (x, y, 1 + radial r^2), which is the division model. Both fits share one parameter vector. Its
first eight values are the entries of a matrix A, whose Cayley transform is H = (I - A/2)^-1 (I + A/2):

    A = [[zoom,          shear - roll,    shift_x],
         [roll,          zoom + stretch,  shift_y],
         [perspective_x, perspective_y,   0      ]]

H is a camera rotation at focal length f if zoom = stretch = shear = 0 and perspective = -shift / f^2. The
fundamental matrix is [epipole]x H, and it is an essential matrix under the same condition.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from critcam_ros.geometry.uncalibrated_kernels import fit_model, make_epipole_basis

SHIFT = slice(0, 2)
PERSPECTIVE = slice(2, 4)
ROLL = 4
DEFORMATION = slice(5, 8)  # zoom, stretch, shear
SHEAR = 7
RADIAL = 8
# Then come the principal point, and the epipole's offset in the tangent plane of its initial value.

# Focus breathing changes the zoom; a rolling shutter stretches and shears the image.
DEFORMATION_SIGMAS = np.array([0.001, 0.002, 0.002])
RADIAL_SIGMA = 0.3
PRINCIPAL_POINT_SIGMA = 0.03
MIN_NOISE = 3e-4  # 0.05 px at a width of 320 px

_HOMOGRAPHY_SIGMAS = np.array([1.0] * 8 + [RADIAL_SIGMA] + [PRINCIPAL_POINT_SIGMA] * 2)
_EPIPOLAR_SIGMAS = np.concatenate([np.ones(5), DEFORMATION_SIGMAS, _HOMOGRAPHY_SIGMAS[RADIAL:], np.ones(2)])


class UncalibratedFit(NamedTuple):
    parameters: np.ndarray  # (p,)
    covariance: np.ndarray  # (p, p)
    noise: float  # robust standard deviation of a residual
    epipole_basis: np.ndarray | None = None  # (3, 3) rows: two tangents and the initial epipole


def fit_homography(points: np.ndarray, homography: np.ndarray) -> UncalibratedFit | None:
    """Return the homography that minimizes the transfer error, or None without convergence.

    Args:
        points: (2, 2, n) normalized correspondences, indexed by view, coordinate and point.
        homography: (3, 3) initial value, from the first view to the second.
    """
    fit = fit_model(points, homography, None, _HOMOGRAPHY_SIGMAS, MIN_NOISE)
    return UncalibratedFit(*fit) if fit else None


def fit_epipolar_geometry(points: np.ndarray, homography: np.ndarray, epipole: np.ndarray) -> UncalibratedFit | None:
    """Return the epipolar geometry that minimizes the Sampson error, or None without convergence.

    Args:
        points: (2, 2, n) normalized correspondences, indexed by view, coordinate and point.
        homography: (3, 3) initial infinite homography, K R K^-1.
        epipole: (3,) initial homogeneous epipole in the second view, K t.
    """
    basis = make_epipole_basis(epipole)
    fit = fit_model(points, homography, basis, _EPIPOLAR_SIGMAS, MIN_NOISE)
    return UncalibratedFit._make((*fit, basis)) if fit else None
