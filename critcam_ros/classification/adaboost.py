"""Discrete AdaBoost (SAMME) over small decision trees."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from critcam_ros.classification.tree_kernels import gather_features, sum_votes

MAX_TREE_DEPTH = 8
MAX_TREE_COUNT = 5000
MAX_FEATURE_INDEX = 9999
Tree = Any  # a class index, or [feature index, threshold, subtree for values <= threshold, subtree for larger values]
FeatureValues: TypeAlias = dict[str, float] | Sequence[float] | np.ndarray  # by name, one row, or (n, features) rows


class FlatTrees(NamedTuple):
    """The nodes of all trees in breadth-first order, the roots first. A leaf is its own child."""

    # (nodes, 4) float32: the feature index, the threshold, the left child and the class index. The right child is next.
    nodes: np.ndarray
    max_depth: int
    feature_count: int  # every feature index is below it
    tree_weights: np.ndarray  # normalized to a sum of 1


@dataclass(frozen=True)
class AdaBoostModel:
    """The field names are the keys of a model file."""

    features: Sequence[str]
    classes: Sequence[Any]
    trees: Sequence[Tree]
    weights: Sequence[float]
    slope: float = 1.0  # of the Platt scaling of the vote fractions
    offset: float = 0.0  # of the Platt scaling; added to the last class's score

    @classmethod
    def from_json(cls, stored: Mapping[str, Any], name: str = "model") -> AdaBoostModel:
        """Return the model stored under the key `name`. Invalid data raises ValueError, TypeError or LookupError."""
        model = cls(**stored)
        tree_count = len(model.trees)
        if not 0 < tree_count <= MAX_TREE_COUNT:
            raise ValueError(f"{name}.trees has {tree_count} entries; expected 1 to {MAX_TREE_COUNT}")
        if len(model.weights) != tree_count:
            raise ValueError(f"{name}.weights has {len(model.weights)} entries; expected {tree_count}, one per tree")
        flat_trees = model._flat_trees
        if np.isnan(flat_trees.nodes).any():
            raise ValueError(f"{name}.trees has a threshold that is null or NaN; expected a number")
        if (index := flat_trees.feature_count - 1) >= len(model.features):
            raise ValueError(f"{name}.trees has the feature index {index}; expected 0 to {len(model.features) - 1}")
        if not np.isfinite(model.predict_probabilities([0] * len(model.features))).all():
            raise ValueError(f"{name} gives a NaN probability; expected finite weights, slope and offset")
        return model

    def to_json(self) -> dict[str, Any]:
        """Return the fields as a JSON object."""
        return asdict(self)

    def compute_votes(self, values: FeatureValues) -> np.ndarray:
        """Return each class's fraction of the weighted vote: (class count,), or (n, class count) for n rows."""
        # float32 is the precision at which scikit-learn compares.
        is_named = isinstance(values, dict)
        rows = gather_features(values, self.features) if is_named else np.ascontiguousarray(values, np.float32)
        return sum_votes(self._flat_trees, rows, len(self.classes))

    def predict_probabilities(self, values: FeatureValues) -> np.ndarray:
        """Return the softmax of the Platt-scaled votes, in the shape of `compute_votes`."""
        scores = self.compute_votes(values) * self.slope
        scores[..., -1] += self.offset
        odds = np.exp(scores - scores.max(axis=-1, keepdims=True))
        return odds / odds.sum(axis=-1, keepdims=True)

    def predict_probability(self, values: dict[str, float]) -> float:
        """Return the Platt-scaled probability of `classes[1]`, for a model with two classes."""
        negative_vote, positive_vote = self.compute_votes(values).tolist()
        return 0.5 + 0.5 * math.tanh(((positive_vote - negative_vote) * self.slope + self.offset) / 2)

    def predict(self, values: dict[str, float]) -> Any:
        """Return the element of `classes` with the largest vote."""
        votes = self.compute_votes(values).tolist()
        return self.classes[votes.index(max(votes))]

    @cached_property
    def _flat_trees(self) -> FlatTrees:
        """The trees with every index validated, as `sum_votes` requires."""
        queue = [(tree, 0) for tree in self.trees]
        nodes: list[tuple[int, float, int, int]] = []
        for tree, depth in queue:  # extended during the iteration
            if isinstance(tree, int):
                class_index = range(len(self.classes))[tree]  # raises IndexError for an invalid index
                nodes.append((0, math.inf, len(nodes), class_index))
                continue
            if depth == MAX_TREE_DEPTH:
                raise ValueError(f"a tree has a node at depth {depth + 1}; expected at most {MAX_TREE_DEPTH}")
            feature_index, threshold, left_tree, right_tree = tree
            if not 0 <= feature_index <= MAX_FEATURE_INDEX:
                raise ValueError(f"a tree has the feature index {feature_index}; expected 0 to {MAX_FEATURE_INDEX}")
            nodes.append((feature_index, threshold, len(queue), 0))
            queue += [(left_tree, depth + 1), (right_tree, depth + 1)]
        return FlatTrees(
            nodes=_round_down_to_float32(np.array(nodes, float)),
            max_depth=depth,
            feature_count=int(max(node[0] for node in nodes)) + 1,
            tree_weights=np.array(self.weights, float).reshape(len(self.trees)) / sum(self.weights),
        )


def _round_down_to_float32(values: np.ndarray) -> np.ndarray:
    """Return thresholds that every float32 feature exceeds exactly where it exceeds the float64 `values`."""
    with np.errstate(over="ignore"):
        rounded = values.astype(np.float32)
    return np.where(rounded > values, np.nextafter(rounded, np.float32(-np.inf)), rounded)
