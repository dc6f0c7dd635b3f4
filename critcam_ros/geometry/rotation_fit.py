"""Pure rotation fits to two sets of bearings: the null hypothesis against which a baseline is tested."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from critcam_ros.camera.model import Camera
from critcam_ros.geometry import rotation_kernels

# Log focal length and radial terms. Two sigmas from the 70 degree guess reach 10 and 150 degrees.
_UNKNOWN_LENS_SIGMAS = (1.0, 0.7, 0.7)


class RotationFit(NamedTuple):
    rotation: np.ndarray  # (3, 3)
    squared_residuals: np.ndarray  # (n,) rad^2


class IntrinsicsFit(NamedTuple):
    squared_residuals: np.ndarray  # (n,) rad^2
    free_shutter_squared_residuals: np.ndarray  # (n,) with a rolling shutter prior wide enough for hand shake
    warp_squared_residuals: np.ndarray  # (n,) with the second image also free to zoom and shift
    log_zoom: float  # of that image warp
    prior_mahalanobis_distance: float  # of the fitted state from its prior
    log_focal_ratio: float  # log(fitted focal length / assumed focal length)


def fit_rotation(
    first: np.ndarray, second: np.ndarray, initial_weights: np.ndarray, noise_floor_rad: float
) -> RotationFit:
    """Return the Kabsch fit of second = R first, reweighted once if its residuals exceed the noise.

    Args:
        first: (n, 3) unit bearings in the first view.
        second: (n, 3) unit bearings in the second view.
        initial_weights: (n,) weights, or an inlier mask, for the first fit.
        noise_floor_rad: The lower bound on the bearing noise.
    """
    return RotationFit(*rotation_kernels.fit_rotation(first, second, initial_weights, noise_floor_rad))


def fit_intrinsics(
    first: np.ndarray,
    second: np.ndarray,
    initial_fit: RotationFit,
    camera: Camera,
    readout_rotation_rad: float,
    noise_floor_rad: float,
) -> IntrinsicsFit:
    """Return the rotation's refit with focal length, radial distortion and rolling shutter free under priors.

    Both views share the intrinsics. The state has 12 values: -log(focal ratio) and two radial terms, a rotation
    increment, a rotation proportional to the sum of a point's two image rows, and one proportional to their difference.

    Args:
        first: (n, 3) unit bearings in the first view.
        second: (n, 3) unit bearings in the second view.
        initial_fit: The rotation fit with fixed intrinsics.
        camera: The camera that gave the bearings; it sets the intrinsics priors.
        readout_rotation_rad: The upper bound on the camera's rotation during the readout of one frame.
        noise_floor_rad: The lower bound on the bearing noise.
    """
    problem = rotation_kernels.IntrinsicsProblem(
        first,
        second,
        initial_fit.rotation,
        camera.fy / camera.height,
        _UNKNOWN_LENS_SIGMAS if camera.source == "guess" else camera.intrinsics_sigmas,
        readout_rotation_rad,
        noise_floor_rad,
    )
    squared_residuals, prior_distance, log_focal_ratio = problem.fit()
    free_shutter_squared_residuals = problem.fit_free_shutter()
    warp_squared_residuals, log_zoom = problem.fit_image_warp()
    return IntrinsicsFit(
        squared_residuals,
        free_shutter_squared_residuals,
        warp_squared_residuals,
        log_zoom,
        prior_distance,
        log_focal_ratio,
    )
