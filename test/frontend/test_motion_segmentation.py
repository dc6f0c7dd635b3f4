import cv2
import numpy as np
import pytest

from critcam_ros import Camera
from critcam_ros.frontend.alignment import Matches
from critcam_ros.frontend.motion_segmentation import (
    NOT_MEASURED,
    MotionSegmentation,
    describe_history,
    describe_hulls,
    describe_layout,
    estimate_scene_baseline,
    gather_history,
    segment_motion,
)
from critcam_ros.geometry import rotations
from critcam_ros.geometry.two_view import solve_two_view

CAMERA = Camera.from_fov(320, 240, 65)
PIXEL_ANGLE_RAD = 1 / CAMERA.focal
TRANSLATION = np.array([0.1, 0.0, -0.03])
ROTATION_VECTOR = np.array([0.02, -0.1, 0.05])


def observe_points(points, progress, rng):
    """Return noisy bearings after the fraction `progress` of the camera's motion."""
    moved = (points + progress * TRANSLATION) @ rotations.from_vector(progress * ROTATION_VECTOR).T
    return CAMERA.unproject(CAMERA.project(moved) + rng.normal(0, 0.05, (len(points), 2)))


def segment_scene(pixels, depths, rng, earlier_depths=None):
    """Return the segmentation and geometry of a scene that earlier frames saw at `earlier_depths`."""
    first = CAMERA.unproject(pixels)
    rays = first / first[:, 2:]
    geometry = solve_two_view(first, observe_points(rays * depths[:, None], 1, rng), PIXEL_ANGLE_RAD)
    earlier_points = rays * (depths if earlier_depths is None else earlier_depths)[:, None]
    history = np.array([observe_points(earlier_points, progress, rng) for progress in (0.4, 0.8)])
    return segment_motion(first, geometry, history), geometry


@pytest.mark.parametrize("seed", range(5))
def test_history_recovers_earlier_translations_of_static_scene(seed):
    rng = np.random.default_rng(seed)
    segmentation, geometry = segment_scene(rng.uniform(0, (320, 240), (100, 2)), rng.uniform(1, 4, 100), rng)
    assert segmentation.static_mask.mean() > 0.9
    direction = TRANSLATION / np.linalg.norm(TRANSLATION)
    assert segmentation.history.translations == pytest.approx(np.outer([0.4, 0.8], direction), abs=0.05)
    features = describe_history(segmentation, geometry, PIXEL_ANGLE_RAD)
    assert features["history_straightness"] == pytest.approx(1, abs=0.02)
    assert features["history_residual_px"] < 0.2


@pytest.mark.parametrize("seed", range(5))
def test_epipolar_inlier_whose_inverse_depth_changes_is_dynamic(seed):
    rng = np.random.default_rng(seed)
    depths = rng.uniform(1, 2, 100)
    earlier_depths = np.where(np.arange(100) < 15, 3 * depths, depths)
    segmentation, geometry = segment_scene(rng.uniform(0, (320, 240), (100, 2)), depths, rng, earlier_depths)
    assert geometry.inliers[:15].sum() >= 13
    assert not segmentation.static_mask[:15].any()
    assert segmentation.static_mask[15:].mean() > 0.9


def test_history_features_are_not_measured_for_pair():
    rng = np.random.default_rng(0)
    _, geometry = segment_scene(pixels := rng.uniform(0, (320, 240), (100, 2)), rng.uniform(1, 4, 100), rng)
    segmentation = segment_motion(CAMERA.unproject(pixels), geometry, None)
    assert set(describe_history(segmentation, geometry, PIXEL_ANGLE_RAD).values()) == {NOT_MEASURED}


def test_layout_distinguishes_ground_below_horizon_from_object():
    rng = np.random.default_rng(0)
    pixels = rng.uniform(0, (320, 240), (110, 2))
    ground_depths = 120 / np.maximum(pixels[:, 1] - 120, 0.01)
    object_depths = np.where((np.abs(pixels - (160, 120)) < (80, 60)).all(axis=1), 1, 1e4)
    ground, moving_object = (
        describe_layout(segment_scene(pixels, depths, rng)[0], pixels, 320 * 240)
        for depths in (ground_depths, object_depths)
    )
    assert ground["enclosed_fraction"] == 0
    assert ground["intermediate_fraction"] > 0.1
    assert moving_object["enclosed_fraction"] == 1
    assert moving_object["intermediate_fraction"] == 0


@pytest.mark.parametrize("sky_count", [0, 50, 200])
def test_scene_baseline_is_independent_of_sky(sky_count):
    inverse_depths = np.concatenate([np.linspace(0.08, 0.12, 51), np.zeros(sky_count)])
    assert estimate_scene_baseline(inverse_depths) == pytest.approx(0.1, abs=0.001)


def make_matches(pixels, corner_indices, history=()):
    pixels = np.array(pixels, np.float32)
    return Matches(
        pixels, pixels, np.array(corner_indices), 1.0, np.eye(3), np.ones(len(pixels), bool), history=history
    )


@pytest.mark.parametrize("seed", range(10))
def test_static_hull_matches_opencv_with_duplicate_and_collinear_points(seed):
    rng = np.random.default_rng(seed)
    matches = make_matches(10 * rng.integers(0, (1 + seed, 6), (40, 2)), range(40))
    static_mask = rng.uniform(size=40) < 0.7
    features = describe_hulls(MotionSegmentation(static_mask, np.ones(40), None), matches, 1)
    assert features["static_hull"] == cv2.contourArea(cv2.convexHull(matches.first[static_mask]))


def test_dynamic_point_within_hull_margin_is_not_outside():
    matches = make_matches([(0, 0), (100, 0), (100, 100), (0, 100), (107, 50), (108, 50)], range(6))
    features = describe_hulls(MotionSegmentation(np.arange(6) < 4, np.ones(6), None), matches, 1)
    assert features["outside_dynamic_fraction"] == pytest.approx(1 / 6)


def test_gathered_history_is_zero_for_untracked_corners_and_other_points():
    earlier = make_matches([(10, 20), (30, 40), (50, 60)], [4, 2, -1])
    bearings = gather_history(make_matches(np.zeros((3, 2)), [2, 3, -1], (earlier,)), 5, CAMERA)
    assert bearings[0] == pytest.approx(np.vstack([CAMERA.unproject([(30, 40)]), np.zeros((2, 3))]))
