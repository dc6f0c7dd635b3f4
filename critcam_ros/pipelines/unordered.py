"""Match an unordered image set: find overlapping pairs, shared viewpoints and the best initial pair."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import numpy as np
from tqdm import tqdm

from critcam_ros.classification.classifier import Classifier
from critcam_ros.classification.pair_classification import PairEstimate
from critcam_ros.classification.verdict import Verdict
from critcam_ros.errors import InputError
from critcam_ros.export.pair_verdicts import UNORDERED_COLUMNS
from critcam_ros.frontend.alignment import compute_overlap
from critcam_ros.frontend.matching import LocalFeatures, extract_features, match_by_sift
from critcam_ros.frontend.view import View
from critcam_ros.gate.decision import format_value
from critcam_ros.pose_graph.edge_scoring import MIN_RELIABLE_SCORE, EdgeMeasurement, load_edge_model, match_candidate
from critcam_ros.pose_graph.retrieval import InvertedIndex, compute_visual_words, iterate_verified
from critcam_ros.pose_graph.solver import Node, solve_pose_graph
from critcam_ros.pose_graph.trajectory import Trajectory

MAX_IMAGE_COUNT = 5000  # each takes about 0.4 MB of memory
RETRIEVED_CANDIDATE_COUNT = 10
TRANSITIVE_CANDIDATE_COUNT = 6
MIN_PREDICTED_OVERLAP = 0.5
VIEW_CACHE_SIZE = 64
MAX_SUMMARY_ITEM_COUNT = 10
FramePair = tuple[int, int]


@dataclass(frozen=True)
class UnorderedResult:
    pairs: list[tuple[int, int, PairEstimate]]  # the two frames of each edge, and its estimate
    trajectory: Trajectory
    attempted_pair_count: int  # the number of pairs for which matching was attempted

    @cached_property
    def viewpoints(self) -> dict[int, int]:
        """For each frame, the lowest frame with the same camera centre.

        Two groups merge only if over two thirds of the edges between them are critical, so that a slow translation
        does not collapse into one viewpoint.
        """
        viewpoints = {pose.frame: pose.frame for pose in self.trajectory.poses}
        members = {frame: [frame] for frame in viewpoints}
        inlier_edges = [edge for edge in self.trajectory.links if not edge.wrong]
        votes: dict[int, dict[int, int]] = {frame: {} for frame in viewpoints}
        for edge in inlier_edges:
            votes[edge.first][edge.second] = votes[edge.second][edge.first] = -2 if edge.verdict == Verdict.GOOD else 1
        critical_edges = (edge for edge in inlier_edges if edge.verdict != Verdict.GOOD)
        for edge in sorted(critical_edges, key=lambda edge: edge.probability):
            low, high = sorted(viewpoints[frame] for frame in edge.ends)
            crossing_votes = (
                vote for frame in members[high] for other, vote in votes[frame].items() if viewpoints[other] == low
            )
            if low != high and sum(crossing_votes) > 0:
                viewpoints.update(dict.fromkeys(members[high], low))
                members[low] += members.pop(high)
        return viewpoints

    @cached_property
    def _column_values(self) -> dict[FramePair, tuple[object, ...]]:
        component_by_frame = {pose.frame: pose.component for pose in self.trajectory.poses}
        initial_pair = self.trajectory.initial_pair()
        return {
            edge.ends: (
                edge.score,
                edge.wrong,
                self.viewpoints[edge.first],
                self.viewpoints[edge.second],
                component_by_frame[edge.first],
                edge is initial_pair,
            )
            for edge in self.trajectory.links
        }

    def get_columns(self, first: int, second: int) -> dict[str, str]:
        """Return the CSV cells of one of `pairs`, by the names in UNORDERED_COLUMNS."""
        return dict(zip(UNORDERED_COLUMNS, map(format_value, self._column_values[first, second]), strict=True))

    def format_summary(self, names: Mapping[int, str]) -> str:
        """Return a summary of several lines. A frame that is not in `names` is shown by its number."""

        def format_frames(frames: Sequence[int]) -> str:
            text = ", ".join(names.get(frame) or str(frame) for frame in frames[:MAX_SUMMARY_ITEM_COUNT])
            omitted_count = len(frames) - MAX_SUMMARY_ITEM_COUNT
            return f"{text} and {omitted_count} more" if omitted_count > 0 else text

        image_count = len(self.trajectory.poses)
        components = self.trajectory.components
        edge_counts = Counter(
            "wrong" if edge.wrong else "good" if edge.verdict == Verdict.GOOD else "critical"
            for edge in self.trajectory.links
        )
        component_sizes = [len(poses) for poses in components if len(poses) > 1]
        lines = [
            f"{image_count} images, {self.attempted_pair_count} of {image_count * (image_count - 1) // 2} pairs tried: "
            f"{edge_counts['good']} good, {edge_counts['critical']} critical, {edge_counts['wrong']} wrong",
            f"Connected components: {', '.join(map(str, component_sizes)) + ' images' if component_sizes else 'none'}",
        ]
        if isolated_frames := sorted(poses[0].frame for poses in components if len(poses) == 1):
            lines.append(f"Isolated images: {format_frames(isolated_frames)}")
        shared_viewpoints = [key for key, count in Counter(self.viewpoints.values()).most_common() if count > 1]
        for viewpoint in shared_viewpoints[:MAX_SUMMARY_ITEM_COUNT]:
            group = [frame for frame in self.viewpoints if self.viewpoints[frame] == viewpoint]
            lines.append(f"Same viewpoint: {format_frames(group)}")
        if (remaining_count := len(shared_viewpoints) - MAX_SUMMARY_ITEM_COUNT) > 0:
            lines.append(f"{remaining_count} more shared viewpoints are in the columns first_spot and second_spot")
        initial_pair = self.trajectory.initial_pair()
        initial_text = format_frames(initial_pair.ends) if initial_pair else "none, as no pair has a baseline"
        lines.append(f"Best initial pair: {initial_text}")
        return "\n".join(lines)


class _FeatureStore:
    """Extracts and indexes each image's SIFT features once, and stores the descriptors quantized to uint8."""

    def __init__(self, views: Iterable[tuple[int, View]]) -> None:
        self.views: dict[int, View] = {}  # without features
        self.get_view_with_features = lru_cache(maxsize=VIEW_CACHE_SIZE)(self._restore_features)
        self._quantized_features: dict[int, LocalFeatures] = {}
        self._index = InvertedIndex()
        for frame, view in tqdm(views, "extracting features", leave=False, unit="image", disable=None):
            check_image_count(len(self.views) + 1)
            points, descriptors = extract_features(view)
            self.views[frame] = view.copy_without_cache()
            self._quantized_features[frame] = LocalFeatures(points, np.rint(descriptors * 255).astype(np.uint8))
            self._index.add(frame, self._compute_words(frame))

    def retrieve_similar(self, frame: int) -> list[int]:
        """Return the frames that are most similar to `frame`, best first. They usually include `frame` itself."""
        return self._index.query(self._compute_words(frame), RETRIEVED_CANDIDATE_COUNT + 1)

    def _compute_words(self, frame: int) -> np.ndarray:
        return compute_visual_words(self.get_view_with_features(frame), "sift")

    def _restore_features(self, frame: int) -> View:
        points, descriptors = self._quantized_features[frame]
        descriptors = descriptors.astype(np.float32)
        descriptors /= np.linalg.norm(descriptors, axis=1, keepdims=True) + np.float32(1e-6)
        return replace(self.views[frame], cache={"sift": LocalFeatures(points, descriptors)})


class _PairMatcher:
    """Matches each pair at most once, and collects the edges."""

    def __init__(self, store: _FeatureStore, classifier: Classifier) -> None:
        self.attempted_pairs: set[FramePair] = set()
        self._store = store
        self._classifier = classifier
        self._edges: dict[FramePair, tuple[PairEstimate, EdgeMeasurement]] = {}
        self._homographies: dict[int, dict[int, np.ndarray]] = {frame: {} for frame in store.views}  # reliable edges

    def match_candidates(self, frame: int, candidates: Iterable[int]) -> None:
        """Match `frame` against the ranked candidates, until too many have failed."""
        new_candidates = (other for other in candidates if self._is_new_pair(frame, other))
        for _, (estimate, measurement) in iterate_verified(new_candidates, lambda other: self._match(frame, other)):
            self._add_edge(estimate, measurement)

    def find_transitive_candidates(self, frame: int) -> list[int]:
        """Return the neighbours' neighbours, ranked by the overlap that the composed homographies predict."""
        views = self._store.views
        overlaps: dict[int, float] = {}
        for neighbour, frame_to_neighbour in self._homographies[frame].items():
            for other, neighbour_to_other in self._homographies[neighbour].items():
                if other not in overlaps and self._is_new_pair(frame, other):
                    homography = neighbour_to_other @ frame_to_neighbour
                    overlaps[other] = compute_overlap(views[frame], views[other], homography)
        ranked = sorted(overlaps, key=overlaps.__getitem__, reverse=True)[:TRANSITIVE_CANDIDATE_COUNT]
        return [other for other in ranked if overlaps[other] > MIN_PREDICTED_OVERLAP]

    def iterate_verifiable_edges(self) -> Iterator[tuple[PairEstimate, EdgeMeasurement]]:
        """Yield the reliable edges, and the others only if they close a triangle with two reliable ones."""
        for (first, second), (estimate, measurement) in sorted(self._edges.items()):
            common_neighbours = self._homographies[first].keys() & self._homographies[second].keys()
            if measurement.edge.score > MIN_RELIABLE_SCORE or common_neighbours:
                yield estimate, measurement

    def _is_new_pair(self, frame: int, other: int) -> bool:
        return other != frame and _sort_pair(frame, other) not in self.attempted_pairs

    def _match(self, frame: int, other: int) -> tuple[PairEstimate, EdgeMeasurement] | None:
        pair = _sort_pair(frame, other)
        self.attempted_pairs.add(pair)
        first, second = map(self._store.get_view_with_features, pair)
        candidate = match_candidate(first, second, self._classifier, (match_by_sift,))
        if candidate is None or (measurement := candidate.make_measurement(*pair)).relative_pose is None:
            return None
        return replace(candidate.estimate, pair_features=None), measurement

    def _add_edge(self, estimate: PairEstimate, measurement: EdgeMeasurement) -> None:
        first, second = measurement.edge.ends
        self._edges[first, second] = estimate, measurement
        if measurement.edge.score > MIN_RELIABLE_SCORE:
            assert estimate.matches
            self._homographies[first][second] = estimate.matches.homography
            self._homographies[second][first] = np.linalg.inv(estimate.matches.homography)


def _sort_pair(frame: int, other: int) -> FramePair:
    return min(frame, other), max(frame, other)


def check_image_count(image_count: int) -> None:
    """Raise InputError if an input of at least `image_count` images is too large for `match_unordered`."""
    if image_count > MAX_IMAGE_COUNT:
        raise InputError(
            f"the input has at least {image_count} images; expected at most {MAX_IMAGE_COUNT}: "
            "select a subset with `critcam replay`, or give --pairs"
        )


def match_unordered(views: Iterable[tuple[int, View]], classifier: Classifier) -> UnorderedResult:
    """Return the solved view graph of (frame, view) pairs in frame order. The work is linear in their count."""
    store = _FeatureStore(views)
    matcher = _PairMatcher(store, classifier)
    for description, find_candidates in (
        ("matching retrieved pairs", store.retrieve_similar),
        ("matching transitive pairs", matcher.find_transitive_candidates),
    ):
        for frame in tqdm(store.views, description, leave=False, unit="image", disable=None):
            matcher.match_candidates(frame, find_candidates(frame))
    edges = list(matcher.iterate_verifiable_edges())
    nodes = [Node(frame, 0, 0, 1 / view.camera.focal) for frame, view in store.views.items()]
    measurements = [measurement for _, measurement in edges]
    trajectory = solve_pose_graph(nodes, measurements, load_edge_model().reweighting, refine=False)
    pairs = [(*measurement.edge.ends, estimate) for estimate, measurement in edges]
    return UnorderedResult(pairs, trajectory, len(matcher.attempted_pairs))
