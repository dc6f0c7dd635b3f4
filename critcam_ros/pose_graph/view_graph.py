"""An incremental view graph: the vertices, their measured edges and their masks."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Mapping
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

import numpy as np

from critcam_ros.camera.model import Camera
from critcam_ros.classification.classifier import Classifier
from critcam_ros.frontend.view import View
from critcam_ros.pose_graph.angular_velocity import estimate_angular_step
from critcam_ros.pose_graph.edge_refinement import refine_edge
from critcam_ros.pose_graph.edge_scoring import EdgeMeasurement, EdgeWeighting, LeafEdge, TrackedPair, load_edge_model
from critcam_ros.pose_graph.edge_search import EdgeSearcher
from critcam_ros.pose_graph.landmarks import LandmarkTracker
from critcam_ros.pose_graph.recalibration import recalibrate_measurement
from critcam_ros.pose_graph.region_masks import RegionMasks
from critcam_ros.pose_graph.tracks import NodeObservations
from critcam_ros.pose_graph.trajectory import Trajectory
from critcam_ros.pose_graph.view_archive import ViewArchive
from critcam_ros.pose_graph.view_synthesis import Regions

MAX_OFFLINE_MATCH_WINDOW = 1000  # keyframes that an offline graph can match a new one against
MIN_EDGE_WEIGHT = 1e-3  # a weight of 0 could disconnect the graph


class Vertex(NamedTuple):
    frame: int
    stamp_ns: int
    segment: int


class ViewGraph:
    """Refers to views by frame number; the caller stores them and passes them in. Not thread-safe.

    Args:
        keeps_all: Keep every frame and archive its view, and refine the solution with a bundle adjustment.
            Otherwise a frame leaves the graph with its view.
    """

    def __init__(self, keeps_all: bool = False) -> None:
        self._vertices: dict[int, Vertex] = {}
        self._cameras: dict[int, Camera] = {}
        self._measurements: list[tuple[EdgeMeasurement, tuple[Camera, Camera]]] = []  # with the cameras assumed
        self._angular_steps: dict[int, np.ndarray] = {}
        self._landmark_tracker = LandmarkTracker()
        self._searcher = EdgeSearcher(self._landmark_tracker)
        self._masks = RegionMasks()
        self._archive = ViewArchive(self._cameras) if keeps_all else None
        self._views: Mapping[int, View] = {}

    def add_keyframe(self, vertex: Vertex, tracked_pair: TrackedPair | None, classifier: Classifier) -> None:
        """Add a keyframe, whose view was passed to `set_views`, with its edges to earlier ones."""
        view = self._views[vertex.frame]
        edges = self._searcher.add_keyframe(vertex.frame, view, tracked_pair, self._views, classifier)
        self._vertices[vertex.frame] = vertex
        self._cameras[vertex.frame] = view.camera
        self._measurements += [(measurement, candidate.cameras) for candidate, measurement in edges]
        self._masks.add(vertex.frame, view, edges)
        if self._archive is not None:
            if tracked_pair:
                self._angular_steps[vertex.frame] = estimate_angular_step(tracked_pair.candidate)
            self._archive.add(vertex.frame, view)
            if len(self._vertices) > MAX_OFFLINE_MATCH_WINDOW:
                self._searcher.retain(set(islice(reversed(self._vertices), MAX_OFFLINE_MATCH_WINDOW)))

    def add_leaf(self, vertex: Vertex, leaf_edge: LeafEdge) -> None:
        """Add a frame that has no view, with the intrinsics that its reference has now."""
        self._vertices[vertex.frame] = vertex
        self._cameras[vertex.frame] = self._cameras[leaf_edge.measurement.edge.first]
        self._measurements.append(leaf_edge)

    def set_views(self, views: Mapping[int, View]) -> None:
        """Take all views that the caller still stores. Corrected intrinsics also apply to the archived views."""
        for frame, view in views.items():
            assumed_camera = self._cameras.get(frame, view.camera)
            if assumed_camera is not view.camera:
                for other, camera in self._cameras.items():
                    if camera == assumed_camera:
                        self._cameras[other] = views[other].camera if other in views else view.camera
        if self._archive is not None:
            self._views = ChainMap(views, self._archive)  # type: ignore[arg-type]
            return
        self._views = views
        self._searcher.retain(views)
        for frame in self._vertices.keys() - views.keys():
            del self._vertices[frame]
            del self._cameras[frame]
            self._masks.remove(frame)
            self._landmark_tracker.remove(frame)
            self._measurements = [entry for entry in self._measurements if frame not in entry[0].edge.ends]

    def release_features(self) -> None:
        """Free the memory that only matching needs. A later keyframe gets no edge to the present ones."""
        self.set_views({})
        self._searcher = EdgeSearcher(self._landmark_tracker)

    def solve(self, compute_weights: EdgeWeighting | None = None) -> Trajectory:
        """Return the trajectory. `compute_weights` replaces the initial weights of the edges."""
        from critcam_ros.pose_graph.solver import Node, solve_pose_graph  # deferred: it loads SciPy

        cameras = self._cameras
        nodes = [Node(*vertex, 1 / cameras[vertex.frame].focal) for vertex in sorted(self._vertices.values())]
        measurements = []
        for measurement, assumed_cameras in self._measurements:
            edge_cameras = cameras[measurement.edge.first], cameras[measurement.edge.second]
            measurements.append(recalibrate_measurement(measurement, assumed_cameras, edge_cameras))
        observations = {
            frame: NodeObservations(ids, cameras[frame].unproject(pixels), self._angular_steps.get(frame, np.zeros(3)))
            for frame, (ids, pixels) in self._landmark_tracker.landmarks.items()
            if len(ids)
        }
        if self._archive is not None:
            measurements = _refine_first_edges(measurements, observations, cameras)
        if compute_weights:
            measurements = _apply_weights(measurements, self._views, compute_weights)
        return solve_pose_graph(
            nodes, measurements, load_edge_model().reweighting, self._archive is not None, observations
        )

    def get_regions(self, frame: int | None = None) -> Regions | None:
        """Return the image-fixed and moving regions of `frame` (default: the newest); None if it is unknown."""
        return self._masks.get_regions(frame)


def _apply_weights(
    measurements: list[EdgeMeasurement], views: Mapping[int, View], compute_weights: EdgeWeighting
) -> list[EdgeMeasurement]:
    """Return the measurements, with new weights for those that have a relative pose and both views."""
    poses = {
        index: pose
        for index, (_, pose) in enumerate(measurements)
        if pose and pose.first in views and pose.second in views
    }
    weights = compute_weights([measurements[index] for index in poses], views) if poses else ()
    measurements = list(measurements)
    for (index, pose), weight in zip(poses.items(), weights, strict=True):
        weighted_pose = replace(pose, weight=max(float(weight), MIN_EDGE_WEIGHT))
        measurements[index] = EdgeMeasurement(measurements[index].edge, weighted_pose)
    return measurements


def _refine_first_edges(
    measurements: list[EdgeMeasurement], observations: Mapping[int, NodeObservations], cameras: Mapping[int, Camera]
) -> list[EdgeMeasurement]:
    """Return the measurements, with the first edge of each keyframe, usually the gate's, refined by its landmarks."""
    refined_measurements = []
    previous_frame = None
    for edge, pose in measurements:
        if pose and edge.second != previous_frame and edge.first in observations and edge.second in observations:
            first = observations[edge.first]
            second = observations[edge.second]
            _, first_indices, second_indices = np.intersect1d(
                first.landmark_ids, second.landmark_ids, assume_unique=True, return_indices=True
            )
            pixel_angle_rad = 1 / cameras[edge.second].focal
            pose = refine_edge(pose, first.bearings[first_indices], second.bearings[second_indices], pixel_angle_rad)
        previous_frame = edge.second
        refined_measurements.append(EdgeMeasurement(edge, pose))
    return refined_measurements
