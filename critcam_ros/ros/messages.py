"""Conversions between ROS messages and the gate's types."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, TypeAlias

import cv2
import numpy as np
from builtin_interfaces.msg import Time
from cv_bridge import CvBridge
from diagnostic_msgs.msg import DiagnosticArray, KeyValue
from geometry_msgs.msg import Point, Pose, PoseStamped, Quaternion
from sensor_msgs.msg import CameraInfo, CompressedImage, Image
from std_msgs.msg import Header

from critcam_ros.camera.model import Camera
from critcam_ros.gate.decision import Decision, format_value
from critcam_ros.io.pixels import EncodedImage, RawImage, picture_of
from critcam_ros.ros.cdr import serialize_ok_status
from critcam_ros.sensors.status import FramePose
from critcam_ros.stamps import format_stamp

ImageMessage: TypeAlias = Image | CompressedImage

# The encodings that every build of cv_bridge reads correctly, provided they are unpadded and little-endian.
CV_BRIDGE_BYTES_PER_PIXEL = {
    **{"mono8": 1, "mono16": 2, "rgb8": 3, "bgr8": 3, "rgba8": 4, "bgra8": 4},
    **{f"bayer_{pattern}8": 1 for pattern in ("rggb", "bggr", "gbrg", "grbg")},
}
_CV_BRIDGE = CvBridge()


class CvBridgeImage(RawImage):
    """A RawImage whose samples are read by cv_bridge, which does not validate the layout itself."""

    def __init__(self, message: Image) -> None:
        super().__init__(message.data, message.width, message.height, message.step, message.encoding)
        self._samples = _CV_BRIDGE.imgmsg_to_cv2(message).reshape(message.height, message.width, -1)


def parse_image_message(message: ImageMessage, topic: str = "") -> EncodedImage:
    """Return the image in a message, not yet decoded. An invalid layout or encoding raises InputError."""
    is_cv_bridge_compatible = (
        isinstance(message, Image)
        and message.step == message.width * CV_BRIDGE_BYTES_PER_PIXEL.get(message.encoding, 0)
        and len(message.data) == message.step * message.height
        and not message.is_bigendian
    )
    # `picture_of` also refuses mono16 depth images.
    if is_cv_bridge_compatible and not (message.encoding == "mono16" and "depth" in topic.lower()):
        return CvBridgeImage(message)
    return picture_of(message, topic)


def make_header(stamp_ns: int, frame_id: str) -> Header:
    """Return the header of a message that has none of its own."""
    seconds, nanoseconds = divmod(stamp_ns, 10**9)
    return Header(stamp=Time(sec=seconds, nanosec=nanoseconds), frame_id=frame_id)


def make_pose_stamped(pose: FramePose, stamp_ns: int) -> PoseStamped:
    """Return a frame's pose in the odometry's frame."""
    x, y, z = map(float, pose.position)
    qx, qy, qz, qw = map(float, pose.orientation)
    message = Pose(position=Point(x=x, y=y, z=z), orientation=Quaternion(x=qx, y=qy, z=qz, w=qw))
    return PoseStamped(header=make_header(stamp_ns, pose.frame_id), pose=message)


def encode_jpeg(pixels: np.ndarray, quality: int) -> bytes:
    """Return the JPEG file of a uint8 image, (height, width) grey or (height, width, 3) BGR."""
    return cv2.imencode(".jpg", pixels, (cv2.IMWRITE_JPEG_QUALITY, quality))[1].tobytes()


def make_jpeg_message(jpeg: bytes, is_colour: bool, header: Header) -> CompressedImage:
    """Return the message of a JPEG file, in compressed_image_transport's format."""
    encoding = "bgr8" if is_colour else "mono8"
    message = CompressedImage(header=header, format=f"{encoding}; jpeg compressed {encoding}")
    message.data.frombytes(jpeg)
    return message


def make_image_message(pixels: np.ndarray, header: Header) -> Image:
    """Return the message of a uint8 image, (height, width) grey or (height, width, 3) BGR."""
    # Some builds of cv_bridge cannot write images with a recent NumPy.
    height, width = pixels.shape[:2]
    encoding = "bgr8" if pixels.ndim == 3 else "mono8"
    message = Image(header=header, height=height, width=width, encoding=encoding, step=pixels[0].nbytes)
    message.data.frombytes(pixels.tobytes())  # assignment to `data` would check each byte in Python
    return message


def make_camera_info(camera: Camera, header: Header) -> CameraInfo:
    """Return the CameraInfo of `camera`, with an identity rectification."""
    pinhole_model = "rational_polynomial" if len(camera.distortion) == 8 else "plumb_bob"
    model = "equidistant" if camera.fisheye else pinhole_model
    coefficient_count = {"equidistant": 4, "plumb_bob": 5, "rational_polynomial": 8}[model]
    return CameraInfo(
        header=header,
        width=camera.width,
        height=camera.height,
        distortion_model=model,
        d=[*camera.distortion, *[0.0] * (coefficient_count - len(camera.distortion))],
        k=camera.matrix.ravel(),
        r=np.eye(3).ravel(),
        p=(camera.matrix @ np.eye(3, 4)).ravel(),
    )


def make_key_values(values: Mapping[str, Any]) -> list[KeyValue]:
    """Return the values of a DiagnosticStatus, formatted as in decisions.csv."""
    return [KeyValue(key=key, value=format_value(value)) for key, value in values.items()]


def parse_key_values(message: DiagnosticArray) -> dict[str, str]:
    """Return the values of the first status in a decision or diagnostics message."""
    return {pair.key: pair.value for pair in message.status[0].values}


def serialize_decision(decision: Decision, header: Header, node_name: str, skipped_count: int) -> bytes:
    """Return the DiagnosticArray for `~/decision`."""
    reference_stamp_ns = decision.reference_stamp_ns
    values = decision.to_row() | {
        "accepted": format_value(decision.accepted),
        "reference_stamp": "" if reference_stamp_ns is None else format_stamp(reference_stamp_ns),
        "skipped": str(skipped_count),
    }
    return serialize_ok_status(header, node_name, f"{decision.action}: {decision.reason}", values)
