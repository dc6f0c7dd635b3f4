import numpy as np
import pytest

from critcam_ros.geometry import rotations
from critcam_ros.networks.pose.refit import Correspondences, refit_pose
from critcam_ros.pose_graph.edges import normalize_rows


@pytest.mark.parametrize("baseline", [0, 0.3])
@pytest.mark.parametrize("error_deg", [0, 5])
def test_refit_correction_equals_rotation_error_despite_outliers(baseline, error_deg):
    points = np.random.default_rng(0).uniform((-0.5, -0.4, 0.7), (0.5, 0.4, 1.5), (60, 3))
    translation = np.array([baseline, 0, 0])
    second_points = points + translation
    second_points[:3, 1] += 0.2
    matches = Correspondences(normalize_rows(points), normalize_rows(second_points), 1 / np.linalg.norm(points, axis=1))
    rotation = rotations.from_vector(np.radians([0, error_deg, 0]))
    refit = refit_pose(rotation, translation, matches, 0.003, 0.05)
    assert refit.correction_deg == pytest.approx(error_deg, abs=0.3)
    assert refit.residual_sigmas < 0.3
