from itertools import combinations

import numpy as np
import pytest

from critcam_ros.pipelines.subset_selection.shortest_path import SINK, SOURCE, EdgeBlock, find_shortest_path


@pytest.mark.parametrize("seed", range(5))
def test_shortest_path_matches_exhaustive_search(seed):
    rng = np.random.default_rng(seed)
    vertex_count = 8
    order = np.array([SOURCE, *range(vertex_count), SINK])
    ranks = np.array([*range(1, vertex_count + 1), 0, vertex_count + 1])  # in `order`, by vertex
    edge_costs = (ranks[:, None] - ranks) ** 2 * rng.random((len(order), len(order)))
    vertex_costs = rng.random(len(order))
    blocks = [
        EdgeBlock(order[:rank], np.array([vertex]), edge_costs[order[:rank], vertex, None], vertex_costs[vertex])
        for rank, vertex in enumerate(order[1:], 1)
    ]

    def compute_path_cost(path):
        return edge_costs[[SOURCE, *path], [*path, SINK]].sum() + vertex_costs[path].sum()

    paths = [list(path) for length in range(vertex_count + 1) for path in combinations(range(vertex_count), length)]
    assert find_shortest_path(vertex_count, blocks) == min(paths, key=compute_path_cost)
