"""The frames of a bag's image topic, each with its CameraInfo, GPS fix, motion priors and companions."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

from critcam_ros.camera.camera_info import (
    TRANSPORT_SUFFIXES,
    get_base_topic,
    get_frame_id,
    is_rectified,
    parse_camera_info,
)
from critcam_ros.camera.model import Camera
from critcam_ros.errors import InputError
from critcam_ros.io.frames import Frame, WarningHandler
from critcam_ros.io.pixels import picture_of
from critcam_ros.io.rosbag.bag import Bag
from critcam_ros.io.rosbag.companions import CompanionReader
from critcam_ros.io.rosbag.info_topic import select_info_topic
from critcam_ros.io.rosbag.sensors import BagSensors
from critcam_ros.io.rosbag.storage import Topic
from critcam_ros.io.rosbag.video_topic import VideoTopicDecoder
from critcam_ros.io.sensor_options import SensorOptions
from critcam_ros.io.video.packet_stream import VIDEO_MESSAGE_TYPES, is_video_message
from critcam_ros.stamps import get_stamp_ns

IMAGE_TYPES = ("sensor_msgs/msg/Image", "sensor_msgs/msg/CompressedImage", *VIDEO_MESSAGE_TYPES)
PROBE_FRAME_COUNT = 30  # a topic is refused if none of its first frames holds a supported image
CAMERA_INFO_HISTORY_LENGTH = 100  # exceeds the delay of a video decoder, in frames


class BagReader:
    """Reads one image topic.

    Args:
        paths: The files or directories of one recording.
        topic: The image topic; None for the only one that is not depth or a companion, preferring images to video.
        rectified: `true`, `false`, or `auto` to infer it from the topic name.
        warn: Receives the warnings.
        use_camera_info: False if a calibration file overrides CameraInfo.
        options: The further topics to read.
    """

    def __init__(
        self,
        paths: Sequence[Path],
        topic: str | None,
        rectified: str,
        warn: WarningHandler,
        use_camera_info: bool,
        options: SensorOptions,
    ) -> None:
        self.bag = Bag(paths, warn)
        self._warn = warn
        self._use_camera_info = use_camera_info
        image_topic = self._select_image_topic(topic, options.companions)
        self.topic = image_topic.name
        self.frame_count: int | None = image_topic.message_count
        self._is_rectified = is_rectified(self.topic, rectified)
        # A simulator's first stamp is 0 too, so two stamps are needed to detect an unstamped topic.
        first_images = [image for _, _, image in islice(self.bag.read_messages([self.topic]), 2)]
        self._is_stamped = list(map(get_stamp_ns, first_images)) != [0, 0]
        self.is_video = any(map(is_video_message, first_images))
        if not self.is_video:
            self._check_payload()
        if not self._is_stamped:
            warn(f"the images on {self.topic} have no stamps: using the log times")
        self.frame_id = get_frame_id(first_images[0])
        is_only_camera = len({get_base_topic(topic.name) for topic in self.bag.find_topics(*IMAGE_TYPES)}) == 1
        self._info_selection = select_info_topic(
            self.bag, self.topic, self.frame_id, self._is_rectified, is_only_camera
        )
        self.info_topic = self._info_selection.topic
        if self._info_selection.warning and use_camera_info:
            warn(self._info_selection.warning)
        self.sensors = BagSensors(self.bag, self.frame_id, options, warn)
        self.companion_readers: list[CompanionReader] = []
        self.other_companion_topics: list[str] = []  # not images, so only a thinned bag can hold them
        for name in dict.fromkeys(options.companions):
            self._add_companion(name, options)

    def read_frames(self, skip_ns: int) -> Iterator[Frame]:
        """Yield every frame, whatever `skip_ns` is."""
        frames = self.sensors.annotate_frames(self._read_calibrated_frames())
        for companion_reader in self.companion_readers:
            frames = companion_reader.annotate_frames(frames)
        return frames

    def _read_calibrated_frames(self) -> Iterator[Frame]:
        """Yield the frames one message late, because a frame's CameraInfo is often logged just after it."""
        info_topics = [self.info_topic] if self.info_topic and self._use_camera_info else []
        infos = (info for _, _, info in self.bag.read_messages(info_topics) if self._info_selection.accepts(info))
        first_info = next(infos, None) if info_topics else None
        latest_camera = self._parse_camera(first_info) if first_info else None  # applies to earlier frames too
        recent_cameras: deque[tuple[int, Camera | None]] = deque(maxlen=CAMERA_INFO_HISTORY_LENGTH)
        pending_frame: Frame | None = None
        for item in self._read_frames_and_infos(info_topics):
            if isinstance(item, Frame):
                if pending_frame:
                    yield pending_frame
                pending_frame = replace(item, camera=dict(recent_cameras).get(item.stamp_ns, latest_camera))
            elif self._info_selection.accepts(item):
                latest_camera = self._parse_camera(item) or latest_camera
                recent_cameras.append((get_stamp_ns(item), latest_camera))
                if pending_frame and pending_frame.stamp_ns == get_stamp_ns(item):
                    pending_frame = replace(pending_frame, camera=latest_camera)
        if pending_frame:
            yield pending_frame

    def _read_frames_and_infos(self, info_topics: Sequence[str]) -> Iterator[Any]:
        """Yield the frames, with their log times, and the CameraInfo messages, in file order."""
        video = VideoTopicDecoder(self.topic, self._warn) if self.is_video else None
        latency_ns = 0
        for topic, log_ns, data in self.bag.read_records([self.topic, *info_topics]):
            message = self.bag.deserialize(topic, data)
            if topic.name != self.topic:
                yield from [] if message is None else [message]
            elif video:
                yield from video.decode_message(message, log_ns, self._is_stamped)
            else:
                # A corrupt message has no stamp: estimate it from the log time and the previous frame's latency.
                frame = self._make_frame(message, log_ns - latency_ns)
                latency_ns = log_ns - frame.stamp_ns
                yield replace(frame, log_ns=log_ns)
        if video:
            yield from video.flush()

    def _add_companion(self, name: str, options: SensorOptions) -> None:
        if image_topics := _match_topics(self.bag.find_topics(*IMAGE_TYPES), name):
            reader = CompanionReader(self.bag, image_topics[0].name, options.companion_tolerance_s, self._warn)
            self.companion_readers.append(reader)
            return
        try:
            self.other_companion_topics.append(self.bag.get_topic(name).name)
        except InputError as error:
            if name not in options.optional_topics:
                raise
            self._warn(str(error))
        else:
            self._warn(f"the companion {name} holds no images: only a thinned bag (--bag) keeps it")

    def _make_frame(self, message: Any, default_stamp_ns: int) -> Frame:
        if message is None:
            return Frame(default_stamp_ns, None, error="the message is corrupt")
        stamp_ns = get_stamp_ns(message) if self._is_stamped else default_stamp_ns
        try:
            return Frame(stamp_ns, picture_of(message, self.topic))
        except InputError as error:
            return Frame(stamp_ns, None, error=str(error))

    def _parse_camera(self, info: Any) -> Camera | None:
        try:
            return parse_camera_info(info, self._is_rectified)
        except InputError as error:
            self._warn(f"{self.info_topic} is ignored: {error}")
            return None

    def _select_image_topic(self, name: str | None, companions: Sequence[str]) -> Topic:
        image_topics = self.bag.find_topics(*IMAGE_TYPES)
        if not image_topics:
            types = {
                f"{topic.message_type} ({topic.encoding})" for topic in self.bag.topics.values() if topic.message_count
            }
            contents = f"only {', '.join(sorted(types))}" if types else "nor any other complete message"
            raise InputError(f"{self.bag.name} holds no ROS Image or CompressedImage and no video, {contents}")
        if name:
            candidates = _match_topics(image_topics, name)
        else:
            companion_topics = [topic for companion in companions for topic in _match_topics(image_topics, companion)]
            image_topics = [topic for topic in image_topics if topic not in companion_topics] or image_topics
            candidates = [topic for topic in image_topics if "depth" not in topic.name.lower()] or image_topics
            candidates = [topic for topic in candidates if topic.message_type not in VIDEO_MESSAGE_TYPES] or candidates
        if len(candidates) != 1:
            choices = ", ".join(f"{topic.name} ({topic.message_count})" for topic in image_topics)
            cause = f"no images on {name}" if name else "several image topics"
            raise InputError(f"{self.bag.name} has {cause}: choose with --topic from {choices}")
        return candidates[0]

    def _check_payload(self) -> None:
        errors = []
        for topic, log_ns, data in islice(self.bag.read_records([self.topic]), PROBE_FRAME_COUNT):
            frame = self._make_frame(self.bag.deserialize(topic, data), log_ns)
            if frame.image:
                return
            errors.append(frame.error)
        raise InputError(f"{self.topic}: {errors[0] if errors else 'none of its messages is complete'}")


def _match_topics(topics: Sequence[Topic], name: str) -> list[Topic]:
    """Return the topic `name`, else its first image_transport variant; empty if there is neither."""
    accepted_names = [name.strip("/") + suffix for suffix in ("", *TRANSPORT_SUFFIXES)]
    return [topic for topic in topics if topic.name.strip("/") in accepted_names][:1]
