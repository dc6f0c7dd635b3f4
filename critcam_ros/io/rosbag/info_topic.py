"""The choice of the CameraInfo topic that belongs to a bag's image topic."""

from __future__ import annotations

from functools import cache
from itertools import islice
from typing import Any, NamedTuple

from critcam_ros.camera.camera_info import get_frame_id, get_info_topic, list_info_topics
from critcam_ros.io.rosbag.bag import Bag

PROBE_MESSAGE_COUNT = 8  # enough to see each of the cameras that share one topic


class InfoSelection(NamedTuple):
    topic: str | None
    frame_id: str = ""  # if set, messages with another frame_id describe another camera
    warning: str = ""

    def accepts(self, info: Any) -> bool:
        """Return whether a message on `topic` describes the images."""
        return not self.frame_id or get_frame_id(info) in ("", self.frame_id)


def select_info_topic(
    bag: Bag, image_topic: str, image_frame_id: str, is_rectified: bool, is_only_camera: bool
) -> InfoSelection:
    """Return the topic that matches by name, else the only one that matches by frame_id, else the only one."""

    @cache
    def read_frame_ids(topic: str) -> set[str]:
        return {get_frame_id(info) for _, _, info in islice(bag.read_messages([topic]), counts[topic])}

    topics = bag.find_topics("sensor_msgs/msg/CameraInfo")
    counts = {topic.name: min(topic.message_count, PROBE_MESSAGE_COUNT) for topic in topics}
    named_topic = next((name for name in list_info_topics(image_topic, is_rectified) if name in counts), None)

    def has_image_frame_id(topic: str) -> bool:
        return bool(image_frame_id) and image_frame_id in read_frame_ids(topic)

    def describe_conflict(topic: str) -> str:
        frame_ids = read_frame_ids(topic) - {""}
        if not (image_frame_id and frame_ids):
            return ""
        return f"{topic} has the frame_id {min(frame_ids)!r}, but the images have {image_frame_id!r}"

    if named_topic and has_image_frame_id(named_topic):
        is_shared = len(read_frame_ids(named_topic)) > 1
        return InfoSelection(named_topic, image_frame_id if is_shared else "")
    if named_topic and not describe_conflict(named_topic):
        return InfoSelection(named_topic)
    cause = describe_conflict(named_topic) if named_topic else f"there is no {get_info_topic(image_topic)}"
    matching_topics = list(filter(has_image_frame_id, counts))
    if len(matching_topics) == 1 and (is_only_camera or len(counts) > 1):
        (topic,) = matching_topics
        return InfoSelection(topic, image_frame_id, f"{cause}: using {topic}, which has the images' frame_id")
    if named_topic:  # many drivers name the link in one message and its optical frame in the other
        return InfoSelection(named_topic, warning=f"{cause}: it is used; if it is another camera's, give --camera")
    if is_only_camera and len(counts) == 1:
        (topic,) = counts
        if not (conflict := describe_conflict(topic)):
            return InfoSelection(topic, warning=f"{cause}: using {topic}, the only CameraInfo")
        cause = f"{cause}, and {conflict}"
    return InfoSelection(None, warning=f"{cause}: give the calibration with --camera" if counts else "")
