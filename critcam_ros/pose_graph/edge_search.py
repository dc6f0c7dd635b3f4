"""Choose and measure the edges of each new keyframe, at a cost that is a small multiple of tracking one frame."""

from __future__ import annotations

from collections.abc import Container, Mapping
from dataclasses import dataclass, field
from itertools import islice

from critcam_ros.classification.classifier import Classifier
from critcam_ros.classification.pair_classification import classify_matches
from critcam_ros.frontend.matching import match_by_flow, match_by_orb
from critcam_ros.frontend.view import View
from critcam_ros.pose_graph.edge_scoring import (
    MIN_RELIABLE_SCORE,
    EdgeCandidate,
    EdgeMeasurement,
    TrackedPair,
    improve_by_sift,
    match_candidate,
)
from critcam_ros.pose_graph.landmarks import LandmarkTracker
from critcam_ros.pose_graph.odometry import Odometry, OdometryPose
from critcam_ros.pose_graph.retrieval import MAX_VERIFICATION_FAILURES, InvertedIndex

MIN_SHARED_LANDMARK_COUNT = 20
DERIVED_EDGE_WEIGHT = 0.2  # an edge from landmarks alone repeats what the edges that carried them measured
MAX_NEIGHBOUR_COUNT = 6  # the newest of a keyframe's neighbours are candidates
LOOP_SEARCH_INTERVAL = 0.8  # in baseline ratio plus lost overlap
JOIN_SEARCH_INTERVAL = 0.3
MAX_LOOP_DISTANCE_DEPTHS = 0.5
MAX_LOOP_DRIFT_DEPTHS = 2.0
MIN_LOOP_OVERLAP = 0.5
RETRIEVAL_STRIDE = 4  # one in this many keyframes of a video can close a loop
RECENT_KEYFRAME_COUNT = 6  # these are no loop candidates in video
EXHAUSTIVE_CANDIDATE_COUNT = 3  # by odometry, and as many by retrieval
SUFFICIENT_EDGE_COUNT = 3  # from this many edges on, SIFT is not tried


@dataclass
class _Search:
    """The state of the search for one keyframe."""

    frame: int
    view: View
    views: Mapping[int, View]
    classifier: Classifier
    pose: OdometryPose
    is_localized: bool = False
    tried_frames: set[int] = field(default_factory=set)
    edges: list[tuple[EdgeCandidate, EdgeMeasurement]] = field(default_factory=list)


class EdgeSearcher:
    """Takes the edges from tracks and landmarks. Descriptors serve only for loops and photos."""

    def __init__(self, landmark_tracker: LandmarkTracker) -> None:
        self._landmark_tracker = landmark_tracker
        self._odometry = Odometry()
        self._index = InvertedIndex()
        self._retrievable_frames: set[int] = set()
        self._neighbours: dict[int, list[int]] = {}  # by reliable edges
        self._view_change = LOOP_SEARCH_INTERVAL  # since the last loop search

    def add_keyframe(
        self,
        frame: int,
        view: View,
        tracked_pair: TrackedPair | None,
        views: Mapping[int, View],
        classifier: Classifier,
    ) -> list[tuple[EdgeCandidate, EdgeMeasurement]]:
        """Return the edges from earlier keyframes, whose views are in `views`, to a new one."""
        search = _Search(frame, view, views, classifier, self._odometry.start_chain())
        self._neighbours[frame] = []
        self._landmark_tracker.start_keyframe(frame, view)
        is_photo = "sift" in view.cache  # the tracker needed descriptors
        if tracked_pair and tracked_pair.reference in self._odometry.poses:
            reference, candidate = tracked_pair
            self._view_change += candidate.ratio + 1 - (candidate.estimate.overlap or 0.0)
            improved = improve_by_sift(views[reference], view, classifier, candidate) if is_photo else candidate
            self._add_edge(search, reference, improved, is_tracked=True)
        previous = next(reversed(self._odometry.poses), None)
        if not search.is_localized and previous is not None and previous not in search.tried_frames:
            self._match_descriptors(search, previous, use_sift=True)
        self._add_landmark_edges(search)
        if is_photo or not search.edges:
            self._search_exhaustively(search)
        elif self._view_change >= LOOP_SEARCH_INTERVAL:
            self._search_loop(search)
        self._landmark_tracker.finish_keyframe()
        self._odometry.add(frame, search.pose)
        if is_photo or not search.edges or search.pose.keyframe_index % RETRIEVAL_STRIDE == 0:
            self._retrievable_frames.add(frame)
        return search.edges

    def retain(self, frames: Container[int]) -> None:
        """Match only `frames` from now on."""
        for frame in self._odometry.retain(frames):
            self._index.remove(frame)
            self._retrievable_frames.discard(frame)
            for neighbour in self._neighbours.pop(frame):
                self._neighbours[neighbour].remove(frame)

    def _add_landmark_edges(self, search: _Search) -> None:
        """Add an edge from the neighbours' neighbour that shares the most landmarks, and one that continues a loop."""
        tracker = self._landmark_tracker
        others = {
            other
            for neighbour in self._neighbours[search.frame]
            for other in self._neighbours[neighbour][-MAX_NEIGHBOUR_COUNT:]
        }
        shared_counts = {other: tracker.count_shared(other) for other in others - search.tried_frames - {search.frame}}
        ranked = sorted(
            (other for other in shared_counts if shared_counts[other] >= MIN_SHARED_LANDMARK_COUNT),
            key=lambda other: (-shared_counts[other], other),
        )
        recent_frames = self._get_recent_frames()
        loop_frames = [other for other in ranked if other not in recent_frames]
        for other in dict.fromkeys(ranked[:1] + loop_frames[:1]):
            first = search.views[other]
            estimate = classify_matches(first, search.view, tracker.make_matches(other), search.classifier)
            candidate = EdgeCandidate(first, search.view, estimate) if estimate.matches else None
            self._add_edge(search, other, candidate, is_derived=other in recent_frames)

    def _get_recent_frames(self) -> set[int]:
        return set(islice(reversed(self._odometry.poses), RECENT_KEYFRAME_COUNT))

    def _search_loop(self, search: _Search) -> None:
        """Match the most similar of the older keyframes that odometry cannot rule out. New ground has none."""
        odometry = self._odometry
        nearby = odometry.find_overlapping(
            search.pose, search.view.camera, MIN_LOOP_OVERLAP, MAX_LOOP_DISTANCE_DEPTHS, MAX_LOOP_DRIFT_DEPTHS
        )
        excluded = search.tried_frames | self._get_recent_frames()
        frames = [frame for frame in nearby + odometry.find_other_chains(search.pose) if frame not in excluded]
        for other in self._rank_by_retrieval(search, frames)[:1]:
            # Joining two chains gains more than closing a loop, so it is tried more often.
            is_join = odometry.poses[other].chain_id != search.pose.chain_id
            self._view_change = LOOP_SEARCH_INTERVAL - JOIN_SEARCH_INTERVAL if is_join else 0.0
            self._match_descriptors(search, other, use_sift=False)

    def _search_exhaustively(self, search: _Search) -> None:
        """Match the nearest keyframes by odometry, interleaved with the most similar by retrieval."""
        nearby = self._odometry.find_overlapping(search.pose, search.view.camera, 0, MAX_LOOP_DISTANCE_DEPTHS, 0.4)
        nearby = [frame for frame in nearby if frame not in search.tried_frames][:EXHAUSTIVE_CANDIDATE_COUNT]
        frames = [frame for frame in self._odometry.poses if frame not in search.tried_frames and frame not in nearby]
        similar = self._rank_by_retrieval(search, frames)[:EXHAUSTIVE_CANDIDATE_COUNT]
        failure_count = 0
        for other in [*nearby[:2], *similar[:1], *nearby[2:], *similar[1:]]:
            use_sift = len(self._neighbours[search.frame]) < SUFFICIENT_EDGE_COUNT
            failure_count += not self._match_descriptors(search, other, use_sift)
            if failure_count > MAX_VERIFICATION_FAILURES:
                break

    def _rank_by_retrieval(self, search: _Search, frames: list[int]) -> list[int]:
        """Return the retrievable ones of `frames`, the most similar first."""
        retrievable_frames = [frame for frame in frames if frame in self._retrievable_frames]
        return self._index.rank_views(search.view, retrievable_frames, search.views)

    def _match_descriptors(self, search: _Search, other: int, use_sift: bool) -> bool:
        """Add the edge from `other`, and return whether it has a relative pose."""
        first = search.views[other]
        candidate = match_candidate(first, search.view, search.classifier, (match_by_orb, match_by_flow))
        if use_sift:
            candidate = improve_by_sift(first, search.view, search.classifier, candidate)
        return self._add_edge(search, other, candidate)

    def _add_edge(
        self,
        search: _Search,
        other: int,
        candidate: EdgeCandidate | None,
        is_tracked: bool = False,
        is_derived: bool = False,
    ) -> bool:
        """Record the result of matching `other`, and return whether it has a relative pose.

        An edge `is_derived` if it comes from the landmarks of a recent keyframe, which were all sought already.
        """
        search.tried_frames.add(other)
        if candidate is None:
            return False
        measurement = candidate.make_measurement(
            other, search.frame, is_tracked, DERIVED_EDGE_WEIGHT if is_derived else 1.0
        )
        if measurement.relative_pose:
            pose = self._odometry.apply_edge(other, candidate)
            if not search.is_localized:
                search.pose = pose
                search.is_localized = candidate.score > MIN_RELIABLE_SCORE
            elif not search.pose.is_consistent_with(pose, since=self._odometry.poses[other]):
                measurement = EdgeMeasurement(measurement.edge, None)  # repeated structure
        if measurement.relative_pose and (is_tracked or candidate.score > MIN_RELIABLE_SCORE):
            self._neighbours[other].append(search.frame)
            self._neighbours[search.frame].append(other)
            if not is_derived:
                assert candidate.estimate.matches
                self._landmark_tracker.track(other, search.views[other], candidate.estimate.matches)
        search.edges.append((candidate, measurement))
        return measurement.relative_pose is not None
