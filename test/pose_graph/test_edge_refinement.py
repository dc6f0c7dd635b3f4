import numpy as np
import pytest

from critcam_ros.pose_graph.edge_refinement import refine_edge
from critcam_ros.pose_graph.edges import RelativePose, normalize_rows


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_refined_edge_keeps_translation_if_rounding_error_exceeds_pixel_angle():
    points = np.random.default_rng(0).uniform((-1, -1, 1), (1, 1, 3), (60, 3))
    translation = np.array([1.0, 0, 0])
    first = normalize_rows(points)
    second = normalize_rows(points + translation)
    edge = RelativePose(
        0, 1, np.eye(3), translation, 1.0, first[:30].astype(np.float32), second[:30].astype(np.float32)
    )
    refined = refine_edge(edge, first[30:], second[30:], pixel_angle_rad=1e-5)
    assert refined.translation == pytest.approx(translation, abs=1e-3)
