"""Join the correspondences of many edges into multi-view tracks."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from critcam_ros.pose_graph.edges import RelativePose, normalize_rows

MAX_MERGE_DISTANCE_PX = 2.0
MAX_EXTENSION_COUNT = 3  # each extension adds the error of one match to the track


class NodeObservations(NamedTuple):
    """What a keyframe measured, beyond its edges."""

    landmark_ids: np.ndarray  # (k,) unique
    bearings: np.ndarray  # (k, 3)
    angular_step: np.ndarray  # (3,) rotation vector over one frame interval, in the camera's frame


@dataclass(frozen=True, eq=False)
class Tracks:
    """p points, each a corner in its host node, and s observations of them in later nodes, by point and node."""

    host_indices: np.ndarray  # (p,)
    host_bearings: np.ndarray  # (p, 3)
    point_indices: np.ndarray  # (s,)
    node_indices: np.ndarray  # (s,)
    bearings: np.ndarray  # (s, 3)


def join_tracks(node_count: int, edges: Sequence[RelativePose], pixel_angle_rad: float) -> Tracks:
    """Return the tracks of `edges`, which lead from a lower node index to a higher one.

    A track that is observed within MAX_MERGE_DISTANCE_PX of a corner of the second node is extended by that corner's
    matches, at a constant offset. This couples the scales of consecutive edges even in a chain without cycles.
    """
    edges = sorted(edges, key=lambda edge: (edge.second, -edge.weight))
    match_counts = [len(edge.first_bearings) for edge in edges]
    first_bearings = np.concatenate([edge.first_bearings for edge in edges]).astype(float)
    first_nodes = np.repeat([edge.first for edge in edges], match_counts)
    # A corner has an identical bearing in every edge from its node, so a scalar hash identifies it.
    corner_hashes = 4 * first_nodes + first_bearings @ (1, 0.618034, 0)
    _, unique_indices, match_corners = np.unique(corner_hashes, return_index=True, return_inverse=True)
    corner_bearings = first_bearings[unique_indices]
    corner_nodes = first_nodes[unique_indices]
    node_starts = np.searchsorted(corner_nodes, np.arange(node_count + 1))
    root_corners = np.arange(len(corner_bearings))  # the corner at which each corner's track starts
    offsets = np.zeros_like(corner_bearings)
    extension_counts = np.zeros(len(corner_bearings), int)
    observed_roots = []
    observed_bearings = []
    for edge, sources in zip(edges, np.split(match_corners, np.cumsum(match_counts)[:-1]), strict=True):
        bearings = normalize_rows(edge.second_bearings + offsets[sources] @ edge.rotation.T)
        observed_roots.append(root_corners[sources])
        observed_bearings.append(bearings)
        cosines = bearings @ corner_bearings[node_starts[edge.second] : node_starts[edge.second + 1]].T
        if cosines.size:
            targets = node_starts[edge.second] + cosines.argmax(axis=1)
            merge_mask = cosines.max(axis=1) > np.cos(MAX_MERGE_DISTANCE_PX * pixel_angle_rad)
            merge_mask &= (extension_counts[targets] == 0) & (extension_counts[sources] < MAX_EXTENSION_COUNT)
            sources = sources[merge_mask]
            targets = targets[merge_mask]
            root_corners[targets] = root_corners[sources]
            offsets[targets] = bearings[merge_mask] - corner_bearings[targets]
            extension_counts[targets] = extension_counts[sources] + 1
    roots = np.concatenate(observed_roots)
    node_indices = np.repeat([edge.second for edge in edges], match_counts)
    selected_indices = np.unique(roots * node_count + node_indices, return_index=True)[1]  # one per point and node
    host_corners, point_indices = np.unique(roots[selected_indices], return_inverse=True)
    return Tracks(
        host_indices=corner_nodes[host_corners],
        host_bearings=corner_bearings[host_corners],
        point_indices=point_indices,
        node_indices=node_indices[selected_indices],
        bearings=np.concatenate(observed_bearings)[selected_indices],
    )


def gather_landmark_tracks(ids: Sequence[np.ndarray], bearings: Sequence[np.ndarray]) -> Tracks:
    """Return the tracks of the landmarks that several nodes observe, from each node's (k,) ids and (k, 3) bearings."""
    all_ids = np.concatenate(ids)
    order = np.argsort(all_ids, kind="stable")
    all_ids = all_ids[order]
    is_observer = np.r_[False, all_ids[1:] == all_ids[:-1]][: len(order)]
    is_host = ~is_observer & np.roll(is_observer, -1)
    node_indices = np.repeat(np.arange(len(ids)), list(map(len, ids)))
    all_bearings = np.concatenate(bearings)
    return Tracks(
        host_indices=node_indices[order[is_host]],
        host_bearings=all_bearings[order[is_host]],
        point_indices=np.cumsum(is_host)[is_observer] - 1,
        node_indices=node_indices[order[is_observer]],
        bearings=all_bearings[order[is_observer]],
    )


def concatenate_tracks(first: Tracks, second: Tracks) -> Tracks:
    """Return the points of both, those of `second` last."""
    return Tracks(
        host_indices=np.r_[first.host_indices, second.host_indices],
        host_bearings=np.r_[first.host_bearings, second.host_bearings],
        point_indices=np.r_[first.point_indices, second.point_indices + len(first.host_indices)],
        node_indices=np.r_[first.node_indices, second.node_indices],
        bearings=np.r_[first.bearings, second.bearings],
    )
