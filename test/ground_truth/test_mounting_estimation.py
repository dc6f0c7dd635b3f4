import math
from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from critcam_ros import Camera
from critcam_ros.ground_truth.mounting_estimation import MountingEstimate, estimate_mounting
from critcam_ros.ground_truth.pose_interpolation import make_pose_matrices
from critcam_ros.simulation.augmentations import cache_frames
from critcam_ros.simulation.sequences import render_sequence

from support.sensor_streams import MOUNTING


@pytest.fixture(scope="module")
def sequence():
    camera = replace(Camera.from_fov(320, 240, 70), source="calibration")
    return cache_frames(render_sequence("swing", 1, frames=70, camera=camera, shake_deg=1.0, texture="leaves"))


def estimate_for_mounting(sequence, mounting):
    poses = make_pose_matrices(
        sequence.truth.centres, Rotation.from_matrix(sequence.truth.orientations) * mounting.inv()
    )
    return estimate_mounting(sequence.frames(), sequence.camera, np.array(sequence.stamps_ns) / 1e9, poses)


def test_body_poses_give_mounting(sequence):
    estimate = estimate_for_mounting(sequence, MOUNTING)
    assert math.degrees((estimate.rotation * MOUNTING.inv()).magnitude()) < 2


def test_optical_poses_give_no_correction(sequence):
    assert estimate_for_mounting(sequence, Rotation.identity()) == MountingEstimate()
