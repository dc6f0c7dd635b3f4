import pickle

import cv2
import numpy as np
import pytest

from critcam_ros import Camera, InputError
from critcam_ros.simulation.sequences import MOTIONS, render_sequence

PINHOLE_CAMERA = Camera.from_fov(320, 240, 70)
DISTORTED_CAMERA = Camera(320, 240, 200, 202, 163, 117, (-0.25, 0.07, 0.001, 0.0))
FISHEYE_CAMERA = Camera.from_fov(320, 240, 190)


@pytest.mark.parametrize("camera", [PINHOLE_CAMERA, DISTORTED_CAMERA, FISHEYE_CAMERA])
@pytest.mark.parametrize("motion", ["nadir", "orbit"])
def test_rendered_optical_flow_matches_ground_truth(motion, camera):
    sequence = render_sequence(motion, 1, frames=3, camera=camera, speed=0.01, texture="leaves", relief=0.3)
    first_image, _, last_image = sequence.frames()
    corners = cv2.goodFeaturesToTrack(first_image, 200, 0.02, 8)[:, 0]
    tracked_pixels = cv2.calcOpticalFlowPyrLK(first_image, last_image, corners, None, winSize=(11, 11))[0]
    rotation, translation = sequence.truth.compute_relative_pose(0, 2)
    expected_pixels = camera.project(sequence.truth.compute_points(0, corners) @ rotation.T + translation)
    assert np.median(np.hypot(*(tracked_pixels - corners).T)) > 0.7
    assert np.median(np.hypot(*(tracked_pixels - expected_pixels).T)) < 0.15


@pytest.mark.parametrize("motion", MOTIONS)
def test_ground_truth_is_critical_only_for_hover_and_yaw(motion):
    for seed in range(3):
        sequence = render_sequence(motion, seed, frames=60, yaw_deg=1)
        assert sequence.truth.compute_label(0, 59) == ("critical" if motion in ("hover", "yaw") else "good")
        assert (sequence.truth.compute_rotation_deg(0, 59) > 4) == (motion in ("yaw", "orbit", "swing", "turn", "tour"))


def test_depth_equals_altitude_for_nadir_camera_over_plane():
    truth = render_sequence("descent", frames=400, relief=0, pitch_deg=90, shake_deg=0, camera=PINHOLE_CAMERA).truth
    assert truth.depths == pytest.approx(truth.centres[:, 2], rel=0.02)
    assert truth.depths.min() > 3


def test_frames_depend_on_seed_and_survive_pickling():
    sequence = render_sequence("turn", 4, frames=2)
    assert np.array_equal(list(sequence.frames()), list(pickle.loads(pickle.dumps(sequence)).frames()))
    assert not np.array_equal(next(sequence.frames()), next(render_sequence("turn", 5, frames=2).frames()))


def test_render_sequence_rejects_unknown_motion():
    with pytest.raises(InputError, match="motion is 'loop'; expected one of hover, yaw"):
        render_sequence("loop")
