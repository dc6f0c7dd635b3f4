"""Match two views into a candidate edge, and score it with a learned model."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from critcam_ros.camera.model import Camera
from critcam_ros.classification.adaboost import AdaBoostModel
from critcam_ros.classification.classifier import MODEL_DIRECTORY, NEUTRAL_PROBABILITY, Classifier
from critcam_ros.classification.pair_classification import PairEstimate, classify_matches
from critcam_ros.classification.verdict import Verdict
from critcam_ros.frontend.matching import SeedMatcher, match_by_sift, match_views
from critcam_ros.frontend.view import View
from critcam_ros.pose_graph.edges import RelativePose
from critcam_ros.pose_graph.trajectory import Edge
from critcam_ros.pose_graph.view_synthesis import ViewSynthesis

if TYPE_CHECKING:
    from critcam_ros.pose_graph.rotation_averaging import Reweighting

MODEL_FORMAT = "critcam-edge-model"
MODEL_VERSION = 1
MIN_EDGE_SCORE = 0.1  # an edge with a lower score is an outlier, regardless of the other edges
MIN_RELIABLE_SCORE = 0.5
MIN_CONCLUSIVE_SCORE = 0.9  # from this score on, SIFT is not tried
FULL_WEIGHT_INLIER_COUNT = 80
CRITICAL_EDGE_WEIGHT = 0.5  # a pure rotation fit is biased by the parallax of a short baseline


class EdgeMeasurement(NamedTuple):
    """An edge between two frame numbers. `relative_pose` is None if the edge is rejected before solving."""

    edge: Edge
    relative_pose: RelativePose | None


class LeafEdge(NamedTuple):
    """The only edge of a frame that is no keyframe: from its reference."""

    measurement: EdgeMeasurement
    cameras: tuple[Camera, Camera]  # of both views, when they were measured


# Returns the (m,) initial weights, 0 to 1, of m measurements that have a relative pose. The views are by frame number.
EdgeWeighting = Callable[[Sequence[EdgeMeasurement], Mapping[int, View]], np.ndarray]


@dataclass(frozen=True)
class EdgeModel:
    score_model: AdaBoostModel  # predicts from `EdgeCandidate.features` whether a relative pose is correct
    reweighting: Reweighting
    provenance: dict[str, Any]

    def save(self, path: str | Path) -> None:
        """Write the model as JSON."""
        document = {
            "format": MODEL_FORMAT,
            "version": MODEL_VERSION,
            "right": self.score_model.to_json(),
            "reweighting": asdict(self.reweighting),
            "provenance": self.provenance,
        }
        Path(path).write_text(json.dumps(document, separators=(",", ":")) + "\n")


@lru_cache(maxsize=1)
def load_edge_model() -> EdgeModel:
    """Return the shipped edge model."""
    from critcam_ros.pose_graph.rotation_averaging import Reweighting  # deferred: it loads SciPy

    document = _read_model_file()
    return EdgeModel(_load_score_model(), Reweighting(**document["reweighting"]), document["provenance"])


@lru_cache(maxsize=1)
def _load_score_model() -> AdaBoostModel:
    return AdaBoostModel.from_json(_read_model_file()["right"])


def _read_model_file() -> dict[str, Any]:
    return json.loads((MODEL_DIRECTORY / "edges.json").read_bytes())


class EdgeCandidate:
    """The relative pose of a pair estimate that has matches.

    Attributes:
        rotation: (3, 3) R of x_second = R x_first + t.
        translation: (3,) unit t; None for a critical pair.
        ratio: Baseline / median scene depth.
        bearings: The (n, 3) inlier bearings in either view.
    """

    def __init__(self, first: View, second: View, estimate: PairEstimate) -> None:
        matches = estimate.matches
        assert matches is not None and estimate.rotation is not None
        geometry = estimate.pair_features and estimate.pair_features.pose
        self.estimate = estimate
        self.cameras = first.camera, second.camera
        self.rotation = estimate.rotation
        self.translation = None
        self.ratio = max(0.0, estimate.baseline)
        # The gate's threshold is above 0.5, so a pair with a critical verdict may still probably have a baseline.
        if geometry and (estimate.verdict == Verdict.GOOD or (estimate.probability or 0) >= NEUTRAL_PROBABILITY):
            self.rotation = geometry.rotation
            self.translation = geometry.translation
        inlier_mask = geometry.inliers if geometry else matches.plane_mask
        self._inlier_pixels = matches.second[inlier_mask]
        self.inlier_count = len(self._inlier_pixels)
        self.bearings = first.camera.unproject(matches.first[inlier_mask]), second.camera.unproject(self._inlier_pixels)
        self._forward = 0.0 if self.translation is None else abs(float(self.translation[2]))
        self._views = first, second
        self._geometry = geometry
        self._tracked_ratio = matches.tracked_ratio

    @cached_property
    def synthesis(self) -> ViewSynthesis:
        return ViewSynthesis(*self._views, self.rotation, self.translation, self.bearings)

    @cached_property
    def features(self) -> dict[str, float]:
        """The inputs of the edge model, by the names in its file."""
        pair_features = self.estimate.features
        has_baseline = self.translation is not None
        coverage = np.sqrt(np.abs(np.linalg.det(np.cov(self._inlier_pixels.T)))) * 12 / self._views[1].image.size
        behind_fraction = 0.0
        if self._geometry and has_baseline:
            behind_fraction = float(np.mean(self._geometry.inverse_depths < -2 * self._geometry.inverse_depth_sigmas))
        return {
            "inliers": self.inlier_count,
            "support": self._tracked_ratio,
            "spread": float(coverage),  # 1 for inliers that are uniform over the image
            "overlap": self.estimate.overlap or 0.0,
            "baseline": self.ratio if has_baseline else 0.0,
            "residual_px": pair_features["noise_px" if has_baseline else "parallax_px"],
            "acceptance": pair_features.get("acceptance", 1.0),
            "behind": behind_fraction,
            "off_plane_px": pair_features.get("off_plane_px", pair_features["parallax_px"]),
            "forward": self._forward,
            **self.synthesis.compute_features(),
        }

    @cached_property
    def score(self) -> float:
        """The probability that the relative pose is correct."""
        return _load_score_model().predict_probability(self.features)

    def make_edge(self, first: int, second: int) -> Edge:
        """Return the edge between the frames `first` and `second`."""
        return Edge(
            first=first,
            second=second,
            verdict=self.estimate.verdict,
            probability=self.estimate.probability or 0.0,
            inliers=self.inlier_count,
            overlap=self.estimate.overlap or 0.0,
            ratio=self.ratio,
            forward=self._forward,
            score=self.score,
        )

    def make_measurement(
        self, first: int, second: int, is_tracked: bool = False, weight_factor: float = 1.0
    ) -> EdgeMeasurement:
        """Return the edge with its weighted pose. Below MIN_EDGE_SCORE, only a tracked pair keeps its pose."""
        edge = self.make_edge(first, second)
        if self.score < MIN_EDGE_SCORE and not is_tracked:
            return EdgeMeasurement(edge, None)
        weight = weight_factor * max(self.score, 0.01) * min(1, edge.inliers / FULL_WEIGHT_INLIER_COUNT)
        if self.translation is None:
            weight *= CRITICAL_EDGE_WEIGHT
        first_bearings, second_bearings = np.array(self.bearings, np.float32)  # an offline graph keeps them all
        relative_pose = RelativePose(
            first, second, self.rotation, self.translation, weight, first_bearings, second_bearings
        )
        return EdgeMeasurement(edge, relative_pose)


class TrackedPair(NamedTuple):
    """The tracker's edge from the frame `reference` to a new view, which saves matching that pair."""

    reference: int
    candidate: EdgeCandidate


def measure_leaf_edge(first: int, second: int, first_view: View, second_view: View, estimate: PairEstimate) -> LeafEdge:
    """Return the edge of a tracked pair. It is not scored, because no other edge competes with it."""
    candidate = EdgeCandidate(first_view, second_view, estimate)
    candidate.score = 1.0
    return LeafEdge(candidate.make_measurement(first, second), candidate.cameras)


def match_candidate(
    first: View, second: View, classifier: Classifier, seed_matchers: Sequence[SeedMatcher]
) -> EdgeCandidate | None:
    """Match and classify two views. Return their scored candidate edge, or None if they do not match."""
    estimate = classify_matches(first, second, match_views(first, second, seed_matchers), classifier)
    return EdgeCandidate(first, second, estimate) if estimate.matches else None


def improve_by_sift(
    first: View, second: View, classifier: Classifier, candidate: EdgeCandidate | None
) -> EdgeCandidate | None:
    """Return `candidate` if it reaches MIN_CONCLUSIVE_SCORE, else the better of it and a match by SIFT."""
    if candidate and candidate.score >= MIN_CONCLUSIVE_SCORE:
        return candidate
    sift_candidate = match_candidate(first, second, classifier, (match_by_sift,))
    return max(filter(None, (candidate, sift_candidate)), key=lambda candidate: candidate.score, default=None)
