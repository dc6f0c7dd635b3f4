import math

import cv2
import numpy as np
import pytest

from critcam_ros.frontend.frame_difference import ShiftEstimator, compute_identical_fraction
from critcam_ros.frontend.preprocessing import make_view
from critcam_ros.simulation.textures import make_texture

TEXTURE = make_texture("leaves", 512, 0)


def make_shifted_view(x_px=0.0, y_px=0.0):
    return make_view(cv2.warpAffine(TEXTURE, np.array([[1, 0, x_px - 50.0], [0, 1, y_px - 50.0]]), (320, 240)))


@pytest.mark.parametrize("shift_px", [(1, 0), (0, -2), (2, 2)])
def test_shift_estimator_measures_small_shift_within_factor_of_two(shift_px):
    estimated_px = ShiftEstimator(make_shifted_view()).estimate_shift_px(make_shifted_view(*shift_px))
    assert 0.5 < estimated_px / math.hypot(*shift_px) < 2


def test_shift_estimator_never_reports_large_shift_as_small():
    estimator = ShiftEstimator(make_shifted_view())
    assert min(estimator.estimate_shift_px(make_shifted_view(x_px)) for x_px in range(6, 50, 4)) > 3


def test_shift_estimator_ignores_masked_stationary_region():
    first = make_shifted_view()
    first.mask = np.zeros((240, 320), np.uint8)
    first.mask[:, 250:] = 255
    second = make_shifted_view(8)
    second.image[:, :250] = first.image[:, :250]
    assert ShiftEstimator(first).estimate_shift_px(second) > 3


def test_shift_estimator_ignores_occluder():
    occluded_image = make_shifted_view().image.copy()
    occluded_image[:100, :140] = 0
    assert ShiftEstimator(make_shifted_view()).estimate_shift_px(make_view(occluded_image)) == 0


def test_shift_estimator_returns_infinity_without_texture():
    blank_view = make_view(np.full((240, 320), 90, np.uint8))
    assert ShiftEstimator(blank_view).estimate_shift_px(blank_view) == math.inf


def test_identical_fraction_is_area_outside_occluder():
    occluded_image = make_shifted_view().image.copy()
    occluded_image[:, :120] = make_shifted_view(30, 20).image[:, :120]
    assert compute_identical_fraction(make_shifted_view(), make_view(occluded_image)) == pytest.approx(0.6, abs=0.03)
