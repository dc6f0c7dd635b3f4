"""ROS 1 bags of format 2.0, as specified at wiki.ros.org/Bags/Format/2.0."""

from __future__ import annotations

import struct
from collections.abc import Container, Iterator
from typing import BinaryIO

from critcam_ros.errors import InputError
from critcam_ros.io.rosbag.storage import (
    MAX_RECORD_BYTES,
    CorruptRecordError,
    Record,
    RecordFile,
    Topic,
    normalize_type_name,
    read_exactly,
    read_length_prefixed,
)

_OP_MESSAGE = b"\x02"
_OP_CHUNK = b"\x05"
_OP_CHUNK_INFO = b"\x06"
_OP_CONNECTION = b"\x07"
_LENGTH = struct.Struct("<I")


class Ros1File(RecordFile):
    magic = b"#ROSBAG V2.0\n"

    def _read_index(self, file: BinaryIO) -> None:
        bag_header = _parse_fields(read_length_prefixed(file))
        if bag_header.get(b"encryptor"):
            raise InputError(f"{self._path} is encrypted: run `rosbag decrypt` first")
        index_offset = _parse_integer(bag_header[b"index_pos"])
        record_count = _parse_integer(bag_header[b"conn_count"]) + _parse_integer(bag_header[b"chunk_count"])
        if not 0 < index_offset <= self._file_bytes:
            self._report_data_loss()
            raise CorruptRecordError
        file.seek(index_offset)
        try:
            for _ in range(record_count):
                header = _parse_fields(read_length_prefixed(file))
                data = read_length_prefixed(file)
                if header[b"op"] == _OP_CONNECTION:
                    self._register_connection(header, data)
                elif header[b"op"] == _OP_CHUNK_INFO:
                    for connection_id, message_count in struct.iter_unpack("<II", data):
                        self._topics_by_id[connection_id].message_count += message_count
        except (CorruptRecordError, struct.error):
            self._report_data_loss()
            raise

    def _scan_records(
        self, stream: BinaryIO, end: int, topic_names: Container[str], in_chunk: bool = False
    ) -> Iterator[Record]:
        while stream.tell() < end:
            header = _parse_fields(read_length_prefixed(stream))
            (length,) = _LENGTH.unpack(stream.read(_LENGTH.size))
            opcode = header[b"op"]
            record_end = stream.tell() + length
            if opcode == _OP_CHUNK and not in_chunk:
                if length:
                    uncompressed_bytes = _parse_integer(header[b"size"])
                else:  # the recorder writes a chunk's lengths only when it closes the chunk
                    record_end = end
                    uncompressed_bytes = MAX_RECORD_BYTES
                compression = header[b"compression"].decode()
                yield from self._scan_chunk(stream, record_end, compression, uncompressed_bytes, topic_names)
            if record_end > end:
                raise CorruptRecordError
            if opcode == _OP_MESSAGE:
                topic = self._topics_by_id[_parse_integer(header[b"conn"])]
                seconds, nanoseconds = struct.unpack("<II", header[b"time"])
                log_ns = seconds * 10**9 + nanoseconds
                yield topic, log_ns, read_exactly(stream, length) if topic.name in topic_names else b""
            elif opcode == _OP_CONNECTION:
                self._register_connection(header, read_exactly(stream, length))
            stream.seek(record_end)

    def _register_connection(self, header: dict[bytes, bytes], data: bytes) -> None:
        fields = _parse_fields(data)
        message_type = normalize_type_name(fields[b"type"].decode())
        definition = fields[b"message_definition"].decode(errors="replace")
        is_latched = fields.get(b"latching") == b"1"
        topic = Topic(header[b"topic"].decode(), message_type, "ros1", definition, latched=is_latched)
        self._topics_by_id.setdefault(_parse_integer(header[b"conn"]), topic)


def _parse_fields(header: bytes) -> dict[bytes, bytes]:
    """Return the values of a sequence of length-prefixed `name=value` fields, by name."""
    fields = {}
    end = 0
    while end < len(header):
        start = end + _LENGTH.size
        end = start + _LENGTH.unpack_from(header, end)[0]
        name, separator, value = header[start:end].partition(b"=")
        if not separator:
            raise CorruptRecordError
        fields[name] = value
    return fields


def _parse_integer(data: bytes) -> int:
    return int.from_bytes(data, "little")
