from dataclasses import replace

import numpy as np
import pytest

from critcam_ros.frontend.view import View
from critcam_ros.geometry import rotations
from critcam_ros.networks.pose.distance_maps import CHANNEL_SCALES, Scan, compute_distance_maps
from critcam_ros.pose_graph.edges import RelativePose, normalize_rows
from critcam_ros.training.samples import iterate_views

from support.rendered_depths import compute_true_depths


@pytest.fixture(scope="module")
def scans_and_pose(sequence):
    """Return the exact scans of frames 0 and 2, at unrelated scales, and their true relative pose."""
    views = list(iterate_views(sequence))
    scans = [
        Scan(views[index], scale * np.nan_to_num(compute_true_depths(sequence, index), nan=100))
        for index, scale in ((0, 1), (2, 7))
    ]
    rotation, translation = sequence.truth.compute_relative_pose(0, 2)
    points = sequence.truth.compute_points(0, np.random.default_rng(0).uniform((40, 60), (150, 140), (60, 2)))
    points = points[np.isfinite(points[:, 0])]
    bearings = normalize_rows(points), normalize_rows(points @ rotation.T + translation)
    return scans, RelativePose(0, 2, rotation, translation / np.linalg.norm(translation), 1, *bearings)


def compute_maps(scans, pose):
    return compute_distance_maps(*scans, pose)


def compute_channel(scans, pose, name):
    """Return one channel of both maps, in the unit of its name."""
    fractions = compute_maps(scans, pose)[:, list(CHANNEL_SCALES).index(name)] / 255
    return CHANNEL_SCALES[name] * fractions / (1 - fractions)


def make_wrong_pose(pose):
    return replace(pose, rotation=rotations.from_vector(np.array([0.2, 0, 0])) @ pose.rotation)


def test_both_distance_maps_are_small_only_under_true_pose(scans_and_pose):
    scans, pose = scans_and_pose
    assert (np.median(compute_maps(scans, pose)[:, 0], axis=(1, 2)) < 60).all()
    assert (np.median(compute_maps(scans, make_wrong_pose(pose))[:, 0], axis=(1, 2)) > 120).all()


@pytest.mark.parametrize("name", ["sparse_correction_deg", "dense_correction_deg"])
def test_correction_channel_measures_rotation_error_along_translation(scans_and_pose, name):
    scans, pose = scans_and_pose
    axis = normalize_rows(np.cross(pose.translation, [[0, 0, 1]]))[0]
    wrong_pose = replace(pose, rotation=rotations.from_vector(np.radians(4) * axis) @ pose.rotation)
    assert compute_channel(scans, pose, name).max() < 1
    assert compute_channel(scans, wrong_pose, name) == pytest.approx(4, abs=1)


def test_maps_of_pure_rotation_with_identical_scans_show_no_error(scans_and_pose):
    (scan, _), pose = scans_and_pose
    identity = replace(pose, rotation=np.eye(3), translation=None, second_bearings=pose.first_bearings)
    for name in ("epipolar_error_px", "sparse_correction_deg", "dense_correction_deg"):
        assert compute_channel((scan, scan), identity, name).max() < 0.1


def test_masked_pixels_are_neither_visible_nor_matched(sequence, scans_and_pose):
    (_, second), pose = scans_and_pose
    view = next(iterate_views(sequence))
    scans = Scan(View(view.image, view.camera, np.zeros_like(view.image)), np.ones((1, 1))), second
    assert not compute_channel(scans, pose, "visibility").any()
    assert not compute_channel(scans, pose, "matched_fraction").any()


def test_shipped_cnn_separates_true_from_wrong_pose(scans_and_pose):
    pytest.importorskip("torch")
    from critcam_ros.networks.pose.edge_weights import SHIPPED_POSE_MODEL_PATH
    from critcam_ros.networks.pose.network import load_pose_network

    scans, pose = scans_and_pose
    maps = np.array([compute_maps(scans, pose), compute_maps(scans, make_wrong_pose(pose))])
    true_log_odds, wrong_log_odds = load_pose_network(SHIPPED_POSE_MODEL_PATH).predict_log_odds(maps)
    assert true_log_odds > 0 > wrong_log_odds
