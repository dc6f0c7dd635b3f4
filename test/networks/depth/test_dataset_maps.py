from dataclasses import replace

import cv2
import numpy as np
import pytest

pytest.importorskip("torch")

from critcam_ros.networks.depth import dataset_maps
from critcam_ros.networks.depth.validity import find_confirmed_pixels, find_sky_pixels
from critcam_ros.simulation.sequences import render_sequence

from support.rendered_datasets import write_exact_dataset
from support.rendered_depths import compute_true_depths, make_posed_images


def test_dataset_maps_are_in_millimetres_and_invalid_on_sky_and_mask(tmp_path):
    sequence = render_sequence(
        "sideways", 3, frames=5, size=(192, 144), speed=0.06, pitch_deg=12, relief=0.3, texture="leaves"
    )
    result = write_exact_dataset(sequence, tmp_path)
    mask = np.full((144, 192), 255, np.uint8)
    mask[120:, :40] = 0
    cv2.imwrite(str(tmp_path / result.images[2].mask_file), mask)
    files = dataset_maps.write_dataset_depths(tmp_path, result)
    assert list(files) == list(range(5))
    assert cv2.imread(str(tmp_path / files[2].preview_file)).shape == (144, 192, 3)
    depths = np.load(tmp_path / files[2].depth_file) / 1000
    true_depths = compute_true_depths(sequence, 2)
    is_sky = np.isnan(true_depths)
    assert depths.dtype == np.float32
    assert is_sky.mean() > 0.1
    assert np.mean(depths[is_sky] > 0) < 0.05
    assert not depths[mask == 0].any()
    assert np.mean(depths[~is_sky] > 0) > 0.5
    assert np.nanmedian(np.abs(depths / true_depths - 1)[depths > 0]) < 0.05


def test_dataset_without_baseline_gets_warning_and_no_maps(tmp_path, caplog):
    result = write_exact_dataset(render_sequence("yaw", 1, frames=3, size=(192, 144)), tmp_path)
    assert dataset_maps.write_dataset_depths(tmp_path, result) == {}
    assert "no depth maps" in caplog.text


def test_consistency_check_rejects_region_with_wrong_depth(sequence):
    depth_maps = [np.nan_to_num(compute_true_depths(sequence, index)).astype(np.float32) for index in range(8)]
    depth_maps[3][100:, :60] *= 0.7
    is_confirmed = find_confirmed_pixels(make_posed_images(sequence), depth_maps, 3)
    assert is_confirmed[100:, :60].mean() < 0.05
    assert is_confirmed[100:, 60:].mean() > 0.9


def test_correction_follows_weighted_anchors_and_ignores_outliers():
    anchor_depths = np.full((12, 16), 11, np.float32)
    anchor_depths[:, 12:] = 60
    anchor_weights = np.ones_like(anchor_depths)
    anchor_weights[:, :4] = 0
    depths = dataset_maps.correct_depths(np.full((48, 64), 10, np.float32), anchor_depths, anchor_weights)
    assert depths[24, [4, 32, 60]] == pytest.approx([10, 11, 10], rel=0.02)


@pytest.mark.parametrize(
    ("rotation", "expected_is_sky"), [([[1, 0, 0], [0, 0, 1], [0, -1, 0]], True), (np.diag([1, -1, -1]), False)]
)
def test_smooth_region_at_top_edge_is_sky_unless_camera_looks_down(sequence, rotation, expected_is_sky):
    image = replace(make_posed_images(sequence)[0], rotation=np.array(rotation, float))
    image.image[:40, 60:120] = 250
    assert find_sky_pixels(image)[20, 90] == expected_is_sky
