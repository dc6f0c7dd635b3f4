"""The topics for RViz. They are rendered only while they have subscribers, at a limited rate, on a worker thread."""

from __future__ import annotations

import time
from collections.abc import Sequence
from typing import NamedTuple

from nav_msgs.msg import Path
from rclpy.node import Node
from sensor_msgs.msg import Image
from std_msgs.msg import Header
from visualization_msgs.msg import MarkerArray

from critcam_ros.classification.pair_classification import classify_matches
from critcam_ros.frontend.view import View
from critcam_ros.gate.results import FrameResult
from critcam_ros.pose_graph.trajectory import Pose
from critcam_ros.ros.background import BackgroundWorker
from critcam_ros.ros.diagnostics.advice import Advice
from critcam_ros.ros.diagnostics.fault_log import FaultLog
from critcam_ros.ros.messages import make_image_message
from critcam_ros.ros.visualization.markers import ORIGIN_POSE, WORLD_FRAME_ID, make_marker_array, make_path_message
from critcam_ros.ros.visualization.odometry_track import OdometryTrack
from critcam_ros.ros.visualization.overlay import draw_overlay, draw_paused_overlay
from critcam_ros.ros.visualization.world_frame import WorldFramePublisher


class _RenderRequest(NamedTuple):
    header: Header
    result: FrameResult
    advice: Advice
    track: OdometryTrack


class Display:
    """Publishes `~/overlay`, `~/markers` and `~/path`."""

    def __init__(self, node: Node, fault_log: FaultLog) -> None:
        self._overlay_publisher = node.create_publisher(Image, "~/overlay", 1)
        self._marker_publisher = node.create_publisher(MarkerArray, "~/markers", 1)
        self._path_publisher = node.create_publisher(Path, "~/path", 1)
        self._worker = BackgroundWorker("display", fault_log)
        self._world_frame = WorldFramePublisher(node)
        self._track = OdometryTrack()
        self._next_render_time_s = 0.0
        self._accepted_request: _RenderRequest | None = None

    def submit_result(self, header: Header, result: FrameResult, advice: Advice, max_rate_hz: float) -> None:
        """Render a frame's result if one is due. An accepted frame has priority, or few keyframes would be shown."""
        self._track = self._track.add_decision(result.decision)
        self._world_frame.set_parent_frame(self._track.frame_id)
        request = _RenderRequest(header, result, advice, self._track)
        if result.decision.accepted:
            self._accepted_request = request
        now_s = time.monotonic()
        if now_s < self._next_render_time_s:
            return
        period_s = 1 / max_rate_hz
        if self._accepted_request and now_s - self._next_render_time_s < period_s:
            request = self._accepted_request
        publishers = (self._overlay_publisher, self._marker_publisher, self._path_publisher)
        if any(publisher.get_subscription_count() for publisher in publishers):
            self._worker.submit_task(self._render_topics, *request)
        self._next_render_time_s = now_s + period_s
        self._accepted_request = None

    def submit_pause(self, header: Header, max_rate_hz: float) -> None:
        """Show that the gate is paused, if an overlay is due. The last verdict would otherwise stay on screen."""
        now_s = time.monotonic()
        if now_s >= self._next_render_time_s and self._overlay_publisher.get_subscription_count():
            self._next_render_time_s = now_s + 1 / max_rate_hz
            self._accepted_request = None
            self._worker.submit_task(self._overlay_publisher.publish, make_image_message(draw_paused_overlay(), header))

    def close(self) -> None:
        self._worker.close()

    def _render_topics(self, header: Header, result: FrameResult, advice: Advice, track: OdometryTrack) -> None:
        if self._overlay_publisher.get_subscription_count():
            image = result.view.image if result.view else None
            regions = result.graph.regions() if result.graph else None
            overlay = draw_overlay(image, result.decision, advice, result.estimate.matches, regions)
            self._overlay_publisher.publish(make_image_message(overlay, header))
        if result.view and self._marker_publisher.get_subscription_count():
            self._marker_publisher.publish(_make_markers(header, result, result.view, track))
        if self._path_publisher.get_subscription_count():
            world_header = _make_world_header(header, track)
            if track.frame_id:
                self._path_publisher.publish(Path(header=world_header, poses=list(track.path)))
            else:
                self._path_publisher.publish(make_path_message(world_header, _get_graph_poses(result)))


def _make_world_header(header: Header, track: OdometryTrack) -> Header:
    return Header(stamp=header.stamp, frame_id=track.frame_id or WORLD_FRAME_ID)


def _get_graph_poses(result: FrameResult) -> Sequence[Pose]:
    return result.graph.trajectory().current_component if result.graph else []


def _make_markers(header: Header, result: FrameResult, view: View, track: OdometryTrack) -> MarkerArray:
    decision = result.decision
    estimate = result.estimate
    if estimate.matches and result.reference_view and not decision.solved:
        # An early exit left the pair unsolved, but its elongated ellipsoids are what shows that it is critical.
        estimate = classify_matches(result.reference_view, view, estimate.matches, result.classifier)
    poses = track.accepted_poses or _get_graph_poses(result)
    # The graph may lag the gate by a keyframe, and the odometry may have had no pose for the reference.
    reference_pose = track.get_reference_pose(decision) or next(
        (pose for pose in poses if pose.frame == decision.reference), poses[-1] if poses else ORIGIN_POSE
    )
    world_header = _make_world_header(header, track)
    measured_pose = track.make_camera_pose(decision) if track.frame_id else None
    return make_marker_array(
        world_header, view.camera, decision.verdict, estimate, reference_pose, poses, measured_pose
    )
