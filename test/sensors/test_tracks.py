import math

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from critcam_ros.sensors.orientation_track import GyroTrack
from critcam_ros.sensors.position_track import GPS_ERRORS, ODOMETRY_ERRORS, PositionTrack
from critcam_ros.sensors.samples import GyroSample, PoseSample
from critcam_ros.sensors.sensor_set import SensorSet
from critcam_ros.sensors.time_series import MAX_QUEUE_LENGTH, MIN_RETAINED_COUNT, SampleQueue

MILLISECOND_NS = 10**6


def fill_track(track, positions, interval_ms=50):
    for index, position in enumerate(positions):
        track.add_position(index * interval_ms * MILLISECOND_NS, tuple(position), None)
    return track


def test_gyro_integrates_rotations_in_order():
    track = GyroTrack()
    for time_ms in range(2020):
        track.add_angular_velocity(time_ms * MILLISECOND_NS, (1.0, 0, 0) if time_ms < 1000 else (0, 0.5, 0))
    expected = Rotation.from_rotvec((1, 0, 0)) * Rotation.from_rotvec((0, 0.5, 0))
    assert track.get_rotation(0, 2 * 10**9) == pytest.approx(expected.as_rotvec(), abs=2e-3)


def test_gyro_gives_no_rotation_across_gap():
    track = GyroTrack()
    for time_ms in (*range(0, 500, 5), *range(1000, 1500, 5)):
        track.add_angular_velocity(time_ms * MILLISECOND_NS, (1.0, 0, 0))
    assert track.get_rotation(400 * MILLISECOND_NS, 1200 * MILLISECOND_NS) is None
    assert track.get_rotation(1100 * MILLISECOND_NS, 1200 * MILLISECOND_NS) == pytest.approx((0.1, 0, 0))


def test_track_measures_noise_and_finds_only_true_jump():
    positions = np.arange(200)[:, None] * (0.5, 0, 0) + np.random.default_rng(0).normal(0, 0.1, (200, 3))
    track = fill_track(PositionTrack(ODOMETRY_ERRORS), positions)
    assert track.noise_sigma_m == pytest.approx(0.1, rel=0.3)
    assert not track.has_jumped
    positions[150:, 1] += 4
    track = fill_track(PositionTrack(ODOMETRY_ERRORS), positions)
    assert track.has_jumped
    assert track.start_ns / (50 * MILLISECOND_NS) in (150, 151)


def test_gps_fix_repeated_per_frame_is_one_measurement():
    track = fill_track(PositionTrack(GPS_ERRORS), [(10.0 * (index // 20), 0, 0) for index in range(200)])
    assert not track.has_jumped
    assert track.get_position(4500 * MILLISECOND_NS).value == pytest.approx((45, 0, 0))


def test_1_hz_gps_is_not_stale_after_repeated_position():
    track = fill_track(PositionTrack(GPS_ERRORS), [(0, 0, 0), (1, 0, 0), (1, 0, 0)], interval_ms=1000)
    assert track.get_position(2900 * MILLISECOND_NS) is not None


def test_track_extrapolates_only_briefly():
    track = fill_track(PositionTrack(ODOMETRY_ERRORS), [(index, 0, 0) for index in range(5)])
    assert track.get_position(300 * MILLISECOND_NS).value == pytest.approx((6, 0, 0))
    assert track.get_position(600 * MILLISECOND_NS) is None


def test_memory_is_bounded():
    track = fill_track(PositionTrack(ODOMETRY_ERRORS), [(index, 0, 0) for index in range(5 * MIN_RETAINED_COUNT)])
    assert MIN_RETAINED_COUNT <= len(track.series.values) <= 2 * MIN_RETAINED_COUNT
    assert SampleQueue().samples.maxlen == MAX_QUEUE_LENGTH


def test_sample_with_future_stamp_does_not_block_queue():
    queue = SampleQueue()
    queue.samples.extend(GyroSample(stamp_ns, (0, 0, 0)) for stamp_ns in (1, 10**18, 2, 3, 9))
    assert [sample.stamp_ns for sample in queue.pop_until(5)] == [1, 2, 3]


def test_poses_resume_after_clock_restart_and_invalid_values():
    sensors = SensorSet()
    for start_s in (100, 0):
        for index in range(10):
            position = (start_s + index, math.nan if index == 5 else 0, 0)
            sensors.add_sample(PoseSample(start_s * 10**9 + index * 10**8, position, (0, 0, 0, 1)))
        sensors.read_samples((start_s + 1) * 10**9)
        assert sensors.get_pose(start_s * 10**9 + 5 * 10**8).position == pytest.approx((start_s + 5, 0, 0))
