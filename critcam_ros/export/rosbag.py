"""Write a thinned bag: only the accepted frames, their CameraInfo and companions, and the carried topics."""

from __future__ import annotations

import heapq
import math
import sqlite3
import tempfile
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np
from rosbags import rosbag1, rosbag2
from rosbags.rosbag2.metadata import parse_qos

from critcam_ros.camera.camera_info import get_base_topic
from critcam_ros.errors import InputError
from critcam_ros.export.keyframe_images import encode_keyframe
from critcam_ros.export.keyframe_tags import KeyframeTags
from critcam_ros.export.output_files import create_outputs
from critcam_ros.io.rosbag.bag import Bag
from critcam_ros.io.rosbag.frames import BagReader
from critcam_ros.io.rosbag.message_types import find_standard_typestore, load_embedded_typestore
from critcam_ros.io.rosbag.storage import Record, Topic
from critcam_ros.io.sources import Source
from critcam_ros.stamps import get_stamp_ns

TIME_RANGE_MARGIN_NS = 10**9
_COMPRESSED_IMAGE_TYPE = "sensor_msgs/msg/CompressedImage"


def select_topics(source: Source, carried_topics: Sequence[str] = ()) -> list[Topic]:
    """Return the topics of the thinned bag. It raises InputError for an invalid one, so call it before a long run."""
    reader = _get_bag_reader(source)
    companions = [name for companion in reader.companion_readers for name in (companion.topic, companion.info_topic)]
    names = filter(
        None, (reader.topic, reader.info_topic, *companions, *reader.other_companion_topics, *carried_topics)
    )
    topics = {topic.name: topic for topic in map(reader.bag.get_topic, names)}
    for topic in topics.values():
        reader.bag.get_typestore(topic)  # raises for a type without a definition
    if len({topic.encoding for topic in topics.values()}) > 1:
        raise InputError(f"the topics {', '.join(topics)} mix ROS 1 and ROS 2 messages; a thinned bag holds only one")
    return list(topics.values())


def write_thinned_bag(
    source: Source, accepted_frames: Iterable[int], output_path: Path, carried_topics: Sequence[str] = ()
) -> Path:
    """Copy the messages byte for byte into a bag of the input's format. Return its path, with `.bag` for ROS 1.

    The frames of a video topic cannot be decoded on their own, so they become JPEG images on `<topic>/compressed`.
    The bag appears only when it is complete. A failed write raises InputError.
    """
    reader = _get_bag_reader(source)
    bag = reader.bag
    topics = select_topics(source, carried_topics)
    is_ros1 = topics[0].encoding == "ros1"
    if is_ros1:
        output_path = output_path.with_name(output_path.name + ".bag")
    if output_path.exists():
        raise InputError(f"{output_path} exists already; expected a new path")
    # Humble plays version 8, and needs a plugin for MCAP that is not installed by default.
    storage = rosbag2.StoragePlugin.SQLITE3 if ".db3" in bag.files[0].suffixes else rosbag2.StoragePlugin.MCAP
    frame_numbers = set(accepted_frames)
    records = _select_records(
        source, topics, frame_numbers, _find_companion_stamps(source, frame_numbers, carried_topics)
    )
    if reader.is_video:
        jpeg_topic = Topic(get_base_topic(reader.topic) + "/compressed", _COMPRESSED_IMAGE_TYPE, topics[0].encoding)
        topics = [jpeg_topic, *topics[1:]]
        records = heapq.merge(_encode_video_frames(source, frame_numbers, jpeg_topic), records, key=itemgetter(1))
    with create_outputs(output_path.parent) as staging_directory, _link_directory(staging_directory) as directory:
        path = directory / output_path.name
        writer: Any = rosbag1.Writer(path) if is_ros1 else rosbag2.Writer(path, version=8, storage_plugin=storage)
        try:
            with writer:
                connections = {topic.name: _add_connection(writer, bag, topic) for topic in topics}
                for topic, log_ns, data in records:
                    writer.write(connections[topic.name], log_ns, data)
        except sqlite3.Error as error:
            raise InputError(f"cannot write to {output_path}: {error}") from None
    return output_path


@contextmanager
def _link_directory(directory: Path) -> Iterator[Path]:
    """Yield a temporary symbolic link to `directory`.

    rosbags passes the path to SQLite as an unquoted URI, so a `#`, `?` or `%` in it would name another file.
    """
    with tempfile.TemporaryDirectory(prefix="critcam-") as link_directory:
        link = Path(link_directory) / "output"
        link.symlink_to(directory.resolve())
        yield link


def _find_companion_stamps(
    source: Source, frame_numbers: Collection[int], carried_topics: Sequence[str]
) -> dict[str, set[int]]:
    """Return the stamps of these frames' companions, by topic. A video or carried topic is copied whole instead."""
    reader = _get_bag_reader(source)
    topics = {companion.topic for companion in reader.companion_readers if not companion.is_video}
    topics -= {reader.bag.get_topic(name).name for name in carried_topics}
    stamps_ns: dict[str, set[int]] = {topic: set() for topic in topics}
    for frame in source if topics else ():
        for companion in frame.companions:
            if frame.index in frame_numbers and companion.topic in topics:
                stamps_ns[companion.topic].add(companion.stamp_ns)
    return stamps_ns


def _encode_video_frames(source: Source, frame_numbers: Collection[int], topic: Topic) -> Iterator[Record]:
    """Yield a CompressedImage on `topic` for each of these frames of a video topic."""
    reader = _get_bag_reader(source)
    typestore = reader.bag.get_typestore(topic)
    is_ros1 = topic.encoding == "ros1"
    serialize = typestore.serialize_ros1 if is_ros1 else typestore.serialize_cdr
    types: Any = typestore.types
    for frame in source:
        if frame.index in frame_numbers and frame.image:
            stamp = types["builtin_interfaces/msg/Time"](*divmod(frame.stamp_ns, 10**9))
            header = types["std_msgs/msg/Header"](*[frame.index] * is_ros1, stamp, reader.frame_id)
            file = encode_keyframe(frame.image, KeyframeTags())
            data = np.frombuffer(file.raw_content or file.content, np.uint8)
            message = types[topic.message_type](header, "jpeg" if file.suffix == ".jpg" else "png", data)
            yield topic, frame.log_ns or 0, bytes(serialize(message, topic.message_type))


def _select_records(
    source: Source, topics: Sequence[Topic], frame_numbers: Collection[int], companion_stamps_ns: dict[str, set[int]]
) -> Iterator[Record]:
    """Yield the messages of these frames (none of a video) and their companions, and other topics' in the time range.

    A topic that is latched or has a single message is copied regardless of the time range.
    """
    reader = _get_bag_reader(source)
    bag = reader.bag
    start_ns, end_ns = _find_log_time_range(source)
    static_topics = {
        topic.name for topic in topics if topic.message_count == 1 or topic.latched or _is_transient_local(topic)
    }
    image_index = -1
    for topic, log_ns, data in bag.read_records([topic.name for topic in topics]):
        if topic.name == source.topic:
            image_index += 1
            is_selected = image_index - source.skipped_count in frame_numbers and not reader.is_video
        elif topic.name in companion_stamps_ns:
            message = bag.deserialize(topic, data)
            is_selected = message is not None and get_stamp_ns(message) in companion_stamps_ns[topic.name]
        else:
            is_selected = start_ns <= log_ns <= end_ns or topic.name in static_topics
        if is_selected:
            yield topic, log_ns, data


def _find_log_time_range(source: Source) -> tuple[float, float]:
    """Return the log times in nanoseconds that enclose the source's time range, with a margin for interpolation."""
    if source.is_full_range:
        return 0, math.inf
    if _get_bag_reader(source).is_video:  # its frames do not correspond to its messages by index
        frame_times_ns = [frame.log_ns or 0 for frame in source]
        return min(frame_times_ns) - TIME_RANGE_MARGIN_NS, max(frame_times_ns) + TIME_RANGE_MARGIN_NS
    frame_count = sum(1 for _ in source)
    stop_index = source.skipped_count + frame_count
    # The frames just outside the range are included, because the range may start or end in a gap between frames.
    records = _get_bag_reader(source).bag.read_records([source.topic])
    first_index = max(source.skipped_count - 1, 0)
    log_times_ns = [log_ns for _, log_ns, _ in islice(records, first_index, stop_index + 1)]
    end_ns: float = max(log_times_ns)
    if first_index + len(log_times_ns) <= stop_index:  # the images end before the range does
        first_log_ns = log_times_ns[source.skipped_count - first_index]
        end_ns = max(end_ns, first_log_ns + (source.end_s - source.start_s) * 1e9)
    return min(log_times_ns) - TIME_RANGE_MARGIN_NS if source.start_s else 0, end_ns + TIME_RANGE_MARGIN_NS


def _is_transient_local(topic: Topic) -> bool:
    return any(profile.durability.name == "TRANSIENT_LOCAL" for profile in parse_qos(topic.qos))


def _add_connection(writer: Any, bag: Bag, topic: Topic) -> Any:
    """Declare the topic with the type that it was recorded with, because its bytes are copied unchanged."""
    typestore = load_embedded_typestore(topic)
    options: dict[str, Any] = {"offered_qos_profiles": parse_qos(topic.qos)}
    if topic.encoding == "ros1":
        options = {"latching": int(topic.latched)}
    elif typestore and topic.definition:
        options |= {"msgdef": topic.definition, "rihs01": typestore.hash_rihs01(topic.message_type)}
    if typestore is None and (record := next(bag.read_records([topic.name]), None)):
        typestore = find_standard_typestore(topic, record[2])
    typestore = typestore or bag.get_typestore(topic)
    return writer.add_connection(topic.name, topic.message_type, typestore=typestore, **options)


def _get_bag_reader(source: Source) -> BagReader:
    if not isinstance(source.reader, BagReader):
        raise InputError(f"{source.name} is a {source.input_type}; --bag and --carry require a bag")
    return source.reader
