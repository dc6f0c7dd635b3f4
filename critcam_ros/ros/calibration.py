"""Subscribes to CameraInfo, and selects each frame's camera."""

from __future__ import annotations

from collections import deque
from copy import copy
from typing import Any

from rclpy.node import Node
from rclpy.serialization import deserialize_message
from sensor_msgs.msg import CameraInfo
from std_msgs.msg import Header

from critcam_ros.camera.camera_info import get_frame_id, get_info_topic, list_info_topics, parse_camera_info
from critcam_ros.camera.model import Camera
from critcam_ros.camera.selection import CameraSelector
from critcam_ros.errors import InputError
from critcam_ros.ros.cdr import strip_stamp
from critcam_ros.ros.diagnostics.fault_log import FaultLog
from critcam_ros.ros.messages import make_camera_info
from critcam_ros.ros.subscription import AutoQosSubscription
from critcam_ros.stamps import get_stamp_ns

MAX_LEAD_NS = 10 * 10**9  # a CameraInfo that is further ahead of the images uses another clock


class CalibrationSource:
    """Applies a CameraSelector to the CameraInfo that is valid at each frame's stamp.

    The node's `camera_info` topic, remapped or not, is a candidate unless `is_companion`.
    """

    def __init__(
        self,
        node: Node,
        image_topic: str,
        selector: CameraSelector,
        queue_depth: int,
        fault_log: FaultLog,
        is_companion: bool = False,
    ) -> None:
        self.selector = selector
        self._fault_log = fault_log
        self._fault_category = f"calibration of {image_topic}"
        # The message in effect, then the pending ones. Each differs from its predecessor.
        self._infos: deque[CameraInfo] = deque(maxlen=queue_depth)
        self._latest_info_key = b""
        self._latest_content = b""  # serialized; its padding is arbitrary, so it can differ although the key does not
        self._image_size: tuple[int, int] | None = None  # of the latest image
        self._camera: Camera | None = None  # of the latest image
        self._error = ""  # why the calibration does not apply to the latest image
        self._is_stale = True
        self._image_frame_id = ""  # of the latest image
        topics = list_info_topics(image_topic, selector.is_rectified)
        default_topic = get_info_topic(image_topic)
        if not is_companion:
            info_topic = node.resolve_topic_name("camera_info")
            topics.append(info_topic)
            if info_topic != node.resolve_topic_name("camera_info", only_expand=True):
                topics = [info_topic]
                default_topic = info_topic
        self.subscription = AutoQosSubscription(
            node,
            topics,
            ["sensor_msgs/msg/CameraInfo"],
            self._receive_infos,
            queue_depth,
            accepts_latched=True,
            keeps_topic=False,
            is_polled=True,
            is_raw=True,
        )
        self.subscription.subscribe_to_default(CameraInfo, default_topic)

    @property
    def is_available(self) -> bool:
        """Whether there is a calibration file or a CameraInfo, valid or not."""
        return bool(self.selector.file_camera or self._infos)

    def set_selector(self, selector: CameraSelector) -> None:
        self.selector = selector
        self._is_stale = True

    def select_camera(self, stamp_ns: int, frame_id: str, image_size: tuple[int, int]) -> Camera | None:
        """Return the camera of an image of (width, height) pixels, or None. An invalid calibration is reported."""
        if frame_id != self._image_frame_id:
            self._image_frame_id = frame_id
            self._latest_content = b""
            self._discard_other_cameras()
        self.subscription.drain_queue()
        # A change takes effect at the frame with its stamp, because earlier images may still be queued.
        while len(self._infos) > 1 and not 0 < get_stamp_ns(self._infos[1]) - stamp_ns < MAX_LEAD_NS:
            self._infos.popleft()
            self._is_stale = True
        if self._is_stale or image_size != self._image_size:
            self._update_camera(image_size)
        if self._error:
            self._fault_log.report_warning(self._fault_category, self._error)
        return self._camera

    def make_info_message(self, header: Header) -> CameraInfo | None:
        """Return the CameraInfo to publish with the latest image, or None if that image has no calibration."""
        if not self._camera:
            return None
        if self.selector.file_camera:
            return make_camera_info(self._camera, header)
        info = copy(self._infos[0])
        info.header = Header(stamp=header.stamp, frame_id=info.header.frame_id or header.frame_id)
        return info

    def report_status(self, fov_deg: float) -> dict[str, Any]:
        """Report a guessed focal length as a fault, and return the values for /diagnostics."""
        source = self._get_source_name() if self._camera else "fov_deg" if fov_deg else "guess"
        if source == "guess" and self._image_size:
            cause = self.subscription.error or f"no usable CameraInfo on {self.subscription.topic}"
            message = f"the focal length is a guess ({cause}): set camera_file or fov_deg"
            self._fault_log.report_warning("guess", message)
        return {"calibration": source, "rectified": self.selector.is_rectified}

    def _get_source_name(self) -> str:
        return "camera_file" if self.selector.file_camera else self.subscription.topic

    def _update_camera(self, image_size: tuple[int, int]) -> None:
        self._is_stale = False
        self._image_size = image_size
        self._camera = None
        self._error = ""
        uses_info = self._infos and not self.selector.file_camera  # an invalid CameraInfo must not override the file
        try:
            stream_camera = parse_camera_info(self._infos[0], self.selector.is_rectified) if uses_info else None
            self._camera = self.selector.select_camera(stream_camera, image_size)
        except InputError as error:
            self._error = f"{self._get_source_name()} is not used: {error}"

    def _receive_infos(self, messages: list[bytes]) -> None:
        for data in messages:
            if strip_stamp(data) == self._latest_content:
                continue
            self._latest_content = strip_stamp(data)
            info = deserialize_message(data, CameraInfo)
            if self._infos and self._is_own_info(self._infos[-1]) and not self._is_own_info(info):
                continue  # several cameras publish on this topic
            key = _make_comparison_key(info)
            if key != self._latest_info_key:
                self._latest_info_key = key
                if len(self._infos) in (0, self._infos.maxlen):  # the message in effect changes
                    self._is_stale = True
                self._infos.append(info)

    def _is_own_info(self, info: CameraInfo) -> bool:
        return get_frame_id(info) == self._image_frame_id

    def _discard_other_cameras(self) -> None:
        """Keep only the messages with the images' frame_id, if there are any."""
        if own_infos := list(filter(self._is_own_info, self._infos)):
            self._infos = deque(own_infos, self._infos.maxlen)
            self._latest_info_key = _make_comparison_key(own_infos[-1])
            self._is_stale = True


def _make_comparison_key(info: CameraInfo) -> bytes:
    """Return the content of `info` without its stamp. It is compared as bytes, because NaN differs from itself."""
    roi = (info.roi.x_offset, info.roi.y_offset, info.roi.width, info.roi.height)
    scalars = (info.width, info.height, info.binning_x, info.binning_y, info.distortion_model, info.header.frame_id)
    return b"".join([repr((roi, scalars)).encode(), *(array.tobytes() for array in (info.k, info.r, info.p, info.d))])
