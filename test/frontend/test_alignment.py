"""Patch alignment on a sum of sinusoids, which can be rendered under any homography without interpolation."""

import numpy as np
import pytest

from critcam_ros.frontend.alignment import PatchAligner, apply_homography
from critcam_ros.frontend.matching import match_by_flow
from critcam_ros.frontend.patch_kernels import PatchTemplates
from critcam_ros.frontend.preprocessing import make_view

IDENTITY = np.eye(3)
INVALID_VALUES = [np.nan, np.inf, -np.inf, 1e30, -3e9, 70_000.0]


def render_view(homography=IDENTITY):
    rng = np.random.default_rng(0)
    pixels = np.indices((240, 320), np.float32)[::-1].reshape(2, -1).T
    points = apply_homography(pixels.copy(), np.linalg.inv(homography))
    frequencies = rng.normal(size=(2, 40)) * np.geomspace(0.03, 0.5, 40)
    levels = 128 + 6 * np.sin(np.float32(points @ frequencies + rng.uniform(0, 7, 40))).sum(axis=1)
    return make_view(levels.round().clip(0, 255).astype(np.uint8).reshape(240, 320))


def make_shift(x_px, y_px):
    return np.array([[1, 0, x_px], [0, 1, y_px], [0, 0, 1.0]])


@pytest.fixture(scope="module")
def reference():
    return render_view()


@pytest.mark.parametrize("prediction_error_px", [0, 1.2, 4])
@pytest.mark.parametrize(
    ("homography", "max_error_px"),
    [(make_shift(7.3, -2.6), 0.04), (np.array([[1.1, 0.3, -50], [-0.3, 1.05, 30], [3e-4, -2e-4, 1]]), 0.12)],
)
def test_aligner_recovers_homography_from_inexact_prediction(reference, homography, max_error_px, prediction_error_px):
    initial_points = apply_homography(reference.corners, homography) + np.float32([prediction_error_px, 0])
    matches = PatchAligner(reference).align(render_view(homography), homography, initial_points)
    errors_px = np.linalg.norm(matches.second - apply_homography(matches.first, homography), axis=1)
    assert matches.tracked_ratio > 0.9
    assert np.median(errors_px) < max_error_px
    assert np.array_equal(matches.first, reference.corners[matches.corner_indices])


def test_aligner_recovers_near_points_that_rotate_relative_to_plane(reference):
    near_homography = np.array([[0.87, -0.5, 90], [0.5, 0.87, -110], [0, 0, 1]])
    view = render_view(near_homography)
    view.image[:, :180] = reference.image[:, :180]
    near_points = apply_homography(reference.corners, near_homography)
    is_near = reference.corners[:, 0] > 180
    initial_points = np.where(is_near[:, None], near_points, reference.corners)
    matches = PatchAligner(reference).align(view, IDENTITY, initial_points)
    errors_px = np.linalg.norm(matches.second - initial_points[matches.corner_indices], axis=1)
    visible_count = np.count_nonzero(is_near & view.contains(near_points) & (near_points[:, 0] > 190))
    assert np.count_nonzero(errors_px[is_near[matches.corner_indices]] < 0.3) > 0.9 * visible_count > 10


def test_flow_finds_shift_of_a_tenth_of_the_image(reference):
    first, second = match_by_flow(reference, render_view(make_shift(32, -14)))
    assert np.median(second - first, axis=0) == pytest.approx((32, -14), abs=0.2)


@pytest.mark.parametrize("value", INVALID_VALUES)
def test_templates_lose_points_with_invalid_position_prediction_or_homography(reference, value):
    images = (reference.normalized_image, reference.normalized_half_image)
    corners = reference.corners
    invalid_points = np.full_like(corners, value)
    invalid_homography = np.array([[value, 0, 0], [0, 1, 0], [0, 0, 1]])
    indices = np.arange(len(corners))
    for points, homography, initial_points in [
        (invalid_points, IDENTITY, corners),
        (corners, IDENTITY, invalid_points),
        (corners, invalid_homography, corners),
    ]:
        positions, _ = PatchTemplates(*images, points).align(*images, homography, indices, initial_points)
        assert np.isnan(positions).all()
    assert not reference.contains(invalid_points).any()


def test_templates_reject_index_out_of_range(reference):
    images = (reference.normalized_image, reference.normalized_half_image)
    templates = PatchTemplates(*images, reference.corners[:5])
    with pytest.raises(IndexError, match="point index 5; expected 0 to 4"):
        templates.align(*images, IDENTITY, np.array([5]), reference.corners)
