"""The image subscription. It turns raw images, compressed images and video packets into frames."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from rclpy.node import Node
from sensor_msgs.msg import CompressedImage, Image
from std_msgs.msg import Header

from critcam_ros.camera.camera_info import TRANSPORT_SUFFIXES
from critcam_ros.errors import InputError
from critcam_ros.io.frames import Frame
from critcam_ros.io.video.packet_stream import VIDEO_MESSAGE_TYPES, PacketDecoder, is_video_message
from critcam_ros.ros.diagnostics.fault_log import FaultLog
from critcam_ros.ros.messages import ImageMessage, make_header, parse_image_message
from critcam_ros.ros.subscription import AutoQosSubscription
from critcam_ros.stamps import get_stamp_ns

STILL_IMAGE_TYPES = ("sensor_msgs/msg/Image", "sensor_msgs/msg/CompressedImage")
IMAGE_TYPES = (*STILL_IMAGE_TYPES, *VIDEO_MESSAGE_TYPES)
MIN_COMPRESSED_QUEUE_DEPTH = 120  # a video packet that DDS drops costs all frames up to the next intra frame
INTRA_FRAME_TIMEOUT_S = 3.0


class ReceivedFrame(NamedTuple):
    header: Header
    frame: Frame
    message: ImageMessage | None  # None for video, whose packets do not open by themselves
    arrival_time_s: float  # monotonic


class ImageInput:
    """Passes the frames of all queued messages to `callback`, as an iterator that decodes them one by one."""

    def __init__(
        self, node: Node, topic: str, queue_depth: int, callback: Callable[[Iterator[ReceivedFrame]], None]
    ) -> None:
        self._callback = callback
        self._decoder = PacketDecoder()
        self._video_frame_id = ""
        self._held_stamp_ns: int | None = None  # the newest stamp of a packet whose frame the decoder still holds
        self._first_packet_time_s: float | None = None
        self.arrival_time_s = time.monotonic()  # of the latest message; initially the start of the node
        topics = [topic]
        if not topic.endswith(TRANSPORT_SUFFIXES):
            topics += [topic + suffix for suffix in TRANSPORT_SUFFIXES if suffix != "/compressedDepth"]
        self.subscription = AutoQosSubscription(
            node,
            topics,
            IMAGE_TYPES,
            self._receive_messages,
            lambda message_type: queue_depth if message_type is Image else max(queue_depth, MIN_COMPRESSED_QUEUE_DEPTH),
        )
        self.subscription.subscribe_to_default(CompressedImage if topic.endswith("/compressed") else Image)

    def flush_video(self) -> None:
        """Deliver the frames that the decoder holds for reordering. It then needs an intra frame to continue."""
        if self._held_stamp_ns is not None and not self._decoder.awaits_intra_frame:
            self._held_stamp_ns = None
            self._first_packet_time_s = None
            self._callback(map(self._wrap_video_frame, self._decoder.flush()))

    def report_status(self, fault_log: FaultLog) -> None:
        """Report a video stream that has given no frame since its start or a flush. To be called periodically."""
        start_time_s = self._first_packet_time_s
        has_timed_out = start_time_s and time.monotonic() - start_time_s > INTRA_FRAME_TIMEOUT_S
        if has_timed_out and self._decoder.awaits_intra_frame:
            message = f"waiting for an intra frame with SPS and PPS on {self.subscription.topic}"
            fault_log.report_warning("video start", f"{message}; make the encoder repeat them every second")
        else:
            fault_log.clear_fault("video start")

    def _receive_messages(self, messages: list[Any]) -> None:
        self.arrival_time_s = time.monotonic()
        self._callback(frame for message in messages for frame in self._read_frames(message))

    def _read_frames(self, message: Any) -> list[ReceivedFrame]:
        stamp_ns = get_stamp_ns(message)
        header = message.header if hasattr(message, "header") else make_header(stamp_ns, message.frame_id)
        try:
            if is_video_message(message):
                return self._decode_packet(message, stamp_ns, header.frame_id)
            self._first_packet_time_s = None
            frame = Frame(stamp_ns, parse_image_message(message, self.subscription.topic))
        except Exception as error:  # a bug in a decoder must not stop the node, and with it the recording
            cause = str(error) if isinstance(error, InputError) else f"internal error, please report it: {error!r}"
            return [ReceivedFrame(header, Frame(stamp_ns, None, error=cause), None, self.arrival_time_s)]
        return [ReceivedFrame(header, frame, message, self.arrival_time_s)]

    def _decode_packet(self, message: Any, stamp_ns: int, frame_id: str) -> list[ReceivedFrame]:
        frames = self._decoder.decode_message(message)
        self._video_frame_id = frame_id
        self._first_packet_time_s = self._first_packet_time_s or self.arrival_time_s
        held_stamp_ns = max(stamp_ns, self._held_stamp_ns or stamp_ns)
        self._held_stamp_ns = None if frames and frames[-1].stamp_ns in (stamp_ns, held_stamp_ns) else held_stamp_ns
        return [self._wrap_video_frame(frame) for frame in frames]

    def _wrap_video_frame(self, frame: Frame) -> ReceivedFrame:
        return ReceivedFrame(make_header(frame.stamp_ns, self._video_frame_id), frame, None, self.arrival_time_s)
