"""A rotation sensor, calibrated and checked against the rotations that the images show."""

from __future__ import annotations

import math
from collections import deque
from typing import NamedTuple

import numpy as np

from critcam_ros.camera.model import Camera
from critcam_ros.geometry import rotations
from critcam_ros.sensors import quaternions
from critcam_ros.sensors.hand_eye import DERIVATIVE_STEP_S, DirectionPair, HandEyeFit, RotationPair, fit_hand_eye
from critcam_ros.sensors.orientation_track import OrientationTrack
from critcam_ros.sensors.quaternions import Quaternion, Vector

HISTORY_LENGTH = 240  # pairs
CONVERGED_PAIR_COUNT = 150
REDUNDANT_PAIR_STRIDE = 3  # after convergence and at rest, only one pair in this many is compared
MIN_FIT_PAIR_COUNT = 4
REFIT_GROWTH_FRACTION = 0.3  # the fit is repeated when this fraction of its pairs is new
DERIVATIVE_STEP_NS = round(DERIVATIVE_STEP_S * 1e9)
MEASUREMENT_DELAY_NS = 250_000_000  # by which the samples on both sides of a stamp have arrived
MAX_PAIR_DURATION_S = 15.0
MIN_INFORMATIVE_ANGLE_RAD = 0.002
MIN_DECISIVE_ANGLE_RAD = 0.025  # smaller rotations neither confirm nor contradict a sensor
MAX_AGREEING_RESIDUAL_FRACTION = 0.25  # of the rotation angle
MIN_DISAGREEING_RESIDUAL_FRACTION = 0.5
AGREEMENT_HISTORY_LENGTH = 8
MIN_AGREEING_COUNT = 4
MAX_MOUNTING_SIGMA_RAD = math.radians(0.9)
MAX_STATED_MOUNTING_ERROR_DEG = 10.0
MAX_TIME_OFFSET_SIGMA_S = 0.006
MAX_LOG_FOCAL_SIGMA = 0.04
MIN_FOCAL_CORRECTION_SIGMAS = 10.0  # a less precise estimate still replaces a guess that is this far off
MAX_LOG_FOCAL_CHANGE = 0.05  # pairs that were measured with another focal length are discarded
UNKNOWN_LOG_FOCAL_SIGMA = 1.0
GYRO_BIAS_SIGMA_RAD_S = 0.02


class CameraRotation(NamedTuple):
    """What the images show between two frames."""

    start_ns: int
    end_ns: int
    vector: Vector  # the rotation vector of the camera, in its optical frame
    max_error_rad: float  # over a plane, as much as the baseline ratio may be taken for rotation


class RotationPrior:
    """`bias_sigma_rad_s` is the prior standard deviation of the rate at which `track` drifts."""

    def __init__(self, track: OrientationTrack, bias_sigma_rad_s: float = 1e-5) -> None:
        self.track = track
        self.stated_mounting: Quaternion | None = None
        self.estimated_mounting: Quaternion | None = None
        self.provisional_mounting: Quaternion | None = None
        self.time_offset_s: float | None = None
        self.time_offset_ns = 0
        self.is_verified = False  # the recent rotations agree with the images
        self.is_contradicted = False  # they disagree; both are False until the camera has rotated
        self.fit: HandEyeFit | None = None
        self._bias_sigma_rad_s = bias_sigma_rad_s
        self._camera: Camera | None = None  # with which the pairs were measured
        self._pending: deque[CameraRotation] = deque(maxlen=HISTORY_LENGTH)
        self._rotation_pairs: deque[RotationPair] = deque(maxlen=HISTORY_LENGTH)
        self._direction_pairs: deque[DirectionPair] = deque(maxlen=HISTORY_LENGTH)
        self._new_pair_count = 0
        self._skipped_count = 0
        self._agreements: deque[bool] = deque(maxlen=AGREEMENT_HISTORY_LENGTH)

    @property
    def mounting(self) -> Quaternion | None:
        """The stated mounting or, if there is none or it is wrong, the estimate."""
        return self.estimated_mounting if self.has_wrong_mounting else self.stated_mounting or self.estimated_mounting

    @property
    def has_wrong_mounting(self) -> bool:
        """Whether the estimate refutes the stated mounting, as for a TF frame that is not an optical one."""
        if not (self.stated_mounting and self.estimated_mounting):
            return False
        error = quaternions.multiply(quaternions.invert(self.stated_mounting), self.estimated_mounting)
        return abs(error[3]) < math.cos(math.radians(MAX_STATED_MOUNTING_ERROR_DEG) / 2)

    def get_focal_px(self) -> float | None:
        """Return the focal length at the working size that the rotations imply, or None while it is uncertain."""
        fit = self.fit
        if not (fit and self._camera and self.is_verified):
            return None
        if fit.log_focal_sigma > max(MAX_LOG_FOCAL_SIGMA, abs(fit.log_focal_ratio) / MIN_FOCAL_CORRECTION_SIGMAS):
            return None
        return self._camera.focal * math.exp(-fit.log_focal_ratio)

    def predict_rotation(self, start_ns: int, end_ns: int) -> tuple[np.ndarray, bool] | None:
        """Return the (3,) rotation vector between two frames, and whether it is in the optical frame.

        If it is not, only its angle applies to the camera. Returns None if the sensor is stale or contradicted.
        """
        duration_s = (end_ns - start_ns) / 1e9
        if self.is_contradicted or not 0 < duration_s <= MAX_PAIR_DURATION_S:
            return None
        vector = self.track.get_rotation(start_ns + self.time_offset_ns, end_ns + self.time_offset_ns)
        if vector is None:
            return None
        if self.fit and self.is_verified:
            return self.fit.predict_camera_rotation(vector, duration_s), True
        if self.stated_mounting:
            return np.array(quaternions.rotate(quaternions.invert(self.stated_mounting), vector)), True
        return np.array(vector), False

    def add_camera_rotation(self, rotation: CameraRotation, camera: Camera) -> None:
        """Queue a rotation that was measured with the working-size intrinsics `camera`."""
        previous = self._camera
        if previous is not camera and (
            not previous or abs(math.log(camera.focal / previous.focal)) > MAX_LOG_FOCAL_CHANGE
        ):
            self._camera = camera
            self._pending.clear()
            self._rotation_pairs.clear()
            self._direction_pairs.clear()
            self.fit = None
        is_informative = math.hypot(*rotation.vector) > MIN_INFORMATIVE_ANGLE_RAD
        is_converged = self.is_verified and len(self._rotation_pairs) >= CONVERGED_PAIR_COUNT
        is_redundant = is_converged or (not is_informative and self.fit is not None)
        self._skipped_count = (self._skipped_count + 1) % REDUNDANT_PAIR_STRIDE if is_redundant else 0
        if not self._skipped_count and 0 < rotation.end_ns - rotation.start_ns <= MAX_PAIR_DURATION_S * 1e9:
            self._pending.append(rotation)

    def add_direction(self, start_ns: int, in_camera: Vector, in_world: Vector, sigma_rad: float) -> None:
        """Add a unit direction of travel from the frame at `start_ns`, in that optical frame and in the fixed one."""
        if orientation := self.track.get_orientation(start_ns + self.time_offset_ns):
            in_sensor = quaternions.rotate(quaternions.invert(orientation), in_world)
            self._direction_pairs.append(DirectionPair(in_camera, in_sensor, sigma_rad))

    def update_calibration(self, stamp_ns: int) -> None:
        """Compare the queued rotations that ended well before `stamp_ns` with the sensor's, and refit if it is due."""
        while self._pending and not 0 <= stamp_ns - self._pending[0].end_ns < MEASUREMENT_DELAY_NS:
            if pair := self._measure_pair(self._pending.popleft()):
                self._add_pair(pair)

    def _measure_pair(self, rotation: CameraRotation) -> RotationPair | None:
        start_ns = rotation.start_ns + self.time_offset_ns
        end_ns = rotation.end_ns + self.time_offset_ns
        sensor = self.track.get_rotation(start_ns, end_ns)
        if sensor is None:
            return None
        duration_s = (end_ns - start_ns) / 1e9
        pair = RotationPair(
            rotation.vector, sensor, (0, 0, 0), self.time_offset_ns / 1e9, duration_s, rotation.max_error_rad
        )
        earlier = self.track.get_rotation(start_ns - DERIVATIVE_STEP_NS, end_ns - DERIVATIVE_STEP_NS)
        later = self.track.get_rotation(start_ns + DERIVATIVE_STEP_NS, end_ns + DERIVATIVE_STEP_NS)
        if not (earlier and later):
            return pair
        x, y, z = ((after - before) / (2 * DERIVATIVE_STEP_S) for before, after in zip(earlier, later, strict=True))
        # The second difference measures the noise; interpolation correlates its terms, which halves its variance.
        midpoint = [(before + after) / 2 for before, after in zip(earlier, later, strict=True)]
        variance = 2 * (math.dist(midpoint, sensor) / DERIVATIVE_STEP_S) ** 2 / 3
        return pair._replace(sensor_derivative=(x, y, z), derivative_variance=variance * self.track.has_white_noise)

    def _add_pair(self, pair: RotationPair) -> None:
        is_informative = math.hypot(*pair.camera) > MIN_INFORMATIVE_ANGLE_RAD
        if not is_informative and len(self._rotation_pairs) > HISTORY_LENGTH // 4 and self._check_pair(pair) is None:
            return  # a long hover must not displace the pairs that constrain the fit
        self._rotation_pairs.append(pair)
        self._new_pair_count += 1
        count = len(self._rotation_pairs)
        if count >= MIN_FIT_PAIR_COUNT and self._new_pair_count >= REFIT_GROWTH_FRACTION * count:
            self._refit()
        elif (agrees := self._check_pair(pair)) is not None:
            self._agreements.append(agrees)
            self._count_agreements()

    def _check_pair(self, pair: RotationPair) -> bool | None:
        """Return whether the pair agrees with the fit; None without a fit, or if the pair is inconclusive."""
        fit = self.fit
        if fit is None:
            return None
        residual_rad = fit.compute_residual_rad(pair)
        angle_rad = max(math.hypot(*pair.camera) * min(math.exp(fit.log_focal_ratio), 1.0), residual_rad)
        if angle_rad < MIN_DECISIVE_ANGLE_RAD:
            return None
        if residual_rad < max(MAX_AGREEING_RESIDUAL_FRACTION * angle_rad, MIN_DECISIVE_ANGLE_RAD / 2):
            return True
        tolerance_rad = max(
            MIN_DISAGREEING_RESIDUAL_FRACTION * angle_rad, MIN_DECISIVE_ANGLE_RAD, pair.max_camera_error_rad
        )
        return False if residual_rad > tolerance_rad else None

    def _count_agreements(self) -> None:
        agreeing_count = sum(self._agreements)
        disagreeing_count = len(self._agreements) - agreeing_count
        self.is_verified = agreeing_count >= max(MIN_AGREEING_COUNT, 3 * disagreeing_count)
        self.is_contradicted = disagreeing_count >= max(MIN_AGREEING_COUNT, agreeing_count + 1)

    def _refit(self) -> None:
        camera = self._camera
        assert camera is not None
        is_unknown = camera.source in ("guess", "estimate")
        log_focal_sigma = UNKNOWN_LOG_FOCAL_SIGMA if is_unknown else camera.intrinsics_sigmas[0]
        expected = rotations.from_vector(np.array(quaternions.to_vector(self.mounting or quaternions.IDENTITY)))
        self.fit = fit = fit_hand_eye(
            self._rotation_pairs, self._direction_pairs, expected, self._bias_sigma_rad_s, log_focal_sigma
        )
        self._new_pair_count = 0
        recent_pairs = list(self._rotation_pairs)[-2 * AGREEMENT_HISTORY_LENGTH :]
        if agreements := [agrees for agrees in map(self._check_pair, recent_pairs) if agrees is not None]:
            self._agreements = deque(agreements, AGREEMENT_HISTORY_LENGTH)
            self._count_agreements()
        mounting = quaternions.from_vector(tuple(rotations.to_vector(fit.mounting).tolist()))
        self.provisional_mounting = None if self.is_contradicted else mounting
        if not self.is_verified:
            return
        if fit.mounting_sigma_rad < MAX_MOUNTING_SIGMA_RAD:
            self.estimated_mounting = mounting
        if fit.time_offset_sigma_s < MAX_TIME_OFFSET_SIGMA_S:
            self.time_offset_s = fit.time_offset_s
            self.time_offset_ns = round(fit.time_offset_s * 1e9)
