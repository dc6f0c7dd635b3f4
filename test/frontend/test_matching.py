"""Matching and tracking on warps of a texture, whose true correspondences are known."""

import cv2
import numpy as np
import pytest

from critcam_ros.frontend.alignment import apply_homography, compute_overlap
from critcam_ros.frontend.matching import match_by_orb, match_views
from critcam_ros.frontend.preprocessing import make_view
from critcam_ros.frontend.tracking import Tracker
from critcam_ros.simulation.textures import make_texture

DEGRADATIONS = {
    "none": lambda image: image,
    "low_contrast": lambda image: cv2.convertScaleAbs(image, alpha=0.12, beta=110),
    "blur": lambda image: cv2.GaussianBlur(image, (0, 0), 2),
}


def warp_texture(texture, angle_deg=0.0, shift_px=(0, 0), scale=1.0, size=(320, 240)):
    """Return an image of the texture's centre, and the homography from the texture to that image."""
    homography = np.vstack([cv2.getRotationMatrix2D((256, 256), angle_deg, scale), [0, 0, 1]])
    homography[:2, 2] += np.array(size) / 2 - 256 + shift_px
    return cv2.warpPerspective(texture, homography, size, flags=cv2.INTER_CUBIC), homography


def compute_median_error_px(matches, first_homography, second_homography):
    expected = apply_homography(matches.first, second_homography @ np.linalg.inv(first_homography))
    return np.median(np.linalg.norm(expected - matches.second, axis=1))


@pytest.fixture(scope="module")
def texture():
    return make_texture("leaves", 512, 0)


@pytest.mark.parametrize("degradation", DEGRADATIONS)
@pytest.mark.parametrize("motion", [{"shift_px": (90.3, -20)}, {"angle_deg": 130}, {"scale": 1.4, "angle_deg": -20}])
def test_match_views_is_subpixel_accurate_under_large_motion(texture, degradation, motion):
    first, first_homography = warp_texture(texture)
    second, second_homography = warp_texture(texture, **motion)
    degrade_image = DEGRADATIONS[degradation]
    matches = match_views(make_view(degrade_image(first)), make_view(degrade_image(second)))
    assert len(matches) > 40
    max_error_px = 0.5 if degradation == "blur" else 0.25
    assert compute_median_error_px(matches, first_homography, second_homography) < max_error_px


def test_match_views_finds_correct_period_of_repeated_pattern():
    tiles = make_texture("tiles", 512, 0)
    first, first_homography = warp_texture(tiles)
    second, second_homography = warp_texture(tiles, 8, (70, 10))
    matches = match_views(make_view(first), make_view(second))
    assert compute_median_error_px(matches, first_homography, second_homography) < 0.3


@pytest.mark.parametrize(("first_size", "second_size"), [((120, 90), (120, 90)), ((320, 240), (240, 320))])
def test_match_views_handles_small_and_unequal_image_sizes(texture, first_size, second_size):
    first, first_homography = warp_texture(texture, size=first_size)
    second, second_homography = warp_texture(texture, 10, (15, 0), size=second_size)
    matches = match_views(make_view(first), make_view(second))
    assert compute_median_error_px(matches, first_homography, second_homography) < 0.3


@pytest.mark.parametrize("texture_name", ["leaves", "blocks", "grain"])
def test_match_views_returns_none_without_overlap(texture_name):
    first, second = (make_view(warp_texture(make_texture(texture_name, 512, seed))[0]) for seed in (1, 2))
    assert match_views(first, second) is None


def test_match_views_is_invariant_to_exposure(texture):
    image, _ = warp_texture(texture)
    matches = match_views(make_view(image), make_view(image // 3))
    assert matches.tracked_ratio > 0.9
    assert np.median(np.abs(matches.second - matches.first)) < 0.05


def test_compute_overlap_returns_visible_fraction_of_first_view(texture):
    first = make_view(warp_texture(texture)[0])
    second = make_view(warp_texture(texture, shift_px=(96, 0))[0])
    assert compute_overlap(first, second, match_views(first, second).homography) == pytest.approx(0.7, abs=0.04)


def test_tracker_does_not_drift_over_three_revolutions(texture):
    reference_image, reference_homography = warp_texture(texture)
    tracker = Tracker(make_view(reference_image))
    for angle_deg in range(4, 1081, 4):
        image, homography = warp_texture(texture, angle_deg)
        matches = tracker.track(make_view(image), (match_by_orb,))
    assert len(matches) > 80
    assert compute_median_error_px(matches, reference_homography, homography) < 0.1


@pytest.mark.parametrize(("true_deg", "predicted_deg"), [(70, 70), (2, -40), (2, 180), (2, np.nan)])
def test_tracker_follows_predicted_rotation_and_survives_wrong_prediction(texture, true_deg, predicted_deg):
    reference_image, reference_homography = warp_texture(texture)
    image, homography = warp_texture(texture, true_deg)
    step_rotation = cv2.Rodrigues(np.radians([0, 0, -predicted_deg]))[0]
    matches = Tracker(make_view(reference_image)).track(make_view(image), (), step_rotation=step_rotation)
    assert matches.tracked_ratio > 0.9
    assert compute_median_error_px(matches, reference_homography, homography) < 0.15


def test_tracker_follows_sudden_parallax_beyond_alignment_range(texture):
    reference_image, _ = warp_texture(texture)
    image, _ = warp_texture(texture, shift_px=(-8, 0))
    image[150:] = warp_texture(texture, shift_px=(-24, 0))[0][150:]
    matches = Tracker(make_view(reference_image)).track(make_view(image), ())
    near_shifts = (matches.second - matches.first)[matches.first[:, 1] > 160]
    assert np.count_nonzero(np.abs(near_shifts - (-24, 0)).max(axis=1) < 0.2) >= 20
