"""Estimate an unknown focal length and radial distortion from the pairs of consecutive references."""

from __future__ import annotations

import math
from collections import deque
from functools import lru_cache

import numpy as np

from critcam_ros.camera.model import Camera
from critcam_ros.classification.pair_classification import PairEstimate
from critcam_ros.frontend.view import View
from critcam_ros.geometry.rotations import compute_angle_deg
from critcam_ros.geometry.self_calibration import (
    FOCAL_LENGTHS,
    LOG_FOCAL_STEP,
    REJECTION_CHI_SQUARE,
    LensEvidence,
    evaluate_epipolar_geometry,
    evaluate_rotation,
)
from critcam_ros.geometry.uncalibrated_fit import MIN_NOISE, ROLL, fit_epipolar_geometry, fit_homography

MIN_MATCH_COUNT = 16
MIN_PARALLAX_RATIO = 3.5  # homography noise / epipolar noise
MIN_EPIPOLAR_ROTATION_DEG = 1.0  # a pure translation does not constrain the focal length
MAX_EPIPOLAR_ROLL_RAD = 0.15  # under a fast roll, a rolling shutter bends the epipolar lines
HISTORY_LENGTH = 60  # pairs
MAX_PAIR_COST = 6.0  # in chi-square units
EXPECTED_CHI_SQUARE = 1.5
MIN_COST_MARGIN = 12.5  # above two pairs' costs, so three must agree
MAX_REJECTING_RATIO = 0.4  # rejecting pairs / agreeing pairs
ESTABLISHED_TOLERANCE_FACTOR = 2.0
MAX_MEAN_SHEAR_RATIO = 0.045  # a rolling shutter's shear averages out; that of parallax on the ground does not
MAX_PLAUSIBLE_LOG_RATIO = 0.19  # at the margin's 3.5 standard deviations, which leaves 10% at two
LONG_FOCAL_LENGTH = 3.0  # 37 degrees; a flight along a plane with a random tilt resembles a longer lens
MIN_LONG_FOCAL_PAIR_COUNT = 5
CONTRADICTION_PAIR_COUNT = 3
UPDATE_THRESHOLD = 0.03  # of the log focal length and of the radial term: over one grid step
CONVERGED_PAIR_COUNT = 10
CONVERGED_PAIR_STRIDE = 3
MIN_RADIAL_VARIANCE = 0.01**2
MAX_FISHEYE_K1 = -0.1  # radial * focal^2; it is -1/3 for an equidistant lens and 0 for a rectilinear one
MAX_PINHOLE_ANGLE_DEG = 60.0  # off the axis, in the corners; k1 and k2 cannot follow a barrel distortion beyond it


class LensEstimator:
    """Accumulates evidence for one lens. Lengths are in half of the longer image side, so the size may change."""

    def __init__(self) -> None:
        self._history: deque[LensEvidence] = deque(maxlen=HISTORY_LENGTH)
        self._focal: float | None = None
        self._radial = 0.0
        self._pending_skip_count = 0

    def add_pair(self, first: View, second: View, estimate: PairEstimate) -> None:
        """Add the matches between a reference and its successor. Neither the verdict nor the cameras are trusted."""
        if self._pending_skip_count:
            self._pending_skip_count -= 1
            return
        evidence = _measure_pair(first, second, estimate)
        if evidence is None or (self._focal and not evidence.is_informative):
            return
        self._history.append(evidence)
        if evidence.is_informative:
            self._discard_contradicted_history()
            self._update_estimate()

    def get_camera(self, width: int, height: int) -> Camera | None:
        """Return the centred camera for images of that size, or None while the focal length is not within 10%."""
        return _make_camera(self._focal, self._radial, width, height) if self._focal else None

    def _discard_contradicted_history(self) -> None:
        """Start again if the latest pairs agree with each other and reject the estimate, as after a zoom."""
        if not self._focal:
            return
        latest = list(self._history)[-CONTRADICTION_PAIR_COUNT:]
        is_rejected = np.array([evidence.chi_squares for evidence in latest]) > REJECTION_CHI_SQUARE
        if is_rejected[:, FOCAL_LENGTHS.searchsorted(self._focal)].all() and not is_rejected.any(axis=0).all():
            self._history.clear()

    def _update_estimate(self) -> None:
        index = _find_focal_index(list(self._history), ESTABLISHED_TOLERANCE_FACTOR if self._focal else 1.0)
        if index is None:
            self._focal = None
            return
        focal = float(FOCAL_LENGTHS[index])
        radial = _compute_median_radial(list(self._history), index)
        if not self._focal or max(abs(math.log(focal / self._focal)), abs(radial - self._radial)) > UPDATE_THRESHOLD:
            self._focal = focal
            self._radial = radial
        if self._history[-1].chi_squares[index] < REJECTION_CHI_SQUARE and len(self._history) >= CONVERGED_PAIR_COUNT:
            self._pending_skip_count = CONVERGED_PAIR_STRIDE - 1


def _measure_pair(first: View, second: View, estimate: PairEstimate) -> LensEvidence | None:
    """Return the evidence of a rotation or, given parallax, of the epipolar geometry; None if neither applies."""
    matches = estimate.matches
    if matches is None or len(matches) < MIN_MATCH_COUNT or first.image.shape != second.image.shape:
        return None
    height, width = second.image.shape
    scale = max(width, height) / 2
    centre = np.array([width - 1, height - 1]) / 2
    points = np.array([(matches.first - centre).T, (matches.second - centre).T]) / scale
    to_pixels = np.array([[scale, 0, centre[0]], [0, scale, centre[1]], [0, 0, 1]])
    homography_fit = fit_homography(points, np.linalg.solve(to_pixels, matches.homography @ to_pixels))
    if homography_fit is None:
        return None
    rotation_evidence = evaluate_rotation(homography_fit)
    geometry = estimate.geometry
    if geometry is None or homography_fit.noise < MIN_PARALLAX_RATIO * MIN_NOISE:
        return rotation_evidence
    if rotation_evidence and rotation_evidence.is_informative:
        return rotation_evidence
    is_rolling = abs(homography_fit.parameters[ROLL]) > MAX_EPIPOLAR_ROLL_RAD
    if is_rolling or compute_angle_deg(geometry.rotation) < MIN_EPIPOLAR_ROTATION_DEG:
        return rotation_evidence
    intrinsics = np.array([second.camera.focal, second.camera.focal, scale]) / scale
    infinite_homography = intrinsics[:, None] * geometry.rotation / intrinsics
    fit = fit_epipolar_geometry(points, infinite_homography, intrinsics * geometry.translation)
    if fit is None or homography_fit.noise < MIN_PARALLAX_RATIO * fit.noise:
        return rotation_evidence
    evidence = evaluate_epipolar_geometry(fit)
    return evidence if evidence.is_informative else None


def _find_focal_index(history: list[LensEvidence], tolerance_factor: float) -> int | None:
    """Return the index into FOCAL_LENGTHS that the pairs agree on, or None if they do not bound it.

    `tolerance_factor` relaxes the tests of precision; it is 1 for a new estimate.
    """
    informative = [evidence for evidence in history if evidence.is_informative]
    if not informative:
        return None
    if abs(np.mean([evidence.shear_ratio for evidence in informative])) > MAX_MEAN_SHEAR_RATIO * tolerance_factor:
        return None
    chi_squares = np.array([evidence.chi_squares for evidence in informative])
    likelihoods = np.exp((chi_squares.min(axis=1, keepdims=True) - chi_squares) / 2)
    costs = -2 * np.log(likelihoods + math.exp(-MAX_PAIR_COST / 2)).sum(axis=0)
    index = int(costs.argmin())
    # Pairs that scatter more than their covariances predict, as under a rolling shutter, need a wider margin.
    dispersion = np.minimum(chi_squares[:, index], REJECTION_CHI_SQUARE).mean() / EXPECTED_CHI_SQUARE
    plausible_indices = np.flatnonzero(costs < costs[index] + MIN_COST_MARGIN * max(dispersion, 1) / tolerance_factor)
    if np.abs(plausible_indices - index).max() * LOG_FOCAL_STEP > MAX_PLAUSIBLE_LOG_RATIO:
        return None
    # Uninformative pairs count against it: a flight along a plane has many, and a few false rotations among them.
    agreeing_count = np.count_nonzero(chi_squares[:, index] < REJECTION_CHI_SQUARE)
    if FOCAL_LENGTHS[index] > LONG_FOCAL_LENGTH and agreeing_count < MIN_LONG_FOCAL_PAIR_COUNT:
        return None
    rejecting_count = sum(evidence.chi_squares[index] >= REJECTION_CHI_SQUARE for evidence in history)
    return index if rejecting_count <= MAX_REJECTING_RATIO * agreeing_count else None


def _compute_median_radial(history: list[LensEvidence], focal_index: int) -> float:
    """Return the weighted median radial term of the pairs that accept FOCAL_LENGTHS[focal_index]."""
    agreeing = (evidence for evidence in history if evidence.chi_squares[focal_index] < REJECTION_CHI_SQUARE)
    ordered = sorted(agreeing, key=lambda evidence: evidence.radial)
    weights = np.cumsum([1 / (evidence.radial_variance + MIN_RADIAL_VARIANCE) for evidence in ordered])
    return float(ordered[weights.searchsorted(weights[-1] / 2)].radial)


@lru_cache(maxsize=8)
def _make_camera(focal: float, radial: float, width: int, height: int) -> Camera:
    """Convert the division model by fitting two distortion coefficients over the image."""
    scale = max(width, height) / 2
    radii = np.linspace(0.05, 1, 20) * math.hypot(width, height) / 2 / scale
    angles = np.arctan2(radii, focal * (1 + radial * radii**2))
    is_fisheye = math.degrees(angles[-1]) > MAX_PINHOLE_ANGLE_DEG and radial * focal**2 < MAX_FISHEYE_K1
    undistorted = angles if is_fisheye else np.tan(angles)
    k1, k2 = np.linalg.lstsq(undistorted[:, None] ** [3, 5], radii / focal - undistorted, rcond=None)[0]
    focal_px = focal * scale
    centre = (width - 1) / 2, (height - 1) / 2
    return Camera(width, height, focal_px, focal_px, *centre, (k1, k2, 0, 0), is_fisheye, "estimate")
