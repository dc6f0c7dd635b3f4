"""What a pair estimate says of the camera's motion, in the terms in which the sensors are compared with it."""

from __future__ import annotations

import math

import numpy as np

from critcam_ros.camera.model import Camera
from critcam_ros.classification.pair_classification import PairEstimate
from critcam_ros.classification.verdict import Rejection
from critcam_ros.geometry import rotations

MAX_OFF_PLANE_PX = 0.5
MAX_OFF_PLANE_FLOW_FRACTION = 0.02


def is_planar(estimate: PairEstimate, camera: Camera) -> bool:
    """Return whether one homography explains the matches, as it does for a plane, a pan, a zoom or a flat object."""
    if "near_off_plane_px" not in estimate.features:
        return shows_no_baseline(estimate)
    flow_px = estimate.features["plane_baseline"] * camera.focal
    return estimate.features["near_off_plane_px"] < max(MAX_OFF_PLANE_PX, MAX_OFF_PLANE_FLOW_FRACTION * flow_px)


def shows_no_baseline(estimate: PairEstimate) -> bool:
    """Return whether the images leave no parallax after a rotation."""
    return estimate.rejected_by == Rejection.ROTATION_FIT


def get_apparent_rotation(estimate: PairEstimate) -> np.ndarray:
    """Return the (3, 3) pure rotation, first camera to second, that best explains the image motion."""
    rotation = estimate.pair_features.rotation if estimate.pair_features else estimate.rotation
    assert rotation is not None
    return rotation


def compute_unexplained_flow_rad(estimate: PairEstimate, sensor_rotation: np.ndarray, is_optical: bool) -> float:
    """Return the mean image motion that remains after the sensor's (3,) rotation vector.

    Unless the vector `is_optical`, only the angles are compared, which gives a lower bound.
    """
    apparent = -rotations.to_vector(get_apparent_rotation(estimate))
    if is_optical:
        return math.dist(apparent[:2], sensor_rotation[:2])
    return abs(math.hypot(*apparent) - math.hypot(*sensor_rotation))
