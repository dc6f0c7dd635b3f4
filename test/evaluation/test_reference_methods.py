import numpy as np
import pytest

from critcam_ros import Camera
from critcam_ros.evaluation.metrics import count_stream_errors
from critcam_ros.evaluation.reference_methods import REFERENCE_METHODS, run_reference_gates
from critcam_ros.geometry import rotations
from critcam_ros.simulation import augmentations
from critcam_ros.simulation.sequences import render_sequence

FOCAL_PX = 460
POINT_COUNT = 300


def make_matches(yaw_rad=0.0, baseline=0.0, is_planar=False, noise_px=0.3):
    """Return the bearings in two views of points at a mean depth of 10."""
    rng = np.random.default_rng(0)
    rays = np.c_[rng.uniform(-0.6, 0.6, (POINT_COUNT, 2)), np.ones(POINT_COUNT)]
    first_points = rays * (10 if is_planar else rng.uniform(5, 15, (POINT_COUNT, 1)))
    second_points = first_points @ rotations.from_vector([0, yaw_rad, 0]).T + (baseline, 0, 0)
    bearings = []
    for points in (first_points, second_points):
        noisy_rays = points / points[:, 2:] + rng.normal(0, noise_px / FOCAL_PX, (POINT_COUNT, 3)) * (1, 1, 0)
        bearings.append(noisy_rays / np.linalg.norm(noisy_rays, axis=1, keepdims=True))
    return tuple(bearings)


def compute_score(method_name, matches):
    if method_name == "colmap":
        pytest.importorskip("pycolmap")
    return REFERENCE_METHODS[method_name].compute_score(0, matches, FOCAL_PX)


@pytest.mark.parametrize(
    ("method_name", "expected_passes"),
    [
        ("flow", {"rotation", "general", "planar"}),
        ("gric", {"general"}),
        ("orb-slam", {"general"}),
        ("colmap", {"general", "planar"}),
    ],
)
def test_reference_method_passes_expected_configurations(method_name, expected_passes):
    configurations = {
        "static": make_matches(),
        "rotation": make_matches(yaw_rad=0.1),
        "general": make_matches(yaw_rad=0.05, baseline=1),
        "planar": make_matches(yaw_rad=0.05, baseline=1, is_planar=True),
    }
    threshold = REFERENCE_METHODS[method_name].threshold
    passes = {name for name, matches in configurations.items() if compute_score(method_name, matches) >= threshold}
    assert passes == expected_passes


def test_flow_score_is_displacement_in_pixels():
    assert compute_score("flow", make_matches(baseline=0.5, is_planar=True)) == pytest.approx(23, abs=0.1)


def test_colmap_score_is_triangulation_angle_in_degrees():
    assert compute_score("colmap", make_matches(baseline=1)) == pytest.approx(np.degrees(0.1), rel=0.2)


@pytest.mark.parametrize("method_name", ["flow", "gric", "orb-slam"])
def test_reference_method_rejects_degenerate_matches(method_name):
    first, second = make_matches(noise_px=0)
    for matches in ((first, second), (first[:3], second[:3]), (first[[0] * 60], second[[0] * 60])):
        assert compute_score(method_name, matches) < REFERENCE_METHODS[method_name].threshold


def test_pure_rotation_gives_false_keyframes_with_throttle_and_flow_but_not_orb_slam():
    sequence = augmentations.cache_frames(
        render_sequence("yaw", frames=32, camera=Camera.from_fov(320, 240, 70), yaw_deg=0.5, texture="blocks")
    )
    false_keyframe_counts = {
        name: count_stream_errors(sequence, decisions)["false_keyframes"]
        for name, decisions in run_reference_gates(sequence, ["throttle", "flow", "orb-slam"]).items()
    }
    assert false_keyframe_counts["throttle"] == 2
    assert false_keyframe_counts["flow"] >= 7
    assert false_keyframe_counts["orb-slam"] == 0
