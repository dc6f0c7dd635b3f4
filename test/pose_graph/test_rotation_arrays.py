import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from critcam_ros.pose_graph.rotation_arrays import convert_to_matrices, convert_to_quaternions, convert_to_vectors


@pytest.mark.parametrize("angle_rad", [0, 1e-9, 0.3, 2.5, np.pi - 1e-7])
def test_conversions_match_scipy(angle_rad):
    axes = np.r_[np.eye(3), np.random.default_rng(0).normal(size=(20, 3))]
    vectors = angle_rad * axes / np.linalg.norm(axes, axis=1, keepdims=True)
    expected = Rotation.from_rotvec(vectors)
    assert convert_to_matrices(vectors) == pytest.approx(expected.as_matrix(), abs=1e-12)
    assert convert_to_quaternions(expected.as_matrix()) == pytest.approx(expected.as_quat(), abs=1e-12)
    assert convert_to_vectors(expected.as_matrix()) == pytest.approx(vectors, abs=1e-12)
