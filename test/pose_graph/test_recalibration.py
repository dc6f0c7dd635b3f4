from dataclasses import replace

import numpy as np
import pytest

from critcam_ros.geometry import rotations
from critcam_ros.geometry.rotation_fit import fit_rotation
from critcam_ros.geometry.two_view import refine_two_view
from critcam_ros.pose_graph.edge_scoring import EdgeMeasurement
from critcam_ros.pose_graph.edges import RelativePose
from critcam_ros.pose_graph.recalibration import recalibrate_measurement
from critcam_ros.pose_graph.trajectory import Edge

from support.correspondences import CAMERA, NOISE_FLOOR_RAD, ROTATION, normalize_vectors, observe_points, sample_points

EDGE = Edge(3, 8, "good", probability=0.9, inliers=100, overlap=0.8, ratio=0.2, forward=0.6, score=0.95)
DIRECTION = normalize_vectors(np.array([0.8, 0.1, 0.6]))
TRUE_CAMERA = replace(CAMERA, distortion=(-0.1, 0.02, 0, 0))
ASSUMED_CAMERA = replace(CAMERA, fx=1.3 * CAMERA.fx, fy=1.3 * CAMERA.fy, source="guess")
TRUE_CAMERAS = (TRUE_CAMERA, TRUE_CAMERA)


def measure_edge(assumed_cameras, baseline):
    """Return the measurement that `assumed_cameras` give for TRUE_CAMERA's pixels, and the true bearings."""
    true_bearings = observe_points(sample_points(np.random.default_rng(0)), ROTATION, baseline * DIRECTION)
    first, second = (
        camera.unproject(TRUE_CAMERA.project(bearings))
        for camera, bearings in zip(assumed_cameras, true_bearings, strict=True)
    )
    if baseline:
        geometry = refine_two_view(first, second, ROTATION, DIRECTION, NOISE_FLOOR_RAD)
        pose = RelativePose(3, 8, geometry.rotation, geometry.translation, 0.7, first, second)
    else:
        rotation = fit_rotation(first, second, np.ones(100), NOISE_FLOOR_RAD).rotation
        pose = RelativePose(3, 8, rotation, None, 0.7, first, second)
    return EdgeMeasurement(EDGE, pose), true_bearings


@pytest.mark.parametrize("baseline", [0.0, 0.2])
@pytest.mark.parametrize("second_camera", [ASSUMED_CAMERA, TRUE_CAMERA], ids=["both_views", "first_view"])
def test_recalibration_recovers_true_pose_from_incorrect_intrinsics(second_camera, baseline):
    assumed_cameras = (ASSUMED_CAMERA, second_camera)
    measurement, true_bearings = measure_edge(assumed_cameras, baseline)
    assert rotations.compute_angle_deg(measurement.relative_pose.rotation @ ROTATION.T) > 0.3
    edge, pose = recalibrate_measurement(measurement, assumed_cameras, TRUE_CAMERAS)
    assert rotations.compute_angle_deg(pose.rotation @ ROTATION.T) < 0.02
    assert pose.translation == (pytest.approx(DIRECTION, abs=1e-3) if baseline else None)
    assert pose.first_bearings == pytest.approx(true_bearings[0], abs=1e-4)
    assert pose.second_bearings == pytest.approx(true_bearings[1], abs=1e-4)
    assert (edge, pose.first, pose.second, pose.weight) == (EDGE, 3, 8, 0.7)


def test_recalibration_returns_same_measurement_for_unchanged_cameras():
    measurement, _ = measure_edge(TRUE_CAMERAS, 0.2)
    assert recalibrate_measurement(measurement, TRUE_CAMERAS, TRUE_CAMERAS) is measurement


def test_recalibration_keeps_rejected_edge_rejected():
    measurement = EdgeMeasurement(EDGE, None)
    assert recalibrate_measurement(measurement, (ASSUMED_CAMERA, ASSUMED_CAMERA), TRUE_CAMERAS) is measurement
