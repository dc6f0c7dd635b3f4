"""Hand-eye calibration: the mounting, time offset, gyro bias and focal length that align a sensor with the images.

For the rotation vectors v of the camera and s of the sensor over one interval of length T, the model is

    mounting @ (v * (k, k, 1)) = s(time offset) - bias * T,

where k is the assumed focal length divided by the true one. Directions of travel obey the same mounting.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from critcam_ros.geometry import rotations
from critcam_ros.geometry.robust import compute_median
from critcam_ros.sensors.position_track import MEDIAN_NORM_SIGMAS
from critcam_ros.sensors.quaternions import Vector

MAX_TIME_OFFSET_S = 0.2
TIME_OFFSET_SIGMA_S = 0.05
MOUNTING_SIGMA_RAD = 2.0  # a weak prior, which only settles the axes that the motion leaves free
MIN_ROTATION_NOISE_RAD = 3e-4
NOISE_DOUBLING_ANGLE_RAD = 0.15  # the error of a visual rotation grows with its angle
MAX_LOG_FOCAL_RATIO = 3.0
ITERATION_COUNT = 4
DERIVATIVE_STEP_S = 0.04  # on either side
MAX_SPURIOUS_FRACTION = 0.6
_MAX_DERIVATIVE_VARIANCE_GAIN = 3 * 2 / (2 * DERIVATIVE_STEP_S) ** 2  # if all of a pair's noise is the sensor's
_CAUCHY_SIGMAS = 3.0
_CROSS_WITH_AXES = np.cross(np.eye(3)[:, None], np.eye(3)).transpose(1, 2, 0).reshape(3, 9)  # v: the columns e x v
_LATERAL_AXES = np.array([1.0, 1.0, 0.0])


class RotationPair(NamedTuple):
    """The rotation vectors of the camera and of the sensor over one interval."""

    camera: Vector
    sensor: Vector
    sensor_derivative: Vector  # by the time offset, in rad/s
    time_offset_s: float  # at which `sensor` was read
    duration_s: float
    max_camera_error_rad: float = 0.0
    derivative_variance: float = 0.0  # of the sensor's noise in `sensor_derivative`, summed over the axes


class DirectionPair(NamedTuple):
    """The unit direction of travel over one interval, in the camera's and in the sensor's frame at its start."""

    camera: Vector
    sensor: Vector
    sigma_rad: float


@dataclass(frozen=True, eq=False)
class HandEyeFit:
    mounting: np.ndarray  # (3, 3), optical frame to sensor
    time_offset_s: float  # sensor stamp - image stamp
    bias: np.ndarray  # (3,) rad/s
    log_focal_ratio: float  # log k
    mounting_sigma_rad: float  # about the least constrained axis
    time_offset_sigma_s: float
    log_focal_sigma: float
    noise_rad: float

    def predict_camera_rotation(self, sensor_rotation: Vector | np.ndarray, duration_s: float) -> np.ndarray:
        """Return the camera's true (3,) rotation vector for the sensor's raw one over `duration_s`."""
        return (sensor_rotation - self.bias * duration_s).dot(self.mounting)

    def compute_residual_rad(self, pair: RotationPair) -> float:
        """Return the angle by which a pair misses the model."""
        sensor = np.array(pair.sensor_derivative) * (self.time_offset_s - pair.time_offset_s) + pair.sensor
        x, y, z = pair.camera
        ratio = math.exp(self.log_focal_ratio)
        return math.dist(self.predict_camera_rotation(sensor, pair.duration_s).tolist(), (x * ratio, y * ratio, z))


def fit_hand_eye(
    rotation_pairs: Sequence[RotationPair],
    direction_pairs: Sequence[DirectionPair],
    expected_mounting: np.ndarray,
    bias_sigma_rad_s: float,
    log_focal_sigma: float,
) -> HandEyeFit:
    """Return the robust Gauss-Newton fit to at least four rotation pairs and any number of direction pairs.

    Args:
        expected_mounting: (3, 3); the fit stays near it about any axis that the pairs do not constrain.
        bias_sigma_rad_s: The prior standard deviation of the bias.
        log_focal_sigma: That of log k.
    """
    rows = np.array([(*camera, *sensor, *slope, *times) for camera, sensor, slope, *times in rotation_pairs])
    camera = rows[:, :3]
    derivatives = rows[:, 6:9]
    sensor = rows[:, 3:6] - derivatives * rows[:, 9:10]  # at a time offset of zero
    rows_of_directions = np.array([(*pair.camera, *pair.sensor, pair.sigma_rad) for pair in direction_pairs])
    camera_directions, sensor_directions, direction_sigmas = np.hsplit(rows_of_directions.reshape(-1, 7), (3, 6))
    count = len(rows)
    angles = np.linalg.norm(sensor, axis=1)
    noise_gains = np.hypot(1, angles / NOISE_DOUBLING_ANGLE_RAD)

    state = np.zeros(8)  # a mounting increment, the time offset, the bias and log k
    state[3] = rows[-1, 9]
    if log_focal_sigma > 0.5:
        state[7] = compute_median(np.log((angles + 1e-3) / (np.linalg.norm(camera, axis=1) + 1e-3)))
    prior_sigmas = [*[MOUNTING_SIGMA_RAD] * 3, TIME_OFFSET_SIGMA_S, *[bias_sigma_rad_s] * 3, log_focal_sigma]
    prior_information = np.array(prior_sigmas) ** -2
    weights = 1 / ((angles + 0.02) * (np.linalg.norm(camera, axis=1) + 0.02))
    correlation = (sensor.T * weights).dot(camera) + sensor_directions.T.dot(camera_directions)
    mounting = rotations.project_to_rotation(correlation + 0.02 * expected_mounting)

    jacobian = np.zeros((count + len(direction_pairs), 3, 8))
    jacobian[:count, :, 3] = -derivatives
    jacobian[:count, :, 4:7] = np.eye(3) * rows[:, 10, None, None]
    for _ in range(ITERATION_COUNT):
        lateral = (camera * _LATERAL_AXES * math.exp(state[7])).dot(mounting.T)
        predicted = np.concatenate([lateral + camera[:, 2:] * mounting[:, 2], camera_directions.dot(mounting.T)])
        observed = sensor + derivatives * state[3] - rows[:, 10:11] * state[4:7]
        residuals = predicted - np.concatenate([observed, sensor_directions])
        jacobian[:, :, :3] = predicted.dot(_CROSS_WITH_AXES).reshape(-1, 3, 3)
        jacobian[:count, :, 7] = lateral
        norms = np.linalg.norm(residuals, axis=1)
        noise_rad = compute_median(norms[:count] / noise_gains) / MEDIAN_NORM_SIGMAS * math.sqrt(count / (count - 3))
        noise_rad = max(noise_rad, MIN_ROTATION_NOISE_RAD)
        sigmas = np.concatenate([noise_rad * noise_gains, direction_sigmas.ravel()])
        weights = 1 / (sigmas**2 + (norms / _CAUCHY_SIGMAS) ** 2)
        weighted = (jacobian * weights[:, None, None]).reshape(-1, 8).T
        information = weighted.dot(jacobian.reshape(-1, 8))
        state[:3] = 0
        gradient = weighted.dot(residuals.ravel()) + prior_information * state
        # Noise in the derivatives looks like information, and would hold the offset at that of the measurements.
        spurious = weights[:count] * min(rows[:, 12].mean(), _MAX_DERIVATIVE_VARIANCE_GAIN * noise_rad**2)
        spurious_fraction = spurious.sum() / (information[3, 3] + prior_information[3])
        spurious *= min(1.0, MAX_SPURIOUS_FRACTION / (spurious_fraction + 1e-12))
        information[3, 3] -= spurious.sum()
        gradient[3] -= spurious.dot(state[3] - rows[:, 9])
        covariance = np.linalg.inv(information + np.diag(prior_information))
        state -= covariance.dot(gradient)
        state[3] = min(max(state[3], -MAX_TIME_OFFSET_S), MAX_TIME_OFFSET_S)
        state[7] = min(max(state[7], -MAX_LOG_FOCAL_RATIO), MAX_LOG_FOCAL_RATIO)
        mounting = rotations.from_vector(state[:3]).dot(mounting)
    return HandEyeFit(
        mounting=mounting,
        time_offset_s=float(state[3]),
        bias=state[4:7],
        log_focal_ratio=float(state[7]),
        mounting_sigma_rad=math.sqrt(np.linalg.eigvalsh(covariance[:3, :3])[-1]),
        time_offset_sigma_s=math.sqrt(abs(covariance[3, 3]) / max(1 - spurious_fraction, 1e-3)),
        log_focal_sigma=math.sqrt(covariance[7, 7]),
        noise_rad=noise_rad,
    )
