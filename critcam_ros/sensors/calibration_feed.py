"""Select the visual rotations and directions of travel that are reliable enough to calibrate the sensors."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from critcam_ros.camera.model import Camera
from critcam_ros.classification.pair_classification import PairEstimate
from critcam_ros.classification.verdict import Rejection
from critcam_ros.geometry import rotations
from critcam_ros.sensors.image_motion import get_apparent_rotation, is_planar, shows_no_baseline
from critcam_ros.sensors.position_prior import Displacement
from critcam_ros.sensors.rotation_prior import CameraRotation, RotationPrior

INTERVAL_NS = 240_000_000
MAX_TRANSLATION_FLOW_FRACTION = 0.3  # of an apparent rotation
MAX_NEGLIGIBLE_BASELINE_RATIO = 0.004
MIN_PLANE_POSE_FOV_DEG = 40.0  # a narrower view of a plane does not separate rotation from translation
MIN_DIRECTION_SIGMA_RAD = 0.04
MAX_DIRECTION_SIGMA_RAD = 0.3
TYPICAL_LEVER_ARM_M = 0.1


class CalibrationFeed:
    """Splits the time into intervals that end at each new reference, and otherwise after INTERVAL_NS."""

    def __init__(self) -> None:
        self._reference_ns: int | None = None
        self._start_ns = 0  # of the current interval
        self._start_rotation = np.eye(3)  # from the reference to the camera at `_start_ns`
        self._attempt_ns = 0  # of the last frame that was examined

    def add_frame(
        self,
        priors: Sequence[RotationPrior],
        stamps_ns: tuple[int, int],
        estimate: PairEstimate,
        camera: Camera,
        has_moved: bool,
        becomes_reference: bool,
    ) -> None:
        """Pass the rotation over the current interval to `priors`, if that ends and the estimate is reliable.

        Args:
            stamps_ns: Those of the reference and of the frame.
            has_moved: Whether the camera may have moved between them by more than the images show.
        """
        reference_ns, stamp_ns = stamps_ns
        if reference_ns != self._reference_ns:
            self._reference_ns = self._start_ns = self._attempt_ns = reference_ns
            self._start_rotation = np.eye(3)
        if estimate.pair_features is None:
            return
        if not becomes_reference and 0 <= stamp_ns - self._attempt_ns < INTERVAL_NS:
            return
        self._attempt_ns = stamp_ns
        rotation = _get_reliable_rotation(estimate, camera, has_moved)
        if rotation is None:
            return
        vector = tuple(rotations.to_vector(self._start_rotation.dot(rotation.T)).tolist())
        max_error_rad = estimate.baseline if camera.source != "guess" or not is_planar(estimate, camera) else 0.0
        for prior in priors:
            prior.add_camera_rotation(CameraRotation(self._start_ns, stamp_ns, vector, max_error_rad), camera)
        self._start_ns = stamp_ns
        self._start_rotation = rotation


def add_travel_direction(
    prior: RotationPrior, reference_ns: int, estimate: PairEstimate, camera: Camera, displacement: Displacement
) -> None:
    """Pass the direction of a keyframe's baseline to the odometry's calibration, if both measured it well."""
    geometry = estimate.geometry
    if geometry is None or camera.source == "guess" or not displacement.distance_m or not _has_pose(estimate, camera):
        return
    lever_error_m = TYPICAL_LEVER_ARM_M * math.radians(rotations.compute_angle_deg(geometry.rotation))
    sigma_rad = math.hypot(displacement.sigma_m, lever_error_m) / displacement.distance_m
    if sigma_rad < MAX_DIRECTION_SIGMA_RAD:
        in_camera = tuple((-geometry.translation.dot(geometry.rotation)).tolist())
        x, y, z = (value / displacement.distance_m for value in displacement.vector)
        prior.add_direction(reference_ns, in_camera, (x, y, z), math.hypot(sigma_rad, MIN_DIRECTION_SIGMA_RAD))


def _has_pose(estimate: PairEstimate, camera: Camera) -> bool:
    """Return whether the two-view pose of an estimate separates rotation from translation."""
    is_wide = max(camera.width, camera.height) / camera.focal > 2 * math.tan(math.radians(MIN_PLANE_POSE_FOV_DEG) / 2)
    return (is_wide and camera.source != "guess") or not is_planar(estimate, camera)


def _get_reliable_rotation(estimate: PairEstimate, camera: Camera, has_moved: bool) -> np.ndarray | None:
    """Return the (3, 3) rotation from the reference, or None if translation may have been taken for a part of it."""
    pair_features = estimate.pair_features
    if pair_features is None or estimate.rejected_by == Rejection.MOVING_OBJECT:
        return None
    if estimate.geometry and _has_pose(estimate, camera):
        return estimate.geometry.rotation
    if has_moved:
        return None
    if shows_no_baseline(estimate) and estimate.features["swing"] < MAX_NEGLIGIBLE_BASELINE_RATIO:
        return get_apparent_rotation(estimate)
    pair_features.compute_screening_features()
    max_ratio = max(MAX_TRANSLATION_FLOW_FRACTION * estimate.features["swing"], MAX_NEGLIGIBLE_BASELINE_RATIO)
    may_be_pan = camera.source == "guess" and is_planar(estimate, camera)
    return get_apparent_rotation(estimate) if estimate.baseline < max_ratio or may_be_pan else None
