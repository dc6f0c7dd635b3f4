"""The mapping of 16-bit counts to grey levels."""

import cv2
import numpy as np
import pytest

from critcam_ros.frontend.intensity_range import estimate_scene_range
from critcam_ros.frontend.preprocessing import Preprocessor

SHAPE = (240, 320)
SCENE = cv2.resize(np.random.default_rng(0).random((30, 40)), SHAPE[::-1])  # from 0 to 1


def make_counts(offset, span, noise_sigma=2.0):
    return (offset + span * SCENE + np.random.default_rng(1).normal(0, noise_sigma, SHAPE)).astype(np.uint16)


def assert_shows_scene(grey, rows=slice(None)):
    assert np.corrcoef(grey[rows].ravel(), SCENE[rows].ravel())[0, 1] > 0.97
    assert np.ptp(grey[rows]) > 50


@pytest.mark.parametrize(("offset", "span"), [(22_000, 600), (8000, 80), (64_000, 1500), (100, 3900), (20, 60_000)])
def test_range_shows_scene_at_any_offset_and_span(offset, span):
    counts = make_counts(offset, span)
    assert_shows_scene(estimate_scene_range(counts).apply(counts))


@pytest.mark.parametrize(("row_count", "level"), [(12, 60_000), (70, 60_000), (160, 9000), (40, 0)])
def test_range_ignores_hot_object_cold_sky_and_defective_pixels(row_count, level):
    counts = make_counts(22_000, 600)
    counts[:row_count] = make_counts(level, 0, 2.0 if level else 0)[:row_count]
    defective_counts = counts.copy()
    defective_counts.flat[::211] = 65_535
    assert_shows_scene(estimate_scene_range(defective_counts).apply(counts), slice(row_count, None))


def test_range_follows_drifting_offset_with_few_changes():
    ranges = [None]
    for offset in range(22_000, 23_000, 10):
        counts = make_counts(offset, 600)
        ranges.append(estimate_scene_range(counts, ranges[-1]))
        assert_shows_scene(ranges[-1].apply(counts))
    assert len(set(ranges[1:])) <= 5


def test_preprocessor_recovers_contrast_after_bright_frame():
    preprocessor = Preprocessor()
    preprocessor.make_view(make_counts(100, 60_000))
    assert_shows_scene(preprocessor.make_view(make_counts(20, 900)).image)


@pytest.mark.parametrize("follows_scene", [False, True])
@pytest.mark.parametrize(("offset", "noise_sigma"), [(64, 1.5), (200, 25), (22_000, 4), (4000, 300)])
def test_preprocessor_finds_no_texture_in_noise_of_dark_frame(offset, noise_sigma, follows_scene):
    preprocessor = Preprocessor()
    if follows_scene:
        assert preprocessor.make_view(make_counts(offset, 200 * noise_sigma, noise_sigma)).is_textured
    assert not preprocessor.make_view(make_counts(offset, 0, noise_sigma)).is_textured
