"""sensor_msgs/CameraInfo, from rclpy or from a bag, by the rules of REP 104."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import Any

from critcam_ros.camera.calibration import Calibration
from critcam_ros.camera.model import Camera
from critcam_ros.camera.plausibility import check_plausibility
from critcam_ros.errors import InputError

TRANSPORT_SUFFIXES = ("/compressed", "/compressedDepth", "/ffmpeg", "/foxglove")  # of image_transport's plugins


def parse_camera_info(info: Any, rectified: bool = False) -> Camera | None:
    """Return the camera of the published images, after `roi` and binning; None if uncalibrated.

    An invalid or implausible calibration raises InputError.
    """
    # ROS 1 names the arrays in upper case.
    k, d, p = (list(getattr(info, name if hasattr(info, "k") else name.upper())) for name in "kdp")
    calibration = Calibration(int(info.width), int(info.height), k, d, info.distortion_model, p)
    camera = Camera.from_calibration(calibration, rectified)
    if camera is None or not camera.width:
        return camera
    check_plausibility(camera)  # before `roi`, which may exclude the principal point
    left = int(info.roi.x_offset)
    top = int(info.roi.y_offset)
    width = int(info.roi.width) or camera.width
    height = int(info.roi.height) or camera.height
    if left + width > camera.width or top + height > camera.height:
        raise InputError(
            f"CameraInfo's roi, {width}x{height} at ({left}, {top}), exceeds its {camera.width}x{camera.height} image"
        )
    binning_x = max(int(info.binning_x), 1)
    binning_y = max(int(info.binning_y), 1)
    return replace(
        camera,
        width=max(width // binning_x, 1),
        height=max(height // binning_y, 1),
        fx=camera.fx / binning_x,
        fy=camera.fy / binning_y,
        cx=(camera.cx - left - (binning_x - 1) / 2) / binning_x,
        cy=(camera.cy - top - (binning_y - 1) / 2) / binning_y,
    )


def is_rectified(topic: str, setting: str = "auto") -> bool:
    """Return whether the images on `topic` are rectified, for a `setting` of `true`, `false` or `auto`.

    `auto` recognizes names such as image_rect, image_rect_color, left/rect/image and image_undistorted.
    """
    if setting != "auto":
        return setting == "true"
    return bool(re.search(r"(?<![a-z])(?<!un_)(?<!non_)(rect|rectified|undistorted)(?![a-z])", topic.lower()))


def get_base_topic(image_topic: str) -> str:
    """Return the name of an image topic without its transport's suffix."""
    return image_topic.rpartition("/")[0] if image_topic.endswith(TRANSPORT_SUFFIXES) else image_topic


def get_info_topic(image_topic: str) -> str:
    """Return the name of the CameraInfo topic in the namespace of `image_topic`."""
    namespace, slash, _ = get_base_topic(image_topic).rpartition("/")
    return f"{namespace}{slash}camera_info"


def list_info_topics(image_topic: str, has_rectified_images: bool) -> list[str]:
    """Return the names that drivers give to the CameraInfo topic of `image_topic`, the most specific first."""
    base_topic = get_base_topic(image_topic)
    namespace, slash, name = base_topic.rpartition("/")
    sibling = get_info_topic(image_topic)
    # left_image_raw has left_camera_info, and image_left has camera_info_left.
    renamed = namespace + slash + re.sub(r"image(_raw|_rect|_color|_mono)*", "camera_info", name)
    names = [
        f"{base_topic}/camera_info",
        renamed if renamed != sibling else base_topic,
        sibling if has_rectified_images else f"{sibling}_raw",  # older ZED drivers: `camera_info` is rectified
        sibling,
        re.sub(r"/image/data$", "/info/camera_info", base_topic),  # the RealSense SDK
    ]
    return [name for name in dict.fromkeys(names) if name != base_topic]


def get_frame_id(message: Any) -> str:
    """Return the frame_id of a message, without the leading slash of ROS 1. A Foxglove message has no header."""
    return getattr(message, "header", message).frame_id.lstrip("/")
