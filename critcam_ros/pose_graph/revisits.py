"""Find the buffered keyframe that a new view repeats. This is the only part of the graph that a decision needs."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from critcam_ros.classification.classifier import MIN_GOOD_RATIO, Classifier
from critcam_ros.classification.pair_classification import PairEstimate, classify_matches
from critcam_ros.classification.verdict import Verdict
from critcam_ros.config.gate_config import GateConfig
from critcam_ros.frontend.alignment import Matches, compute_overlap
from critcam_ros.frontend.matching import match_by_flow, match_by_orb, match_views
from critcam_ros.frontend.view import View
from critcam_ros.pose_graph.edge_scoring import EdgeCandidate, TrackedPair
from critcam_ros.pose_graph.odometry import Odometry, OdometryPose
from critcam_ros.pose_graph.retrieval import InvertedIndex

MAX_FAR_FRACTION = 0.3
MIN_REVISIT_SCORE = 0.7
MAX_REVISIT_BASELINE_FRACTION = 0.85  # of `min_baseline`
REVISIT_OVERLAP_MARGIN = 0.05  # above `min_overlap`, so that the new reference is not lost at once
MAX_DRIFT_DEPTHS = 0.3
NEARBY_CANDIDATE_COUNT = 3
RETRIEVED_CANDIDATE_COUNT = 2
RETRIEVAL_PERIOD = 4  # keyframes between two searches of the chains that odometry does not reach


class Revisit(NamedTuple):
    """An earlier frame that a new view repeats, with the estimate and matches from it to the new view."""

    frame: int
    estimate: PairEstimate
    matches: Matches


class RevisitSearch(NamedTuple):
    """The result for a view that is not yet a keyframe."""

    frame: int
    tracked_pair: TrackedPair | None
    classifier: Classifier
    pose: OdometryPose
    revisit: Revisit | None


class RevisitDetector:
    """Matches only where odometry predicts a revisit, so a camera that keeps to new ground costs no matching."""

    def __init__(self) -> None:
        self._odometry = Odometry()
        self._index = InvertedIndex()

    def search(
        self,
        frame: int,
        view: View,
        tracked_pair: TrackedPair | None,
        views: Mapping[int, View],
        classifier: Classifier,
        config: GateConfig,
    ) -> RevisitSearch:
        """Return the odometry pose of `view`, and which of the buffered `views` it repeats, if any."""
        odometry = self._odometry
        pose = odometry.start_chain()
        min_inlier_count = 0
        if tracked_pair and tracked_pair.reference in odometry.poses:
            pose = odometry.apply_edge(tracked_pair.reference, tracked_pair.candidate)
            estimate = tracked_pair.candidate.estimate
            # The sky matches every earlier keyframe without parallax, so a revisit must match the near scene as well.
            if estimate.features.get("far_fraction", 0.0) > MAX_FAR_FRACTION:
                min_inlier_count = len(estimate.matches or ())
        max_ratio = MAX_REVISIT_BASELINE_FRACTION * config.min_baseline
        min_overlap = config.min_overlap + REVISIT_OVERLAP_MARGIN

        def is_revisit(other: int, candidate: EdgeCandidate) -> bool:
            return (
                (candidate.estimate.verdict != Verdict.GOOD or candidate.ratio < max_ratio)
                and candidate.inlier_count >= min_inlier_count
                and pose.is_consistent_with(odometry.apply_edge(other, candidate), since=odometry.poses[other])
                and candidate.score > MIN_REVISIT_SCORE
            )

        max_distance = max(max_ratio, MIN_GOOD_RATIO)
        nearby = odometry.find_overlapping(pose, view.camera, min_overlap, max_distance, MAX_DRIFT_DEPTHS)
        nearby = [other for other in nearby if not tracked_pair or other != tracked_pair.reference]
        revisit = None
        for other in self._iterate_candidates(view, pose, nearby, views):
            matches = match_views(views[other], view, (match_by_flow, match_by_orb))
            if not matches or compute_overlap(views[other], view, matches.homography) <= min_overlap:
                continue
            estimate = classify_matches(views[other], view, matches, classifier)
            if estimate.matches and is_revisit(other, EdgeCandidate(views[other], view, estimate)):
                revisit = Revisit(other, estimate, estimate.matches)
                break
        return RevisitSearch(frame, tracked_pair, classifier, pose, revisit)

    def insert(self, search: RevisitSearch, views: Mapping[int, View]) -> None:
        """Add a searched view as a keyframe. `views` are all that are still buffered."""
        self._odometry.add(search.frame, search.pose)
        for removed_frame in self._odometry.retain(views):
            self._index.remove(removed_frame)

    def _iterate_candidates(
        self, view: View, pose: OdometryPose, nearby: list[int], views: Mapping[int, View]
    ) -> Iterator[int]:
        """Yield the nearest frames by odometry, and then the most similar of the other chains."""
        yield from (frame for frame in nearby[:NEARBY_CANDIDATE_COUNT] if frame in views)
        is_due = (pose.keyframe_index - pose.chain_id) % RETRIEVAL_PERIOD == 0
        if is_due:
            frames = [frame for frame in self._odometry.find_other_chains(pose) if frame in views]
            yield from self._index.rank_views(view, frames, views)[:RETRIEVED_CANDIDATE_COUNT]
