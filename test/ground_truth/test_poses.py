import math

import numpy as np
import pytest

from critcam_ros.geometry import rotations
from critcam_ros.ground_truth.correspondences import intersect_rays
from critcam_ros.ground_truth.poses import Label
from critcam_ros.ground_truth.sequence import compare_pairs

from support.labelled_sequences import make_lateral_sequence


def test_label_follows_baseline_ratio_of_lateral_translation():
    truth = make_lateral_sequence([0, 0.01, 0.03, 0.05, math.nan]).truth
    assert [truth.compute_label(0, frame) for frame in (1, 2, 3, 4)] == [Label.CRITICAL, None, Label.GOOD, None]


def test_overlap_decreases_with_lateral_translation():
    truth = make_lateral_sequence([0, 0.25, 2, math.nan]).truth
    assert [truth.compute_overlap(0, frame) for frame in (0, 1, 2)] == [1, 0.75, 0]
    assert math.isnan(truth.compute_overlap(0, 3))


def test_sample_pairs_returns_overlapping_pairs_of_both_labels():
    truth = make_lateral_sequence(np.arange(300) * 0.004).truth
    pairs = truth.sample_pairs(25)
    assert sorted(label for _, _, label in pairs) == [Label.CRITICAL] * 25 + [Label.GOOD] * 25
    for first, second, label in pairs:
        assert truth.compute_label(first, second) == label
        assert truth.compute_overlap(first, second) >= 0.6


def test_compare_pairs_keeps_order_and_extracts_features_once_per_image():
    extracted_images = []

    def extract_features(image):
        extracted_images.append(image)
        return image

    results = compare_pairs("abcdefg".__iter__, [(4, 1), (0, 2), (2, 2), (1, 2)], extract_features, str.__add__)
    assert results == ["eb", "ac", "cc", "bc"]
    assert extracted_images == list("abce")


def test_intersect_rays_recovers_ranges_of_exact_correspondence():
    rotation = rotations.from_vector([0.1, 0.2, 0])
    translation = np.array([1.0, 0, 0.3])
    first_point = np.array([[1.0, 2, 9]])
    second_point = first_point @ rotation.T + translation
    first_range = np.linalg.norm(first_point)
    second_range = np.linalg.norm(second_point)
    intersections = intersect_rays(first_point / first_range, second_point / second_range, rotation, translation)
    assert intersections.first_ranges == pytest.approx([first_range])
    assert intersections.second_ranges == pytest.approx([second_range])
    assert intersections.epipolar_errors_rad == pytest.approx([0])
