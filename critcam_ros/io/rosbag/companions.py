"""The depth image or second camera's image that is nearest in stamp to each frame of a bag."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice

from critcam_ros.camera.camera_info import get_frame_id, is_rectified, parse_camera_info
from critcam_ros.camera.model import Camera
from critcam_ros.errors import InputError
from critcam_ros.io.companions import Companion, compute_match_tolerance_ns, parse_companion_image
from critcam_ros.io.frames import Frame, WarningHandler
from critcam_ros.io.rosbag.bag import Bag
from critcam_ros.io.rosbag.info_topic import select_info_topic
from critcam_ros.io.rosbag.topic_cursor import TopicCursor
from critcam_ros.io.video.packet_stream import PacketDecoder, is_video_message
from critcam_ros.stamps import get_stamp_ns

_STAMP_HISTORY_LENGTH = 9


class CompanionReader:
    """Reads one image topic. `tolerance_s` is the parameter `companion_tolerance`."""

    def __init__(self, bag: Bag, topic: str, tolerance_s: float, warn: WarningHandler) -> None:
        self.topic = topic
        self._bag = bag
        self._tolerance_s = tolerance_s
        self._warn = warn
        first_messages = [message for _, _, message in islice(bag.read_messages([topic]), _STAMP_HISTORY_LENGTH)]
        if not first_messages:
            raise InputError(f"{topic}: none of its messages is complete")
        first_message = first_messages[0]
        self._first_stamps_ns = list(map(get_stamp_ns, first_messages))
        self.is_video = is_video_message(first_message)
        self._info_selection = select_info_topic(bag, topic, get_frame_id(first_message), is_rectified(topic), False)
        # A CameraInfo that matches only by name, against its frame_id, is likely to be the main camera's.
        is_doubtful = self._info_selection.warning and not self._info_selection.frame_id
        self.info_topic = None if is_doubtful else self._info_selection.topic

    def annotate_frames(self, frames: Iterable[Frame]) -> Iterator[Frame]:
        """Yield each frame, with this topic's nearest image among its companions if that is within the tolerance."""
        cursor = TopicCursor((companion, log_ns, companion.stamp_ns) for companion, log_ns in self._read_companions())
        stamps_ns = deque(self._first_stamps_ns, maxlen=_STAMP_HISTORY_LENGTH)
        previous = None
        for frame in frames:
            for previous in cursor.read_until(frame.log_ns or 0, frame.stamp_ns):
                stamps_ns.append(previous.stamp_ns)
            tolerance_ns = compute_match_tolerance_ns(stamps_ns, self._tolerance_s)
            candidates = filter(None, (previous, cursor.next_item))
            nearest = min(candidates, key=lambda companion: abs(companion.stamp_ns - frame.stamp_ns), default=None)
            is_match = nearest and abs(nearest.stamp_ns - frame.stamp_ns) <= tolerance_ns
            yield replace(frame, companions=(*frame.companions, nearest)) if nearest and is_match else frame

    def _read_companions(self) -> Iterator[tuple[Companion, int]]:
        """Yield each readable image with the log time of the message that completed it."""
        camera = self._read_camera()
        decoder = PacketDecoder(is_live=False)
        log_ns = 0

        def convert_frames(frames: list[Frame]) -> list[tuple[Companion, int]]:
            return [
                (Companion(self.topic, frame.stamp_ns, frame.image, camera), log_ns) for frame in frames if frame.image
            ]

        for _, log_ns, message in self._bag.read_messages([self.topic]):
            try:
                if self.is_video:
                    yield from convert_frames(decoder.decode_message(message))
                else:
                    image = parse_companion_image(message, self.topic)
                    yield Companion(self.topic, get_stamp_ns(message), image, camera), log_ns
            except InputError as error:
                self._warn(f"{self.topic}: {error}; such companions are skipped")
        yield from convert_frames(decoder.flush())

    def _read_camera(self) -> Camera | None:
        for _, _, info in self._bag.read_messages([self.info_topic]) if self.info_topic else ():
            if self._info_selection.accepts(info):
                with suppress(InputError):
                    return parse_camera_info(info, is_rectified(self.topic))
                break
        return None
