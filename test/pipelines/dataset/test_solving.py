from dataclasses import replace

import numpy as np
import pytest

pytest.importorskip("pycolmap")

from critcam_ros import Camera
from critcam_ros.pipelines.dataset.alignment import make_position_priors
from critcam_ros.pipelines.dataset.mapping import MapperSettings
from critcam_ros.pipelines.dataset.refinement import adjust_bundle
from critcam_ros.pipelines.dataset.skeleton_solver import _measure_lens_change, solve_model
from critcam_ros.pipelines.dataset.tracks import Observations, merge_tracks, select_frames

from support.datasets import (
    CAMERA,
    convert_to_fixes,
    make_frames,
    make_poses,
    make_solution,
    make_tracks,
    measure_position_errors,
)

GUESS = Camera.guess(CAMERA.width, CAMERA.height)


@pytest.mark.parametrize("is_incremental", [True, False])
def test_solver_recovers_poses_and_focal_length_from_guess(is_incremental):
    centres, orientations = make_poses(12)
    model = solve_model(make_tracks(centres, orientations), make_frames(orientations, GUESS), 0, is_incremental)
    assert measure_position_errors(model.solution.get_centres(), centres).max() < 0.1
    assert model.solution.cameras[0].mean_focal_length() == pytest.approx(CAMERA.focal, rel=0.03)
    assert model.solution.readout_ratio == 0


@pytest.mark.parametrize("source", ["guess", "exif"])
def test_solver_keeps_focal_length_under_pure_translation(source):
    centres, orientations = make_poses(12, yaw_deg=0)
    frames = make_frames(orientations, replace(GUESS, source=source))
    model = solve_model(make_tracks(centres, orientations), frames, 0, True)
    assert len(model.inliers) == 12
    assert model.solution.cameras[0].mean_focal_length() == pytest.approx(GUESS.focal)


def test_solver_estimates_readout_ratio_of_rolling_shutter():
    centres, orientations = make_poses(14)
    steps = np.random.default_rng(0).normal(0, 0.02, (15, 2))  # image motion per frame, in widths and heights
    frames = make_frames(orientations)
    tracks = make_tracks(centres, orientations)
    steps[14] = steps[13]
    for index, frame in frames.items():
        homography = np.eye(3)
        homography[:2, 2] = steps[index]
        frames[index] = replace(frame, motion=replace(frame.motion, homography=homography))
        ids, pixels = tracks[index]
        velocity_px = steps[index : index + 2].mean(axis=0) * (CAMERA.width, CAMERA.height)
        shifts = 0.6 * (pixels[:, 1:] / CAMERA.height - 0.5) * velocity_px
        tracks[index] = Observations(ids, (pixels + shifts).astype(np.float32))
    model = solve_model(tracks, frames, 0, True)
    assert model.solution.readout_ratio == pytest.approx(0.6, abs=0.1)
    assert model.reprojection_error_px < 0.2


def test_solver_returns_none_for_frames_without_shared_tracks():
    centres, orientations = make_poses(4)
    tracks = make_tracks(centres, orientations)
    tracks = {index: Observations(ids + 1000 * index, pixels) for index, (ids, pixels) in tracks.items()}
    assert solve_model(tracks, make_frames(orientations), 0, True) is None


def test_position_priors_remove_scale_drift_that_tracks_leave_open():
    centres, orientations = make_poses(16, yaw_deg=0)
    frames = make_frames(orientations, odometry_position=centres.tolist())
    # Both halves share only frame 8, so that the scale of the second is free.
    all_tracks = make_tracks(centres, orientations)
    tracks = merge_tracks([select_frames(all_tracks, range(9)), select_frames(all_tracks, range(8, 16))])
    drifted_centres = centres.copy()
    drifted_centres[9:] = centres[8] + 1.3 * (centres[9:] - centres[8])
    solution = make_solution(drifted_centres + 5, orientations, frames)
    priors = make_position_priors(solution, frames)
    adjusted = adjust_bundle(tracks, solution, MapperSettings(0, True, False, False), priors=priors)
    assert measure_position_errors(drifted_centres, centres).max() > 0.5
    assert measure_position_errors(adjusted.get_centres(), centres).max() < 0.1


@pytest.mark.parametrize(("bend_m", "expected_count"), [(0, 0), (40, 20)])
def test_gps_is_prior_only_if_model_contradicts_it(bend_m, expected_count):
    centres, orientations = make_poses()
    positions = 10 * centres
    positions[:, 0] += bend_m * centres[:, 1]
    frames = make_frames(orientations, fix=convert_to_fixes(positions))
    assert len(make_position_priors(make_solution(centres, orientations, frames), frames)) == expected_count


def test_gps_that_tracks_contradict_leaves_model_unchanged():
    centres, orientations = make_poses(12)
    tracks = make_tracks(centres, orientations)
    frames = make_frames(orientations, fix=convert_to_fixes(centres * (10, -30, 1) + np.sin(centres) * 20))
    expected_centres = solve_model(tracks, make_frames(orientations), 0, True).solution.get_centres()
    assert solve_model(tracks, frames, 0, True).solution.get_centres() == pytest.approx(expected_centres)


@pytest.mark.parametrize("fov_deg", [160, 195])
def test_solver_recognizes_uncalibrated_fisheye(fov_deg):
    centres, orientations = make_poses(12, yaw_deg=40)
    centres[:, 1] += 17
    fisheye = Camera.from_fov(CAMERA.width, CAMERA.height, fov_deg)
    model = solve_model(make_tracks(centres, orientations, camera=fisheye), make_frames(orientations, GUESS), 0, True)
    assert model.solution.cameras[0].model_name == "RADIAL_FISHEYE"
    assert model.solution.cameras[0].mean_focal_length() == pytest.approx(fisheye.focal, rel=0.03)


def test_lens_change_accepts_implausible_focal_length_of_mapper():
    centres, orientations = make_poses(3)
    initial, solution = (make_solution(centres, orientations, make_frames(orientations)) for _ in range(2))
    solution.cameras[0].params = [17, 17, 320, 240]
    assert _measure_lens_change(initial, solution) == pytest.approx(np.log(np.arctan(320 / 17) / np.arctan(320 / 500)))
