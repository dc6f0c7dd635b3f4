"""The chain of candidates with the least cost, as a shortest path."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from critcam_ros.pipelines.subset_selection.costs import compute_gap_costs, compute_margin_costs
from critcam_ros.pipelines.subset_selection.shortest_path import SINK, SOURCE, EdgeBlock, find_shortest_path

SEARCH_RADIUS = 3  # in mean gaps, around a frame's position under even spacing
MAX_LAYER_SIZE = 500  # vertices; a wider search range is subsampled


def find_even_chain(positions: np.ndarray, frame_costs: np.ndarray, count: int) -> list[int]:
    """Return the indices of exactly `count` candidates that minimize the gap, margin and frame costs.

    A vertex is a candidate together with its rank in the chain; each rank is one layer of the graph.

    Args:
        positions: (n,) path positions that increase from 0 to `count`, by steps of at most 1.
        frame_costs: (n,) costs of selecting each candidate.
        count: Less than n.
    """
    layers = _make_layers(positions, count)
    candidate_indices = np.concatenate(layers)  # by vertex
    layer_stops = np.cumsum([len(layer) for layer in layers])

    def iterate_blocks() -> Iterator[EdgeBlock]:
        previous = layers[0]
        sources = np.arange(len(previous))
        head_costs = compute_margin_costs(positions[None, previous])
        yield EdgeBlock(np.array([SOURCE]), sources, head_costs, frame_costs[previous])
        for layer, stop in zip(layers[1:], layer_stops[1:], strict=True):
            targets = np.arange(stop - len(layer), stop)
            gap_costs = compute_gap_costs(positions[layer] - positions[previous, None])
            yield EdgeBlock(
                sources, targets, np.where(previous[:, None] < layer, gap_costs, np.inf), frame_costs[layer]
            )
            previous = layer
            sources = targets
        yield EdgeBlock(sources, np.array([SINK]), compute_margin_costs(positions[-1] - positions[previous, None]))

    return candidate_indices[find_shortest_path(len(candidate_indices), iterate_blocks())].tolist()


def _make_layers(positions: np.ndarray, count: int) -> list[np.ndarray]:
    """Return, for each rank k, the indices of the candidates near position k + 1/2 that leave room for other ranks."""
    ranks = np.arange(count)
    centres = ranks + 0.5
    unselected_count = len(positions) - count
    skipped_counts = np.clip(np.searchsorted(positions, centres - SEARCH_RADIUS) - ranks, 0, unselected_count)
    starts = np.maximum.accumulate(skipped_counts) + ranks
    stops = np.clip(np.searchsorted(positions, centres + SEARCH_RADIUS), starts + 1, unselected_count + ranks + 1)
    return [
        np.arange(start, stop, 1 + (stop - start) // MAX_LAYER_SIZE) for start, stop in zip(starts, stops, strict=True)
    ]
