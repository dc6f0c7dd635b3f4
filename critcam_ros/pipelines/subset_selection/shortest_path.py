"""The shortest path through a directed acyclic graph whose edges come in dense blocks."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

SOURCE = -2
SINK = -1


class EdgeBlock(NamedTuple):
    """The edges from each of m vertices to each of n others. An infinite cost marks an absent edge."""

    sources: np.ndarray  # (m,) vertex numbers
    targets: np.ndarray  # (n,)
    edge_costs: np.ndarray  # (m, n)
    target_costs: np.ndarray | float = 0.0  # (n,), for visiting each target


def find_shortest_path(vertex_count: int, blocks: Iterable[EdgeBlock]) -> list[int]:
    """Return the vertices between SOURCE and SINK on the path of least cost, which must be finite.

    Blocks are consumed one at a time, so memory is linear in the vertices. Of equal paths, the earlier source wins.

    Args:
        vertex_count: The vertices other than SOURCE and SINK are numbered from 0 to `vertex_count` - 1.
        blocks: The edges in topological order. All edges into one vertex must be in the same block.
    """
    distances = np.full(vertex_count + 2, np.inf)
    distances[SOURCE] = 0
    predecessors = np.full(vertex_count + 2, SOURCE)
    for sources, targets, edge_costs, target_costs in blocks:
        totals = distances[sources, None] + edge_costs
        predecessors[targets] = sources[totals.argmin(axis=0)]
        distances[targets] = totals.min(axis=0) + target_costs
    path = []
    vertex = SINK
    while (vertex := int(predecessors[vertex])) != SOURCE:
        path.append(vertex)
    return path[::-1]
