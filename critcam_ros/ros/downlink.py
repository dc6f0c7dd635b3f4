"""JPEG keyframes under a bandwidth limit, for a weak radio link."""

from __future__ import annotations

import math
import time

import cv2
import numpy as np
from rclpy.node import Node
from sensor_msgs.msg import CompressedImage
from std_msgs.msg import Header

from critcam_ros.io.pixels import EncodedImage
from critcam_ros.ros.background import BackgroundWorker
from critcam_ros.ros.diagnostics.fault_log import FaultLog
from critcam_ros.ros.messages import encode_jpeg, make_jpeg_message

MAX_BURST_S = 2.0  # the capacity of the token bucket, in seconds of bandwidth
JPEG_QUALITY = 70
MIN_WIDTH_PX = 160


class DownlinkPublisher:
    """A token bucket. Each image is downscaled to half of the available bytes, and dropped if it exceeds them all."""

    def __init__(self, node: Node, fault_log: FaultLog) -> None:
        self._publisher = node.create_publisher(CompressedImage, "~/link/compressed", 2)
        self._worker = BackgroundWorker("link", fault_log)
        self._available_bytes = 0.0
        self._refill_time_s = -math.inf
        self._oversized_count = 0
        self.sent_count = 0

    @property
    def dropped_count(self) -> int:
        return self._oversized_count + self._worker.cancelled_count

    def submit_image(self, header: Header, image: EncodedImage, bytes_per_second: int) -> None:
        """Encode and publish `image` in the background, unless `bytes_per_second` is 0 or there is no subscriber."""
        if bytes_per_second and self._publisher.get_subscription_count():
            self._worker.submit_task(self._publish_image, header, image, bytes_per_second)

    def close(self) -> None:
        self._worker.close()

    def _publish_image(self, header: Header, image: EncodedImage, bytes_per_second: int) -> None:
        now_s = time.monotonic()
        refill_bytes = (now_s - self._refill_time_s) * bytes_per_second
        self._available_bytes = min(MAX_BURST_S * bytes_per_second, self._available_bytes + refill_bytes)
        self._refill_time_s = now_s
        pixels = image.decode()
        jpeg = encode_jpeg_within_size(pixels, self._available_bytes / 2)
        if len(jpeg) > self._available_bytes:
            self._oversized_count += 1
            return
        self._available_bytes -= len(jpeg)
        self._publisher.publish(make_jpeg_message(jpeg, pixels.ndim == 3, header))
        self.sent_count += 1


def encode_jpeg_within_size(pixels: np.ndarray, max_bytes: float) -> bytes:
    """Return a JPEG of a (height, width[, 3]) image, downscaled until it fits `max_bytes` or is MIN_WIDTH_PX wide."""
    if pixels.dtype != np.uint8:
        pixels = cv2.normalize(pixels, None, 0, 255, cv2.NORM_MINMAX, cv2.CV_8U)
    while True:
        jpeg = encode_jpeg(pixels, JPEG_QUALITY)
        height, width = pixels.shape[:2]
        if len(jpeg) <= max_bytes or width <= MIN_WIDTH_PX:
            return jpeg
        scaled_width = max(MIN_WIDTH_PX, int(0.9 * width * math.sqrt(max_bytes / len(jpeg))))
        scaled_height = max(1, round(height * scaled_width / width))
        pixels = cv2.resize(pixels, (scaled_width, scaled_height), interpolation=cv2.INTER_AREA)
