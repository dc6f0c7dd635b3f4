from dataclasses import replace

import numpy as np
import pytest

from critcam_ros import Gate
from critcam_ros.camera.model import Camera
from critcam_ros.classification.pair_classification import PairEstimate
from critcam_ros.frontend.alignment import Matches
from critcam_ros.frontend.view import View
from critcam_ros.gate.lens_estimation import LensEstimator
from critcam_ros.geometry import rotations
from critcam_ros.geometry.two_view import refine_two_view
from critcam_ros.simulation.sequences import render_sequence

from support.pixel_matches import make_pixel_matches

CAMERA = Camera.from_fov(320, 240, 55)
BARREL_CAMERA = replace(Camera.from_fov(320, 240, 80), distortion=(-0.28, 0.07, 0, 0))


def add_motion(estimator, camera, rotation_vector, translation, rng, **options):
    """Add one pair as the gate would with a guessed camera."""
    pixels, homography = make_pixel_matches(camera, rotation_vector, translation, rng, **options)
    guess = Camera.guess(camera.width, camera.height)
    view = View(np.zeros((camera.height, camera.width), np.uint8), guess)
    point_count = pixels.shape[1]
    matches = Matches(*pixels, np.arange(point_count), 1.0, homography, np.ones(point_count, bool))
    geometry = None
    if np.any(translation):
        pose = rotations.from_vector(rotation_vector), translation / np.linalg.norm(translation)
        geometry = refine_two_view(*map(guess.unproject, pixels), *pose, 0.1 / guess.focal)
    estimator.add_pair(view, view, PairEstimate(matches=matches, geometry=geometry))


def add_pans(estimator, camera, pair_count):
    rng = np.random.default_rng(0)
    for _ in range(pair_count):
        add_motion(estimator, camera, (0, min(0.3 * camera.width / camera.focal, 0.5), 0), 0, rng)


@pytest.mark.parametrize(
    "camera",
    [*(Camera.from_fov(320, 240, fov_deg) for fov_deg in (10, 30, 70, 120, 150)), BARREL_CAMERA],
    ids=["10", "30", "70", "120", "150", "barrel"],
)
def test_estimator_recovers_lens_from_pans(camera):
    estimator = LensEstimator()
    add_pans(estimator, camera, 12)
    estimated = estimator.get_camera(320, 240)
    assert estimated.source == "estimate"
    assert estimated.fisheye == camera.fisheye
    assert estimated.focal == pytest.approx(camera.focal, rel=0.06)
    edge = np.array([[0, 119.5]])
    assert np.arccos(estimated.unproject(edge)[0, 2]) == pytest.approx(
        np.arccos(camera.unproject(edge)[0, 2]), rel=0.06
    )


def test_estimator_recovers_lens_from_general_motion():
    estimator = LensEstimator()
    rng = np.random.default_rng(0)
    for _ in range(15):
        add_motion(estimator, BARREL_CAMERA, rng.normal(0, 0.06, 3), rng.normal(0, 0.06, 3), rng)
    estimated = estimator.get_camera(320, 240)
    assert estimated.focal == pytest.approx(BARREL_CAMERA.focal, rel=0.05)
    assert estimated.distortion[0] == pytest.approx(-0.28, abs=0.05)


def test_estimator_needs_three_pairs():
    estimator = LensEstimator()
    estimator.add_pair(None, None, PairEstimate())
    add_pans(estimator, CAMERA, 2)
    assert estimator.get_camera(320, 240) is None


@pytest.mark.parametrize(
    ("rotation_vector", "translation", "wobble_rad", "depth_spread"),
    [
        ((0, 0, 0), (0.2, 0, 0), 0.01, 0),
        ((0, 0, 0), (0.08, 0, 0.03), 0, 0.6),
        ((0, 0, 0.3), (0, 0, 0), 0, 0.6),
        ((0, 0, 0), (0, 0, -0.1), 0, 0),
        ((0, 0.1, 0), (-np.sin(0.1), 0, 1 - np.cos(0.1)), 0, 0.6),
    ],
    ids=["nadir_survey", "translation", "roll", "zoom", "orbit"],
)
def test_estimator_gives_no_camera_for_degenerate_motion(rotation_vector, translation, wobble_rad, depth_spread):
    estimator = LensEstimator()
    rng = np.random.default_rng(0)
    for _ in range(40):
        wobble = rng.normal(0, wobble_rad, 3)
        add_motion(estimator, CAMERA, rotation_vector + wobble, translation, rng, depth_spread=depth_spread)
        assert estimator.get_camera(320, 240) is None


def test_estimate_is_unchanged_by_more_pans_and_by_flight_along_plane():
    estimator = LensEstimator()
    add_pans(estimator, CAMERA, 4)
    expected = estimator.get_camera(320, 240)
    add_pans(estimator, CAMERA, 20)
    rng = np.random.default_rng(1)
    for _ in range(20):
        add_motion(estimator, CAMERA, (0, 0, 0), (0.2, 0, 0), rng, depth_spread=0)
    assert expected is not None
    assert estimator.get_camera(320, 240) == expected


def test_estimator_withdraws_camera_after_zoom_and_converges_again():
    estimator = LensEstimator()
    add_pans(estimator, CAMERA, 30)
    zoomed = Camera.from_fov(320, 240, 35)
    add_pans(estimator, zoomed, 5)
    assert estimator.get_camera(320, 240) is None
    add_pans(estimator, zoomed, 5)
    assert estimator.get_camera(320, 240).focal == pytest.approx(zoomed.focal, rel=0.03)


def test_estimator_combines_orientations_and_sizes():
    estimator = LensEstimator()
    add_pans(estimator, CAMERA, 2)
    add_pans(estimator, Camera(240, 320, CAMERA.fx, CAMERA.fy, CAMERA.cy, CAMERA.cx), 2)
    estimated = estimator.get_camera(960, 1280)
    assert estimated.focal == pytest.approx(4 * CAMERA.focal, rel=0.03)
    assert (estimated.cx, estimated.cy) == (479.5, 639.5)


def test_estimator_recovers_focal_length_from_rendered_pan():
    camera = Camera.from_fov(320, 240, 45)
    sequence = render_sequence("yaw", 1, camera=camera, frames=70, yaw_deg=1.5, pitch_deg=12)
    gate = Gate()
    estimator = LensEstimator()
    for index, image in enumerate(sequence.frames()):
        if gate.process(image, index / 30).becomes_reference and gate.last_result.reference_view:
            estimator.add_pair(gate.last_result.reference_view, gate.last_result.view, gate.last_result.estimate)
    assert estimator.get_camera(320, 240).focal == pytest.approx(camera.focal, rel=0.05)
