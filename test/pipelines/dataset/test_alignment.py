from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

pytest.importorskip("pycolmap")

from critcam_ros.pipelines.dataset.alignment import Alignment, align_solution
from critcam_ros.pipelines.dataset.position_fit import Similarity
from critcam_ros.pipelines.dataset.upright import estimate_upright_rotation

from support.datasets import convert_to_fixes, make_frames, make_poses, make_solution

GAUGE = Rotation.from_rotvec([0.7, -1.9, 0.4]).as_matrix()
GAUGE_SCALE = 0.1


def align_in_gauge(centres, orientations, points=(), **columns):
    """Return the alignment of the poses in an arbitrary frame, and the aligned centres and orientations."""
    frames = make_frames(orientations, **columns)
    solution = make_solution(GAUGE_SCALE * centres @ GAUGE.T + 5, GAUGE @ orientations, frames)
    alignment = align_solution(
        solution, frames, 30 * GAUGE_SCALE, GAUGE_SCALE * np.reshape(points, (-1, 3)) @ GAUGE.T + 5
    )
    similarity = alignment.world_from_model
    return alignment, similarity.apply(solution.get_centres()), similarity.rotation @ solution.get_orientations()


@pytest.mark.parametrize("pitch_deg", [0, 40])
def test_alignment_without_sensors_is_upright_with_unit_scene_depth(pitch_deg):
    centres, orientations = make_poses()
    orientations = orientations @ Rotation.from_rotvec([-np.radians(pitch_deg), 0, 0]).as_matrix()
    alignment, aligned_centres, aligned_orientations = align_in_gauge(centres, orientations)
    assert not alignment.sensor
    assert aligned_orientations[:, 2] == pytest.approx(orientations[:, 2], abs=0.2)
    assert np.linalg.norm(aligned_centres[-1] - aligned_centres[0]) == pytest.approx(20 / 30)


def test_gps_alignment_of_straight_path_is_level_and_ignores_outlier():
    centres, orientations = make_poses()
    centres[:, 1] = 0
    positions = centres + np.random.default_rng(0).normal(0, 0.3, centres.shape)
    positions[7] += (0, 300, 0)
    alignment, aligned_centres, aligned_orientations = align_in_gauge(
        centres, orientations, fix=convert_to_fixes(positions)
    )
    assert alignment.sensor == "GPS"
    assert aligned_centres + positions[0] == pytest.approx(centres, abs=0.8)
    assert aligned_orientations == pytest.approx(orientations, abs=0.1)
    assert np.linalg.norm(alignment.residuals_m[7]) > 290


def test_odometry_gives_scale_when_gps_spans_less_than_its_noise():
    centres, orientations = make_poses()
    centres /= 20
    fixes = convert_to_fixes(centres)
    alignment, aligned_centres, _ = align_in_gauge(centres, orientations, fix=fixes, odometry_position=centres.tolist())
    assert alignment.sensor == "odometry"
    assert alignment.origin is None
    assert aligned_centres == pytest.approx(centres, abs=0.01)


@pytest.mark.parametrize(("pitch_deg", "plane_axis"), [(40, 2), (0, 1)], ids=["ground", "wall"])
def test_straight_sideways_path_is_levelled_by_ground_but_not_by_wall(pitch_deg, plane_axis):
    centres, orientations = make_poses(yaw_deg=0)
    centres[:, 1] = 0
    orientations = orientations @ Rotation.from_rotvec([-np.radians(pitch_deg), 0, 0]).as_matrix()
    points = np.random.default_rng(0).uniform((-20, 20, -20), (20, 40, 0), (300, 3))
    points[:200, plane_axis] = (0, 40, -20)[plane_axis]
    _, _, aligned_orientations = align_in_gauge(centres, orientations, points)
    assert aligned_orientations[:, 2] == pytest.approx(orientations[:, 2], abs=0.03)


@pytest.mark.parametrize(("max_depth", "expected_pitch_deg"), [(36, -90), (150, 0)])
def test_path_along_image_y_is_nadir_flight_over_shallow_scene_and_else_climb(max_depth, expected_pitch_deg):
    centres = np.linspace((0, 0, 0), (0, -20, 0), 20)
    points = np.random.default_rng(0).uniform((-20, -30, 28), (20, 10, max_depth), (300, 3))
    up = estimate_upright_rotation(centres, np.tile(np.eye(3), (20, 1, 1)), points)[2]
    assert np.degrees(np.arctan2(up[2], -up[1])) == pytest.approx(expected_pitch_deg, abs=1)


def test_short_gps_path_takes_scale_from_odometry():
    centres, orientations = make_poses()
    centres /= 3
    fixes = convert_to_fixes(1.3 * centres)
    alignment, aligned_centres, _ = align_in_gauge(centres, orientations, fix=fixes, odometry_position=centres.tolist())
    assert alignment.sensor == "GPS"
    assert np.linalg.norm(aligned_centres[-1] - aligned_centres[0]) == pytest.approx(20 / 3, rel=0.01)


def test_gps_with_large_stated_sigma_gives_no_scale():
    centres, orientations = make_poses()
    fixes = [replace(fix, sigma_m=20.0) for fix in convert_to_fixes(centres)]
    assert not align_in_gauge(centres, orientations, fix=fixes)[0].sensor


def test_step_in_gps_altitude_changes_neither_scale_nor_vertical():
    centres, orientations = make_poses()
    positions = centres.copy()
    positions[12:, 2] += 40
    alignment, aligned_centres, _ = align_in_gauge(centres, orientations, fix=convert_to_fixes(positions))
    assert aligned_centres + centres[0] == pytest.approx(centres, abs=0.2)
    assert alignment.notes == ["ignoring 1 step in the GPS altitude"]


@pytest.mark.parametrize("missing_count", [8, 20])
def test_fixes_without_altitude_do_not_flatten_climb(missing_count):
    centres, orientations = make_poses()
    centres[:, 2] = 2 * (centres[:, 1] - 1)
    centres *= 10
    fixes = convert_to_fixes(centres)
    fixes[:missing_count] = [replace(fix, altitude=None) for fix in fixes[:missing_count]]
    alignment, aligned_centres, _ = align_in_gauge(centres, orientations, fix=fixes)
    assert aligned_centres - aligned_centres[0] == pytest.approx(centres - centres[0], abs=2)
    assert not alignment.notes


@pytest.mark.parametrize(("residual_m", "expected_m"), [((3, 0, 8), None), ((3, 4, 0), 5), ((0, 0, -10), 10)])
def test_excess_distance_is_horizontal_or_vertical(residual_m, expected_m):
    identity = Similarity(1, np.eye(3), np.zeros(3))
    alignment = Alignment(identity, "GPS", None, {0: np.array(residual_m)}, np.array([1.5, 1.5, 3]))
    assert alignment.find_excess_distance_m() == expected_m


def test_restarted_odometry_is_fitted_on_longest_part():
    centres, orientations = make_poses()
    positions = centres.copy()
    positions[12:] = Rotation.from_rotvec([0, 0, 1.5]).apply(centres[12:] - centres[12]) + centres[0]
    alignment, aligned_centres, _ = align_in_gauge(centres, orientations, odometry_position=positions.tolist())
    assert aligned_centres == pytest.approx(centres, abs=0.1)
    assert alignment.notes == ["the odometry jumps, so only frame 0 to frame 11 is used"]


def test_jump_of_model_is_not_attributed_to_odometry():
    positions, orientations = make_poses()
    centres = positions.copy()
    centres[12:] += (0, 15, 0)
    alignment, _, _ = align_in_gauge(centres, orientations, odometry_position=positions.tolist())
    assert alignment.find_excess_distance_m()


def test_odometry_with_z_down_is_reported():
    centres, orientations = make_poses()
    alignment, _, _ = align_in_gauge(centres, orientations, odometry_position=(centres * (1, -1, -1)).tolist())
    assert "z axis may not point up" in alignment.notes[0]
