import math

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from critcam_ros import Camera
from critcam_ros.sensors.orientation_track import GyroTrack
from critcam_ros.sensors.rotation_prior import GYRO_BIAS_SIGMA_RAD_S, CameraRotation, RotationPrior

from support.sensor_streams import GYRO_BIAS_RAD_S, MOUNTING

CAMERA = Camera.guess(320, 240)
PAIR_INTERVAL_S = 0.25


def calibrate(axis_weights=(1, 1, 1), time_offset_s=0.03, focal_ratio=1.0, outlier_stride=0, stated_mounting=None):
    """Return a prior that has compared 15 s of a biased gyro with noisy camera rotations."""

    def get_orientations(times):
        return Rotation.from_rotvec(0.2 * np.sin(np.outer(times, (1.7, 2.9, 4.3))) * axis_weights)

    prior = RotationPrior(GyroTrack(), GYRO_BIAS_SIGMA_RAD_S)
    prior.stated_mounting = stated_mounting
    times = np.arange(-3, 18, 0.01)
    rates = (get_orientations(times - 1e-4).inv() * get_orientations(times + 1e-4)).as_rotvec() / 2e-4
    for time, rate in zip(times, (MOUNTING.apply(rates) + GYRO_BIAS_RAD_S).tolist(), strict=True):
        prior.track.add_angular_velocity(round((time + time_offset_s) * 1e9), tuple(rate))
    rng = np.random.default_rng(0)
    times = np.arange(0, 15, PAIR_INTERVAL_S)
    vectors = (get_orientations(times).inv() * get_orientations(times + PAIR_INTERVAL_S)).as_rotvec()
    vectors = vectors * (focal_ratio, focal_ratio, 1) + rng.normal(0, 0.001, vectors.shape)
    if outlier_stride:
        vectors[::outlier_stride] += 0.1
    for time, vector in zip(times, vectors.tolist(), strict=True):
        end_ns = round((time + PAIR_INTERVAL_S) * 1e9)
        prior.add_camera_rotation(CameraRotation(round(time * 1e9), end_ns, tuple(vector), 0.0), CAMERA)
        prior.update_calibration(end_ns)
    return prior


def get_mounting_error_deg(prior):
    return math.degrees((Rotation.from_quat(prior.mounting) * MOUNTING.inv()).magnitude())


@pytest.mark.parametrize("options", [{}, {"time_offset_s": -0.08}, {"focal_ratio": 3.0}, {"outlier_stride": 6}])
def test_calibration_recovers_mounting_offset_bias_and_focal_length(options):
    prior = calibrate(**options)
    assert get_mounting_error_deg(prior) < 0.5
    assert prior.time_offset_s == pytest.approx(options.get("time_offset_s", 0.03), abs=0.003)
    assert prior.fit.bias == pytest.approx(GYRO_BIAS_RAD_S, abs=0.003)
    assert prior.get_focal_px() == pytest.approx(CAMERA.focal * options.get("focal_ratio", 1), rel=0.02)


def test_rotation_about_one_axis_gives_no_mounting():
    prior = calibrate(axis_weights=(0, 1, 0))
    assert prior.is_verified
    assert prior.mounting is None


def test_sensor_with_large_delay_is_contradicted_and_predicts_nothing():
    prior = calibrate(time_offset_s=1.0)
    assert prior.is_contradicted
    assert prior.predict_rotation(10**9, 2 * 10**9) is None


def test_estimate_replaces_wrong_stated_mounting():
    prior = calibrate(stated_mounting=(0, 0, 0, 1))
    assert prior.has_wrong_mounting
    assert get_mounting_error_deg(prior) < 0.5
