"""The wire format, CDR, of the small messages that the node handles at a high rate.

rclpy converts every field of a message to or from a Python object, which costs several times as much as reading or
writing the needed ones here. Values are aligned to their size, counted from the end of the 4-byte preamble.
"""

from __future__ import annotations

import struct
from collections.abc import Mapping
from functools import lru_cache
from types import SimpleNamespace
from typing import Any

from nav_msgs.msg import Odometry
from rclpy.serialization import deserialize_message
from sensor_msgs.msg import Imu
from std_msgs.msg import Header

PREAMBLE = b"\0\1\0\0"  # little-endian plain CDR
_STAMP = struct.Struct("<iI")
_LENGTH = struct.Struct("<I")
_IMU_FIELDS = struct.Struct("<104x4d")  # skips the orientation; the angular velocity and its first covariance entry
_POSE_FIELDS = struct.Struct("<43d")  # position, orientation and covariance
_STAMP_END = len(PREAMBLE) + _STAMP.size


def strip_stamp(data: bytes) -> bytes:
    """Return what follows the stamp in a serialized message that starts with a header."""
    return data[_STAMP_END:]


def parse_sensor_message(data: bytes, message_type: type) -> Any:
    """Return the message; for an Imu or Odometry, an object with only the fields that `SampleConverter` reads."""
    if message_type not in (Imu, Odometry) or data[:2] != PREAMBLE[:2]:
        return deserialize_message(data, message_type)
    seconds, nanoseconds = _STAMP.unpack_from(data, len(PREAMBLE))
    frame_id, offset = _read_string(data, _STAMP_END)
    header = SimpleNamespace(stamp=SimpleNamespace(sec=seconds, nanosec=nanoseconds), frame_id=frame_id)
    if message_type is Imu:
        x, y, z, variance = _IMU_FIELDS.unpack_from(data, _align_offset(offset, 8))
        velocity = SimpleNamespace(x=x, y=y, z=z)
        return SimpleNamespace(header=header, angular_velocity=velocity, angular_velocity_covariance=(variance,))
    child_frame_id, offset = _read_string(data, _align_offset(offset, 4))
    x, y, z, qx, qy, qz, qw, *covariance = _POSE_FIELDS.unpack_from(data, _align_offset(offset, 8))
    pose = SimpleNamespace(position=SimpleNamespace(x=x, y=y, z=z), orientation=SimpleNamespace(x=qx, y=qy, z=qz, w=qw))
    pose_with_covariance = SimpleNamespace(pose=pose, covariance=covariance)
    return SimpleNamespace(header=header, child_frame_id=child_frame_id, pose=pose_with_covariance)


def serialize_ok_status(header: Header, name: str, message: str, values: Mapping[str, str]) -> bytes:
    """Return a DiagnosticArray with one status of level OK, whose hardware id is the header's frame_id."""
    frame_id = _encode_string(header.frame_id)
    parts = [PREAMBLE, _STAMP.pack(header.stamp.sec, header.stamp.nanosec), frame_id]
    parts += [_LENGTH.pack(1), bytes(4), _encode_string(name), _encode_string(message), frame_id]
    parts.append(_LENGTH.pack(len(values)))
    parts += [_encode_string(text) for pair in values.items() for text in pair]
    return b"".join(parts)


def _align_offset(offset: int, size: int) -> int:
    return offset + (len(PREAMBLE) - offset) % size


def _read_string(data: bytes, offset: int) -> tuple[str, int]:
    """Return the string at `offset`, and the offset of its end. Its length includes a terminating zero."""
    start = offset + _LENGTH.size
    end = start + _LENGTH.unpack_from(data, offset)[0]
    return data[start : end - 1].decode(errors="replace"), end


@lru_cache(maxsize=256)  # the keys and most values repeat
def _encode_string(text: str) -> bytes:
    """Return the string with its length and terminator, padded for the next 4-byte value."""
    content = text.encode()
    return _LENGTH.pack(len(content) + 1) + content + bytes(4 - len(content) % 4)
