import numpy as np
import pytest

from critcam_ros import Camera
from critcam_ros.geometry import rotations
from critcam_ros.pose_graph.view_synthesis import (
    FixedRegionEstimator,
    ViewSynthesis,
    compute_photometric_error,
    find_moving_pixels,
)
from critcam_ros.simulation import augmentations
from critcam_ros.simulation.sequences import render_sequence
from critcam_ros.training.samples import iterate_views


def render_nadir_sequence(fov_deg=70):
    camera = Camera.from_fov(256, 192, fov_deg)
    return render_sequence("nadir", 3, frames=7, speed=0.06, relief=0.15, texture="leaves", camera=camera)


def synthesize_from_ground_truth(sequence, views, first, second, rotation_error_rad=(0, 0, 0)):
    rotation, translation = sequence.truth.compute_relative_pose(first, second)
    camera = sequence.truth.camera
    corners = views[first].corners
    points = sequence.truth.compute_points(first, corners)
    second_bearings = camera.unproject(camera.project(points @ rotation.T + translation))
    has_depth = np.isfinite(points[:, 0])
    bearings = camera.unproject(corners)[has_depth], second_bearings[has_depth]
    direction = translation / np.linalg.norm(translation)
    return ViewSynthesis(
        views[first], views[second], rotations.from_vector(np.array(rotation_error_rad)) @ rotation, direction, bearings
    )


def test_photometric_error_matches_closed_form():
    grey = np.full((20, 20), 0.5, np.float32)
    stripes = np.tile(np.float32([0, 1]), (20, 10))
    assert compute_photometric_error(stripes, stripes) == pytest.approx(0, abs=1e-4)
    assert compute_photometric_error(grey, grey / 2) == pytest.approx(0.85 * (1 - 0.8) / 2 + 0.15 * 0.25, abs=1e-3)
    assert compute_photometric_error(stripes, 1 - stripes).min() > 0.9


@pytest.mark.parametrize("fov_deg", [70, 150])
def test_synthesis_error_is_lowest_for_true_pose_and_depth(fov_deg):
    sequence = render_nadir_sequence(fov_deg)
    views = list(iterate_views(sequence))
    correct = synthesize_from_ground_truth(sequence, views, 0, 2).compute_features()
    misrotated = synthesize_from_ground_truth(sequence, views, 0, 2, rotation_error_rad=(0, 0, 0.15)).compute_features()
    no_depth = ViewSynthesis(views[0], views[2], sequence.truth.compute_relative_pose(0, 2)[0]).compute_features()
    assert correct["explained_share"] > 0.7
    assert 2 * correct["photometric_error"] < min(misrotated["photometric_error"], no_depth["photometric_error"])


def test_synthesis_compensates_exposure_change():
    sequence = augmentations.map_frames(render_nadir_sequence(), lambda image, index: image // 2 if index else image)
    assert (
        synthesize_from_ground_truth(sequence, list(iterate_views(sequence)), 0, 1).compute_features()[
            "explained_share"
        ]
        > 0.8
    )


def find_changed_pixels(sequence, augmented, frame):
    original_image, augmented_image = (
        list(iterate_views(source))[frame].half_image for source in (sequence, augmented)
    )
    return np.abs(original_image.astype(int) - augmented_image) > 10


def estimate_fixed_mask(sequence):
    views = list(iterate_views(sequence))
    estimator = FixedRegionEstimator(views[0])
    for frame in range(6):
        estimator.add(synthesize_from_ground_truth(sequence, views, frame, frame + 1))
    return estimator.get_mask()


def test_fixed_region_is_empty_without_overlay():
    assert not estimate_fixed_mask(render_nadir_sequence()).any()


def test_fixed_region_covers_overlay_and_not_scene():
    sequence = render_nadir_sequence()
    augmented = augmentations.add_overlay(sequence)
    mask = estimate_fixed_mask(augmented)
    assert mask[find_changed_pixels(sequence, augmented, 6)].mean() > 0.75
    assert not mask[25:55, 20:-20].any()


def test_moving_mask_covers_object_and_not_static_relief():
    sequence = render_nadir_sequence()
    augmented = augmentations.add_moving_object(sequence, 0.08, speed=0.08)
    static_scene_mask, moving_mask = (
        find_moving_pixels(
            [synthesize_from_ground_truth(sequence, list(iterate_views(source)), first, 3) for first in (1, 2)]
        )
        for source in (sequence, augmented)
    )
    assert not static_scene_mask.any()
    assert moving_mask[find_changed_pixels(sequence, augmented, 3)].mean() > 0.6
    assert moving_mask.mean() < 0.2


@pytest.mark.parametrize("shape", [(3, 3), (17, 30)])
def test_photometric_error_matches_definition(shape):
    first, second = np.random.default_rng(0).random((2, *shape))
    first_windows, second_windows = (
        np.lib.stride_tricks.sliding_window_view(np.pad(image, 2, "reflect"), (5, 5)).reshape(*shape, 25)
        for image in (first, second)
    )
    first_mean = first_windows.mean(axis=2)
    second_mean = second_windows.mean(axis=2)
    covariance = (first_windows * second_windows).mean(axis=2) - first_mean * second_mean
    luminance = (2 * first_mean * second_mean + 1e-4) / (first_mean**2 + second_mean**2 + 1e-4)
    ssim = luminance * (2 * covariance + 9e-4) / (first_windows.var(axis=2) + second_windows.var(axis=2) + 9e-4)
    error = compute_photometric_error(first.astype(np.float32), second.astype(np.float32))
    assert error == pytest.approx(0.85 * (1 - ssim) / 2 + 0.15 * np.abs(first - second), abs=1e-4)
