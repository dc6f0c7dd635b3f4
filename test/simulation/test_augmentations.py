import cv2
import numpy as np
import pytest

from critcam_ros import Camera
from critcam_ros.simulation import augmentations
from critcam_ros.simulation.sequences import render_sequence

CAMERA = Camera.from_fov(320, 240, 70)


@pytest.fixture(scope="module")
def sequence():
    return augmentations.cache_frames(render_sequence("sideways", frames=6, camera=CAMERA, texture="leaves"))


@pytest.mark.parametrize(
    ("augment", "mild_level", "strong_level"),
    [
        (augmentations.add_noise, 2, 8),
        (augmentations.add_defocus, 1, 3),
        (augmentations.add_motion_blur, 4, 20),
        (augmentations.shift_exposure, -1, -3),
        (augmentations.add_flicker, 0.3, 1),
        (augmentations.reduce_contrast, 0.8, 0.2),
        (augmentations.compress_jpeg, 80, 5),
        (augmentations.add_overlay, 0.05, 0.3),
        (augmentations.add_moving_object, 0.05, 0.3),
        (augmentations.add_rolling_shutter, 1, 6),
    ],
)
def test_augmentation_is_monotonic_deterministic_and_non_mutating(sequence, augment, mild_level, strong_level):
    original_images = np.array(list(sequence.frames()), float)
    mild_images = list(augment(sequence, mild_level).frames())
    strong_images = list(augment(sequence, strong_level).frames())
    assert 0 < np.abs(mild_images - original_images).mean() < np.abs(strong_images - original_images).mean()
    assert np.array_equal(list(augment(sequence, strong_level).frames()), strong_images)
    assert np.array_equal(list(sequence.frames()), original_images)


@pytest.mark.parametrize("add_occluder", [augmentations.add_overlay, augmentations.add_moving_object])
def test_occluder_covers_requested_area_fraction(sequence, add_occluder):
    is_occluded = next(add_occluder(sequence, 0.25).frames()) != next(sequence.frames())
    assert is_occluded.mean() == pytest.approx(0.25, abs=0.06)  # the overlay's text is not in the fraction


def test_rolling_shutter_offsets_outer_rows_by_half_the_readout_time():
    sequence = render_sequence("yaw", frames=3, camera=CAMERA, yaw_deg=1, shake_deg=0, texture="leaves", pitch_deg=35)
    global_shutter_images = list(sequence.frames())
    _, warped_image, _ = augmentations.add_rolling_shutter(sequence, 2).frames()
    for roi, expected_index in ((np.s_[:6, 20:-20], 0), (np.s_[-6:, 20:-20], 2)):
        expected_rows = global_shutter_images[expected_index][roi]
        assert cv2.norm(warped_image[roi], expected_rows) < 0.4 * cv2.norm(global_shutter_images[1][roi], expected_rows)


@pytest.mark.parametrize(("augment", "level"), [(augmentations.crop_frames, 0.5), (augmentations.resize_frames, 160)])
def test_intrinsics_match_image_after_size_change(sequence, augment, level):
    reduced = augment(sequence, level)
    pixels = np.dstack(np.meshgrid(np.arange(160), np.arange(120)))
    source_pixels = CAMERA.project(reduced.camera.unproject(pixels)).reshape(120, 160, 2).astype(np.float32)
    expected_image = cv2.remap(next(sequence.frames()), source_pixels, None, cv2.INTER_LINEAR)
    assert cv2.absdiff(next(reduced.frames()), expected_image).max() <= 1


def test_perturb_focal_length_changes_only_assumed_camera(sequence):
    perturbed = augmentations.perturb_focal_length(sequence, 0.1)
    assert perturbed.camera.fx == pytest.approx(1.1 * CAMERA.fx)
    assert perturbed.truth.camera == CAMERA


def test_slice_frames_reindexes_frames_and_ground_truth(sequence):
    sliced = augmentations.slice_frames(sequence, 1, None, 2)
    assert np.array_equal(list(sliced.frames()), list(sequence.frames())[1::2])
    assert len(sliced) == 3
    assert sliced.truth.compute_baseline_ratio(0, 2) == sequence.truth.compute_baseline_ratio(1, 5)
