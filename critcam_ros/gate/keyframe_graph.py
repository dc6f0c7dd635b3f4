"""The pose graph of a running gate. A live graph is built only when it is read, on the reader's thread."""

from __future__ import annotations

import threading
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from critcam_ros.classification.classifier import Classifier
from critcam_ros.classification.pair_classification import PairEstimate
from critcam_ros.config.gate_config import GateConfig
from critcam_ros.frontend.view import View
from critcam_ros.gate.decision import Decision
from critcam_ros.gate.keyframe_buffer import Keyframe, KeyframeBuffer
from critcam_ros.pose_graph.edge_scoring import EdgeCandidate, EdgeWeighting, LeafEdge, TrackedPair
from critcam_ros.pose_graph.revisits import RevisitDetector, RevisitSearch
from critcam_ros.pose_graph.trajectory import Trajectory
from critcam_ros.pose_graph.view_graph import Vertex, ViewGraph
from critcam_ros.pose_graph.view_synthesis import Regions

CACHED_KEYFRAME_COUNT = 20  # of `from_keyframes`; older ones have their features extracted again


class _PendingKeyframe(NamedTuple):
    vertex: Vertex
    tracked_pair: TrackedPair | None
    classifier: Classifier


class _Snapshot(NamedTuple):
    """What the gate hands over. It is replaced and never changed, so that the gate needs no lock."""

    views: Mapping[int, View]
    keyframes: tuple[_PendingKeyframe, ...]  # those of `views`, in frame order


class KeyframeGraph:
    """`trajectory` and `regions` may be called from any thread; the other methods only from the gate's."""

    def __init__(self) -> None:
        self.keeps_all = False
        self._revisit_detector = RevisitDetector()
        self._snapshot = _Snapshot({}, ())
        self._lock = threading.Lock()  # guards the attributes below
        self._graph = ViewGraph()
        self._applied_snapshot = self._snapshot
        self._newest_frame = -1
        self._trajectory: Trajectory | None = Trajectory()

    @classmethod
    def from_keyframes(cls, keyframes: Iterable[Keyframe], classifier: Classifier) -> KeyframeGraph:
        """Return the complete graph of keyframes that are given in frame order."""
        graph = cls()
        graph.keep_all()
        buffer = KeyframeBuffer()
        for keyframe in keyframes:
            buffer.push(keyframe)
            buffer.evict(CACHED_KEYFRAME_COUNT)
            graph.submit(keyframe, buffer.get_views(), classifier)
        return graph

    def keep_all(self) -> None:
        """For offline use, before the first frame: drop no keyframe, and solve all of them."""
        if not self.keeps_all:
            self.keeps_all = True
            self._graph = ViewGraph(keeps_all=True)

    def search(
        self,
        frame: int,
        view: View,
        reference: Keyframe | None,
        estimate: PairEstimate,
        views: Mapping[int, View],
        classifier: Classifier,
        config: GateConfig,
    ) -> RevisitSearch:
        """Return whether a view revisits one of the buffered `views`. `estimate` is from `reference` to the view."""
        tracked_pair = None
        if reference and estimate.matches:
            tracked_pair = TrackedPair(reference.frame, EdgeCandidate(reference.view, view, estimate))
        return self._revisit_detector.search(frame, view, tracked_pair, views, classifier, config)

    def insert(self, keyframe: Keyframe, search: RevisitSearch, views: Mapping[int, View]) -> None:
        """Add a keyframe that was searched. `views` are the buffer's, which includes the keyframe."""
        self._revisit_detector.insert(search, views)
        self._hand_over(
            views, _PendingKeyframe(_make_vertex(keyframe.decision), search.tracked_pair, search.classifier)
        )

    def submit(self, keyframe: Keyframe, views: Mapping[int, View], classifier: Classifier) -> None:
        """Add a keyframe that was not searched."""
        reference = keyframe.decision.reference
        tracked_pair = None
        if keyframe.judgement and reference is not None and reference in self._snapshot.views:
            candidate = EdgeCandidate(self._snapshot.views[reference], keyframe.view, keyframe.judgement)
            tracked_pair = TrackedPair(reference, candidate)
        self._hand_over(views, _PendingKeyframe(_make_vertex(keyframe.decision), tracked_pair, classifier))

    def update_cameras(self, views: Mapping[int, View]) -> None:
        """Pass on the corrected intrinsics of the buffer's `views`."""
        self._hand_over(views)

    def add_leaf(self, decision: Decision, leaf_edge: LeafEdge) -> None:
        """After the last frame, add a rejected frame by the edge from its reference. It requires `keep_all`."""
        with self._lock:
            self._graph.add_leaf(_make_vertex(decision), leaf_edge)
            self._trajectory = None

    def trajectory(self, compute_weights: EdgeWeighting | None = None) -> Trajectory:
        """Return the solved graph: all keyframes after `keep_all`, else the buffered ones.

        `compute_weights` replaces the initial weights of the synchronization, which come from the edge scores.
        """
        with self._lock:
            self._apply_snapshot()
            if compute_weights:
                return self._graph.solve(compute_weights)
            self._trajectory = self._trajectory or self._graph.solve()
            return self._trajectory

    def regions(self, frame: int | None = None) -> Regions | None:
        """Return the image-fixed and moving regions of keyframe `frame`, by default of the newest."""
        with self._lock:
            self._apply_snapshot()
            return self._graph.get_regions(frame)

    def close(self) -> None:
        """After the last frame, free the memory that only matching needs."""
        if self.keeps_all:
            with self._lock:
                self._snapshot = self._applied_snapshot = _Snapshot({}, ())
                self._revisit_detector = RevisitDetector()
                self._graph.release_features()

    def _hand_over(self, views: Mapping[int, View], *new_keyframes: _PendingKeyframe) -> None:
        pending = [keyframe for keyframe in self._snapshot.keyframes if keyframe.vertex.frame > self._newest_frame]
        self._snapshot = _Snapshot(
            views, (*(keyframe for keyframe in pending if keyframe.vertex.frame in views), *new_keyframes)
        )
        if self.keeps_all:
            with self._lock:
                self._apply_snapshot()

    def _apply_snapshot(self) -> None:
        snapshot = self._snapshot
        if snapshot is not self._applied_snapshot:
            self._applied_snapshot = snapshot
            self._trajectory = None
            self._graph.set_views(snapshot.views)
            for keyframe in snapshot.keyframes:
                if keyframe.vertex.frame > self._newest_frame:
                    self._newest_frame = keyframe.vertex.frame
                    self._graph.add_keyframe(*keyframe)


def _make_vertex(decision: Decision) -> Vertex:
    return Vertex(decision.frame, decision.stamp_ns, decision.segment)
