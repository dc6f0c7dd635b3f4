from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

pytest.importorskip("pycolmap")

from critcam_ros.pipelines.dataset.alignment import align_solution
from critcam_ros.pipelines.dataset.checks import assess_model, find_rejection
from critcam_ros.pipelines.dataset.model import Model
from critcam_ros.pipelines.dataset.scan import Scan

from support.datasets import CAMERA, convert_to_fixes, make_frames, make_poses, make_solution, make_tracks

CENTRES, ORIENTATIONS = make_poses()
TRACKS = make_tracks(CENTRES, ORIENTATIONS)
ROTATION_ERROR = Rotation.from_rotvec([0.5, 0, 0]).as_matrix()


def assess_true_poses(frames, missing_frames=(), losses=(), rotation_frames=()):
    solution = make_solution(CENTRES, ORIENTATIONS, make_frames(ORIENTATIONS))
    solution = solution._replace(
        poses={frame: pose for frame, pose in solution.poses.items() if frame not in missing_frames}
    )
    model = Model.from_solution(TRACKS, frames, solution)
    return assess_model(
        "input", model, align_solution(solution, frames, 30), Scan(frames, "", [], list(losses), rotation_frames)
    )


def test_complete_model_that_fits_gps_is_good():
    result = assess_true_poses(make_frames(ORIENTATIONS, fix=convert_to_fixes(CENTRES)))
    assert result.grade == "good"
    assert result.headline == "Good model: 20 of 20 views are registered in one model."
    assert result.is_metric


def test_missing_views_are_listed_by_label():
    result = assess_true_poses(make_frames(ORIENTATIONS), missing_frames=(5, 6, 7, 19))
    assert result.headline.startswith("Usable in part: 16 of 20")
    labels = [(failed_range.first_label, failed_range.last_label) for failed_range in result.failed_ranges]
    assert labels == [("frame 5", "frame 7"), ("frame 19", "frame 19")]


def test_lost_input_frames_lower_grade():
    result = assess_true_poses(make_frames(ORIENTATIONS), losses=["3 frames could not be read"])
    assert result.grade == "weak"
    assert "3 frames could not be read" in result.reasons[0]


def test_model_of_mostly_rotating_camera_is_doubtful():
    result = assess_true_poses(make_frames(ORIENTATIONS), rotation_frames=range(3, 18))
    assert result.headline.startswith("Doubtful model")
    assert result.reasons[0].startswith("78% of the motion is pure rotation")


def test_rotation_during_which_model_stands_still_is_good():
    centres = CENTRES[np.clip(np.arange(20) * 4 - 57, 0, None)]
    frames = make_frames(ORIENTATIONS)
    solution = make_solution(centres, ORIENTATIONS, frames)
    model = Model.from_solution(make_tracks(centres, ORIENTATIONS), frames, solution)
    scan = Scan(frames, "", [], [], rotation_frames=range(15))
    assert assess_model("input", model, align_solution(solution, frames, 30), scan).grade == "good"


def test_rotation_that_two_view_geometry_confirms_overrules_gate():
    gate_orientations = ORIENTATIONS.copy()
    gate_orientations[10:] = ROTATION_ERROR @ gate_orientations[10:]
    assert assess_true_poses(make_frames(gate_orientations)).grade == "good"


def test_rotation_that_contradicts_gate_and_tracks_is_doubtful():
    frames = make_frames(ORIENTATIONS)
    model = Model.from_solution(TRACKS, frames, make_solution(CENTRES, ORIENTATIONS, frames))
    orientations = np.concatenate([ORIENTATIONS[:10], ROTATION_ERROR @ ORIENTATIONS[10:]])
    model = replace(model, solution=make_solution(CENTRES, orientations, frames))
    result = assess_model("input", model, align_solution(model.solution, frames, 30), Scan(frames, "", [], []))
    assert result.headline.startswith("Doubtful model")
    assert [(failed_range.first, failed_range.last) for failed_range in result.failed_ranges] == [(9, 10)]


def test_model_that_is_bent_against_gps_is_doubtful():
    result = assess_true_poses(make_frames(ORIENTATIONS, fix=convert_to_fixes(CENTRES * (10, -30, 1))))
    assert result.headline.startswith("Doubtful model")
    assert "GPS positions" in result.reasons[0]


def test_focal_length_far_from_exif_is_doubtful():
    result = assess_true_poses(make_frames(ORIENTATIONS, replace(CAMERA, fx=900.0, fy=900.0, source="exif")))
    assert result.reasons == ["The model's focal length is 500 px, but 900 px by the exif."]


def test_model_with_short_baseline_is_rejected():
    centres = CENTRES / 30
    frames = make_frames(ORIENTATIONS)
    model = Model.from_solution(
        make_tracks(centres, ORIENTATIONS), frames, make_solution(centres, ORIENTATIONS, frames)
    )
    assert "no baseline" in find_rejection(model, frames)
