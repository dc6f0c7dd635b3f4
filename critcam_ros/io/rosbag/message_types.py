"""The message types with which a topic was recorded. Standard types differ between ROS distributions."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from typing import Any

from rosbags.typesys import Stores, TypesysError, get_types_from_idl, get_types_from_msg, get_typestore
from rosbags.typesys.store import Typestore

from critcam_ros.io.rosbag.storage import Topic

# rosbag2 stores definitions from Iron on, so a bag without them is most likely from Humble.
_CANDIDATE_STORES_BY_ENCODING = {
    "cdr": (Stores.ROS2_HUMBLE, Stores.ROS2_JAZZY, Stores.LATEST, Stores.ROS2_GALACTIC, Stores.ROS2_FOXY),
    "ros1": (Stores.ROS1_NOETIC,),
}
# The supported types that are in no distribution's standard set, for a bag without definitions.
_FIELDS_BY_MESSAGE_TYPE = {
    "foxglove_msgs/msg/CompressedVideo": (
        "builtin_interfaces/Time timestamp; string frame_id; uint8[] data; string format"
    ),
    "ffmpeg_image_transport_msgs/msg/FFMPEGPacket": (
        "std_msgs/Header header; int32 width; int32 height; string encoding; uint64 pts; uint8 flags; "
        "bool is_bigendian; uint8[] data"
    ),
    "px4_msgs/msg/VehicleOdometry": (  # from PX4 1.14
        "uint64 timestamp; uint64 timestamp_sample; uint8 pose_frame; float32[3] position; float32[4] q; "
        "uint8 velocity_frame; float32[3] velocity; float32[3] angular_velocity; float32[3] position_variance; "
        "float32[3] orientation_variance; float32[3] velocity_variance; uint8 reset_counter; int8 quality"
    ),
}
_load_standard_typestore = cache(get_typestore)


def register_definition(typestore: Typestore, topic: Topic) -> None:
    """Add the types in the topic's definition that `typestore` lacks. An invalid definition is ignored."""
    with suppress(TypesysError):
        for types in _parse_type_definitions(topic):
            typestore.register({name: types[name] for name in types if name not in typestore.fielddefs})


def deserialize_message(typestore: Typestore, topic: Topic, data: bytes) -> Any:
    """Return the deserialized message, or None if `data` does not match the type in `typestore`."""
    deserialize = typestore.deserialize_cdr if topic.encoding == "cdr" else typestore.deserialize_ros1
    try:
        return deserialize(data, topic.message_type)
    except Exception:  # the generated deserializers raise arbitrary exceptions on corrupt data
        return None


def load_embedded_typestore(topic: Topic) -> Typestore | None:
    """Return a typestore of only the bag's own definition; None if that is missing, invalid or incomplete."""
    typestore = get_typestore(Stores.EMPTY)
    register_definition(typestore, topic)
    try:
        typestore.hash_rihs01(topic.message_type)  # visits every nested type
    except (TypesysError, KeyError):
        return None
    return typestore


def find_standard_typestore(topic: Topic, data: bytes) -> Typestore | None:
    """Return the types of the first ROS distribution that can deserialize the message `data`, or None."""
    typestores = map(_load_standard_typestore, _CANDIDATE_STORES_BY_ENCODING[topic.encoding])
    return next((store for store in typestores if deserialize_message(store, topic, data) is not None), None)


def _parse_type_definitions(topic: Topic) -> Iterator[Any]:
    """Yield the types of each section of the topic's IDL definition, or those of its .msg definition."""
    if idl_sections := re.split(r"={80}\nIDL: .*\n", topic.definition)[1:]:
        yield from map(get_types_from_idl, idl_sections)
    elif topic.definition:
        yield get_types_from_msg(topic.definition, topic.message_type)
    elif fields := _FIELDS_BY_MESSAGE_TYPE.get(topic.message_type):
        yield get_types_from_msg(fields.replace("; ", "\n"), topic.message_type)
