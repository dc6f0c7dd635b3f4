# cython: infer_types=True
"""The evaluation of an ensemble of decision trees."""

from typing import Any

import cython
import numpy as np

from critcam_ros.build_check import check_build

if False:
    from critcam_ros.c_api import (
        SOURCE_DIGEST,
        Nodes,
        read_float32,
        read_float64,
        write_float32,
        write_float64,
        write_intp,
    )

check_build(__name__, SOURCE_DIGEST if cython.compiled else None)


def gather_features(values: Any, names: Any) -> np.ndarray:
    """Return the float32 row of the mapping `values` in the order of `names`."""
    count = len(names)
    result = np.empty(count, np.float32)
    row = write_float32(result, count)
    for index in range(count):
        row[index] = values[names[index]]
    return result


def sum_votes(trees: Any, feature_rows: np.ndarray, class_count: cython.Py_ssize_t) -> np.ndarray:
    """Return the ([n,] class_count) weighted votes of validated FlatTrees for ([n,] features) float32 rows."""
    is_batch: cython.bint = feature_rows.ndim == 2
    row_count: cython.Py_ssize_t = len(feature_rows) if is_batch else 1
    feature_count: cython.Py_ssize_t = feature_rows.shape[1] if is_batch else len(feature_rows)
    if feature_count < trees.feature_count:
        raise ValueError(f"a row has {feature_count} features; expected {trees.feature_count}")
    rows = read_float32(feature_rows, row_count * feature_count)
    nodes = cython.cast(Nodes, read_float32(trees.nodes, 4 * len(trees.nodes)))
    tree_count = len(trees.tree_weights)
    tree_weights = read_float64(trees.tree_weights, tree_count)
    max_depth: cython.int = trees.max_depth
    result = np.zeros((row_count, class_count)) if is_batch else np.zeros(class_count)
    votes = write_float64(result, row_count * class_count)
    scratch = np.empty(tree_count, np.intp)
    node_indices = write_intp(scratch, tree_count)
    for row_index in range(row_count):
        row = rows + row_index * feature_count
        for tree in range(tree_count):
            node_indices[tree] = tree
        for _ in range(max_depth):  # all trees descend together, so that their cache misses overlap
            for tree in range(tree_count):
                node = nodes[node_indices[tree]]
                is_right: cython.bint = row[cython.cast(cython.int, node.feature_index)] > node.threshold
                node_indices[tree] = cython.cast(cython.int, node.left_child) + is_right
        for tree in range(tree_count):
            class_index: cython.int = cython.cast(cython.int, nodes[node_indices[tree]].class_index)
            votes[row_index * class_count + class_index] += tree_weights[tree]
    return result
