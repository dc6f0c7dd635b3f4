"""RViz messages: the two cameras of a pair, the error ellipsoids of its points, and the keyframe path."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from geometry_msgs.msg import Point, PoseStamped, Quaternion, Vector3
from geometry_msgs.msg import Pose as PoseMessage
from nav_msgs.msg import Path
from rclpy.time import Time
from std_msgs.msg import ColorRGBA, Header
from visualization_msgs.msg import Marker, MarkerArray

from critcam_ros.camera.model import Camera
from critcam_ros.classification.pair_classification import PairEstimate
from critcam_ros.classification.verdict import Verdict
from critcam_ros.geometry import rotations
from critcam_ros.geometry.robust import compute_median
from critcam_ros.pose_graph.trajectory import Pose
from critcam_ros.ros.visualization.overlay import VERDICT_COLOURS, WHITE, Colour

WORLD_FRAME_ID = "critcam"
MAX_ELLIPSOID_COUNT = 40
MAHALANOBIS_RADIUS_95 = 2.795  # contains 95% of a three-dimensional Gaussian
# These lengths are in median scene depths. A shorter axis would be invisible; a longer one would occlude the rest.
AXIS_LENGTH_RANGE = (0.006, 1.0)
MAX_POINT_DISTANCE = 3.0
FRUSTUM_DEPTH = 0.1
# The optical frame of a camera at the origin that looks along x, with z up.
ORIGIN_POSE = Pose(0, 0, 0, 0, np.array([[0.0, 0, 1], [-1, 0, 0], [0, -1, 0]]), np.zeros(3), 1.0)


def make_marker_array(
    header: Header,
    camera: Camera,
    verdict: Verdict,
    estimate: PairEstimate,
    reference_pose: Pose,
    keyframe_poses: Sequence[Pose],
    measured_pose: Pose | None = None,
) -> MarkerArray:
    """Return the frusta and ellipsoids of a pair whose first camera is at `reference_pose`, and those of keyframes.

    The second camera is drawn at `measured_pose`, or else where `estimate` puts it.
    """
    colour = VERDICT_COLOURS[verdict]
    frame_pose = reference_pose
    if estimate.rotation is not None:
        frame_pose = replace(frame_pose, rotation=reference_pose.rotation @ estimate.rotation.T)
    # Unused ids are deleted individually, because DELETEALL flickers.
    ellipsoids = [
        Marker(header=header, ns="ellipsoids", id=index, action=Marker.DELETE) for index in range(MAX_ELLIPSOID_COUNT)
    ]
    if (geometry := estimate.geometry) is not None and geometry.inliers.any():
        points = geometry.points[geometry.inliers]
        covariances = geometry.covariances[geometry.inliers]
        scale = reference_pose.depth / compute_median(np.linalg.norm(points, axis=1))
        frame_centre = reference_pose.centre - scale * frame_pose.rotation @ geometry.translation
        frame_pose = replace(frame_pose, centre=frame_centre)
        for marker, index in zip(ellipsoids, _sample_points(points * scale / reference_pose.depth), strict=False):
            centre = reference_pose.centre + scale * reference_pose.rotation @ points[index]
            _set_ellipsoid(marker, centre, scale**2 * covariances[index], reference_pose, colour)
    edges = _compute_frustum_edges(camera)
    frusta = [
        _make_frusta(header, "reference", [reference_pose], edges, WHITE, 0.004),
        _make_frusta(header, "frame", [measured_pose or frame_pose], edges, colour, 0.006),
        _make_frusta(header, "keyframes", keyframe_poses, edges / 2, VERDICT_COLOURS[Verdict.UNKNOWN], 0.002),
    ]
    return MarkerArray(markers=frusta + ellipsoids)


def make_path_message(header: Header, poses: Sequence[Pose]) -> Path:
    """Return the path of the camera's optical frame."""
    stamped_poses = [
        PoseStamped(
            header=Header(stamp=Time(nanoseconds=max(pose.stamp_ns, 0)).to_msg(), frame_id=WORLD_FRAME_ID),
            pose=_make_pose_message(pose.centre, pose.rotation),
        )
        for pose in poses
    ]
    return Path(header=header, poses=stamped_poses)


def _sample_points(points: np.ndarray) -> np.ndarray:
    """Return evenly spaced indices of those (n, 3) points, in median scene depths, within MAX_POINT_DISTANCE."""
    indices = np.flatnonzero(np.linalg.norm(points, axis=1) <= MAX_POINT_DISTANCE)
    return indices[np.linspace(0, len(indices) - 1, min(len(indices), MAX_ELLIPSOID_COUNT)).astype(int)]


def _set_ellipsoid(marker: Marker, centre: np.ndarray, covariance: np.ndarray, pose: Pose, colour: Colour) -> None:
    """`centre` is (3,) in the world frame; `covariance` is (3, 3) in the optical frame of `pose`."""
    if not np.isfinite(covariance).all():
        return
    variances, axes = np.linalg.eigh(covariance)
    axes[:, 0] *= np.linalg.det(axes)  # makes the basis right-handed
    axis_lengths = 2 * MAHALANOBIS_RADIUS_95 * np.sqrt(np.abs(variances))
    x, y, z = np.clip(axis_lengths, *np.multiply(AXIS_LENGTH_RANGE, pose.depth)).tolist()
    marker.action = Marker.ADD
    marker.type = Marker.SPHERE
    marker.pose = _make_pose_message(centre, pose.rotation @ axes)
    marker.scale = Vector3(x=x, y=y, z=z)
    marker.color = _make_rgba(colour, 0.8)


def _compute_frustum_edges(camera: Camera) -> np.ndarray:
    """Return the (16, 3) end points of the frustum's eight edges, in the optical frame."""
    right = camera.width - 1
    bottom = camera.height - 1
    corners = FRUSTUM_DEPTH * camera.unproject(np.array([[0, 0], [right, 0], [right, bottom], [0, bottom]]))
    return np.vstack([corners, np.zeros(3)])[[4, 0, 4, 1, 4, 2, 4, 3, 0, 1, 1, 2, 2, 3, 3, 0]]


def _make_frusta(
    header: Header, namespace: str, poses: Sequence[Pose], edges: np.ndarray, colour: Colour, line_width: float
) -> Marker:
    points = [point for pose in poses for point in (pose.centre + pose.depth * edges @ pose.rotation.T).tolist()]
    return Marker(
        header=header,
        ns=namespace,
        type=Marker.LINE_LIST,
        action=Marker.ADD if poses else Marker.DELETE,
        scale=Vector3(x=line_width * poses[-1].depth if poses else line_width),
        color=_make_rgba(colour, 1.0),
        points=[Point(x=x, y=y, z=z) for x, y, z in points],
    )


def _make_pose_message(position: np.ndarray, rotation: np.ndarray) -> PoseMessage:
    rotation_vector = rotations.to_vector(rotation)
    angle_rad = float(np.linalg.norm(rotation_vector))
    x, y, z = position.tolist()
    qx, qy, qz = (rotation_vector * np.sinc(angle_rad / 2 / np.pi) / 2).tolist()
    orientation = Quaternion(x=qx, y=qy, z=qz, w=float(np.cos(angle_rad / 2)))
    return PoseMessage(position=Point(x=x, y=y, z=z), orientation=orientation)


def _make_rgba(colour: Colour, alpha: float) -> ColorRGBA:
    blue, green, red = (channel / 255 for channel in colour)
    return ColorRGBA(r=red, g=green, b=blue, a=alpha)
