"""The evidence of one pair of views for an unknown focal length and radial distortion.

Units and parameters are those of `uncalibrated_fit`. A rotation and an essential matrix each impose two constraints
that depend on the focal length. Their chi-square is evaluated at each focal length of a grid, under the fit's
covariance (Fieller's theorem), so a degenerate motion gives a flat curve instead of a wrong minimum.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from critcam_ros.geometry.uncalibrated_fit import DEFORMATION, PERSPECTIVE, RADIAL, ROLL, SHEAR, SHIFT, UncalibratedFit
from critcam_ros.geometry.uncalibrated_kernels import compute_chi_squares

LOG_FOCAL_STEP = 0.02
FOCAL_LENGTHS = np.exp(np.arange(math.log(0.45), math.log(20.0), LOG_FOCAL_STEP))  # from a fisheye to 6 degrees
REJECTION_CHI_SQUARE = 9.0
MODEL_SIGMA = 0.03  # of the log focal length: errors that the fits do not model
ROLL_PERSPECTIVE_RATIO = 0.03  # a roll over a slightly tilted plane adds this much perspective
DEFORMATION_PERSPECTIVE_RATIO = 1.5  # the translation or rolling shutter behind a deformation adds this much
PARALLAX_PERSPECTIVE_RATIO = 10.0  # so do residuals above MAX_TRACKING_NOISE, per unit
MAX_TRACKING_NOISE = 0.001
DEFORMATION_TOLERANCE = 0.005
MAX_ROTATION_NOISE_RATIO = 0.02  # residual / shift; a larger one is parallax

_INVERSE_SQUARED_FOCALS = np.append(FOCAL_LENGTHS**-2, 0.0)  # the last node is the infinite focal length


class LensEvidence(NamedTuple):
    chi_squares: np.ndarray  # for each of FOCAL_LENGTHS
    is_informative: bool  # whether the curve may be accumulated; otherwise it can only contradict an estimate
    radial: float
    radial_variance: float
    shear_ratio: float = 0.0  # of a rotation: shear / perspective, about the relative error of the focal length


def evaluate_rotation(fit: UncalibratedFit) -> LensEvidence | None:
    """Return the evidence of a homography as a camera rotation, or None if its residuals show parallax.

    A translation along a plane can pass as a rotation. Its evidence is unbounded, or differs from pair to pair.
    """
    shift = fit.parameters[SHIFT]
    perspective = fit.parameters[PERSPECTIVE]
    shift_norm = math.hypot(*shift)
    if fit.noise > MAX_ROTATION_NOISE_RATIO * shift_norm:
        return None
    deformation = max(math.hypot(*fit.parameters[DEFORMATION]) - DEFORMATION_TOLERANCE * (1 + shift_norm), 0)
    perspective_sigma = math.hypot(
        ROLL_PERSPECTIVE_RATIO * fit.parameters[ROLL],
        DEFORMATION_PERSPECTIVE_RATIO * deformation,
        PARALLAX_PERSPECTIVE_RATIO * max(fit.noise - MAX_TRACKING_NOISE, 0),
    )
    shear_ratio = fit.parameters[SHEAR] * perspective.sum() / (perspective @ perspective + 1e-12)
    chi_squares = compute_chi_squares(fit, _INVERSE_SQUARED_FOCALS, MODEL_SIGMA / LOG_FOCAL_STEP, perspective_sigma)
    is_informative = _rejects_node(chi_squares, 0) and _rejects_node(chi_squares, -1)
    radial_variance = fit.covariance[RADIAL, RADIAL]
    return LensEvidence(chi_squares[:-1], is_informative, fit.parameters[RADIAL], radial_variance, shear_ratio)


def evaluate_epipolar_geometry(fit: UncalibratedFit) -> LensEvidence:
    """Return the evidence of an epipolar fit, from Kruppa's equations.

    They state that H W H^T and W = diag(1, 1, f^-2) are proportional on the pencil of lines through the epipole.
    """
    assert fit.epipole_basis is not None
    chi_squares = compute_chi_squares(fit, _INVERSE_SQUARED_FOCALS, MODEL_SIGMA / LOG_FOCAL_STEP, 0.0)
    # Near an orbit the fit slides to short focal lengths, so an upper bound alone is discarded.
    # A lower bound alone counts: requiring both would select the pairs whose noise shortens the focal length.
    is_informative = _rejects_node(chi_squares, 0)
    return LensEvidence(chi_squares[:-1], is_informative, fit.parameters[RADIAL], fit.covariance[RADIAL, RADIAL])


def _rejects_node(chi_squares: np.ndarray, index: int) -> bool:
    """Whether some focal length fits, and that at `index` fits significantly worse."""
    minimum = chi_squares.min()
    return bool(minimum < REJECTION_CHI_SQUARE < chi_squares[index] - minimum)
