import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from critcam_ros.pose_graph.edge_scoring import load_edge_model
from critcam_ros.pose_graph.laplacian import integrate_differences, label_components
from critcam_ros.pose_graph.min_cut import refine_by_min_cut
from critcam_ros.pose_graph.rotation_averaging import Reweighting, compute_rotation_errors_deg, synchronize_rotations
from critcam_ros.simulation.pose_graphs import learn_reweighting, simulate_rotation_graph


def load_weight_functions():
    return load_edge_model().reweighting.make_weight_functions()


@pytest.mark.parametrize("node_count", [2, 3, 30, 1500])
def test_synchronization_recovers_noise_free_chain(node_count):
    truth = Rotation.from_quat(np.random.default_rng(node_count).normal(size=(node_count, 4))).as_matrix()
    pairs = np.c_[np.arange(node_count - 1), np.arange(1, node_count)]
    rotations, residuals_deg = synchronize_rotations(
        node_count, pairs, truth[1:] @ truth[:-1].transpose(0, 2, 1), np.ones(node_count - 1), load_weight_functions()
    )
    assert np.allclose(rotations, truth @ truth[0].T, atol=1e-5)
    assert residuals_deg.max() < 1e-3


@pytest.mark.parametrize("grouped", [False, True])
@pytest.mark.parametrize("seed", range(4))
def test_synchronization_detects_30_percent_outlier_edges(seed, grouped):
    graph = simulate_rotation_graph(seed, grouped=grouped)
    assert graph.is_outlier.mean() >= 0.29
    rotations, residuals_deg = synchronize_rotations(
        60, graph.pairs, graph.relative_rotations, np.ones(len(graph.pairs)), load_weight_functions()
    )
    assert compute_rotation_errors_deg(rotations, graph.true_rotations).mean() < 2
    assert np.mean((residuals_deg > 5) == graph.is_outlier) > 0.98
    assert graph.compute_error_deg([]) > 5


def test_min_cut_rotates_node_set_to_majority_across_cut():
    internal_pairs = [(i, j) for start in (0, 5) for i in range(start, start + 5) for j in range(i + 1, start + 5)]
    pairs = np.array([*internal_pairs, (0, 5), (1, 6), (2, 7), (3, 8), (4, 9)])
    outlier_rotation = Rotation.from_rotvec([0, 1.0, 0]).as_matrix()
    relative = np.tile(np.eye(3), (25, 1, 1))
    relative[-2:] = outlier_rotation
    local_minimum = np.array([np.eye(3)] * 5 + [outlier_rotation] * 5)
    assert (
        compute_rotation_errors_deg(refine_by_min_cut(local_minimum, pairs, relative, np.ones(25)), relative[:10]).max()
        < 1e-6
    )
    assert np.allclose(refine_by_min_cut(local_minimum, pairs, relative, np.r_[np.ones(23), 2, 2]), local_minimum)


def test_synchronization_rejects_lowest_weight_edge_of_inconsistent_cycle():
    relative = np.array([np.eye(3), np.eye(3), Rotation.from_rotvec([0, 0.5, 0]).as_matrix()])
    for weak_edge_index in range(3):
        weights = np.where(np.arange(3) == weak_edge_index, 0.2, 1)
        _, residuals_deg = synchronize_rotations(
            3, np.array([[0, 1], [1, 2], [0, 2]]), relative, weights, load_weight_functions()
        )
        assert (residuals_deg > 5).tolist() == (weights < 1).tolist()


def test_reweighting_halves_weight_at_scale():
    first, *_, last = Reweighting(20, 2, 3, 4).make_weight_functions()
    assert first(np.array([0, 20, 40])) == pytest.approx([1, 1 / 2, 1 / 9])
    assert last(np.array([2.0])) == pytest.approx([1 / 2])


def test_learned_reweighting_is_no_worse_than_initial_parameters():
    graph = simulate_rotation_graph(1, 25, grouped=True)
    learned = learn_reweighting([graph], evaluations=8)
    assert graph.compute_error_deg(learned.make_weight_functions()) <= graph.compute_error_deg(
        Reweighting(40, 3, 2, learned.rounds).make_weight_functions()
    )


def test_integrate_differences_distributes_loop_error_by_weight():
    values = integrate_differences(3, np.array([[0, 1], [1, 2], [0, 2]]), np.array([1.0, 1, 3]), np.array([1.0, 1, 2]))
    assert values == pytest.approx([0, 1.4, 2.8])


def test_label_components_numbers_largest_first():
    assert label_components(6, np.array([[1, 2], [3, 4], [4, 5]])).tolist() == [2, 1, 1, 0, 0, 0]
