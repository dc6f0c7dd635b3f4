"""MCAP files, as specified at mcap.dev/spec."""

from __future__ import annotations

import io
import struct
from collections.abc import Container, Iterator
from pathlib import Path
from typing import BinaryIO

from critcam_ros.io.frames import WarningHandler
from critcam_ros.io.rosbag.storage import (
    CorruptRecordError,
    Record,
    RecordFile,
    Topic,
    normalize_type_name,
    read_exactly,
    read_length_prefixed,
)

_OP_FOOTER = 0x02
_OP_SCHEMA = 0x03
_OP_CHANNEL = 0x04
_OP_MESSAGE = 0x05
_OP_CHUNK = 0x06
_OP_STATISTICS = 0x0B
_RECORD_HEADER = struct.Struct("<BQ")  # opcode, length
_MESSAGE_HEADER = struct.Struct("<H4xQ8x")  # channel id, log time
_CHUNK_HEADER = struct.Struct("<16xQ4x")  # uncompressed size
_FOOTER = struct.Struct("<B8xQ12x8s")  # opcode, summary offset, magic
_CHANNEL_COUNTS_OFFSET = 42  # in a statistics record


class McapFile(RecordFile):
    magic = b"\x89MCAP0\r\n"

    def __init__(self, path: Path, warn: WarningHandler) -> None:
        super().__init__(path, warn)
        self._schemas_by_id = {0: ("", "")}  # the message type and its definition; id 0 means no schema
        self._message_counts_by_channel: dict[int, int] = {}

    def _read_index(self, file: BinaryIO) -> None:
        file.seek(max(self._file_bytes - _FOOTER.size, 0))
        opcode, summary_offset, magic = _FOOTER.unpack(file.read())
        if opcode != _OP_FOOTER or magic != self.magic or not 0 < summary_offset < self._file_bytes:
            raise CorruptRecordError
        file.seek(summary_offset)
        has_messages = any(self._scan_records(file, self._file_bytes, ()))  # a valid summary has none
        if has_messages or not self._message_counts_by_channel:
            raise CorruptRecordError
        for channel_id, message_count in self._message_counts_by_channel.items():
            self._topics_by_id[channel_id].message_count = message_count

    def _scan_records(
        self, stream: BinaryIO, end: int, topic_names: Container[str], in_chunk: bool = False
    ) -> Iterator[Record]:
        while stream.tell() < end:
            opcode, length = _RECORD_HEADER.unpack(stream.read(_RECORD_HEADER.size))
            record_end = stream.tell() + length
            if opcode == _OP_FOOTER:
                return
            if opcode == _OP_CHUNK and not in_chunk:
                (uncompressed_bytes,) = _CHUNK_HEADER.unpack(stream.read(_CHUNK_HEADER.size))
                compression = read_length_prefixed(stream).decode()
                stream.seek(8, io.SEEK_CUR)  # the compressed size
                yield from self._scan_chunk(stream, record_end, compression, uncompressed_bytes, topic_names)
            if record_end > end or not opcode:
                raise CorruptRecordError
            if opcode == _OP_MESSAGE:
                channel_id, log_ns = _MESSAGE_HEADER.unpack(stream.read(_MESSAGE_HEADER.size))
                topic = self._topics_by_id[channel_id]
                data_bytes = length - _MESSAGE_HEADER.size
                yield topic, log_ns, read_exactly(stream, data_bytes) if topic.name in topic_names else b""
            elif opcode == _OP_SCHEMA:
                self._register_schema(io.BytesIO(read_exactly(stream, length)))
            elif opcode == _OP_CHANNEL:
                self._register_channel(io.BytesIO(read_exactly(stream, length)))
            elif opcode == _OP_STATISTICS:
                channel_counts = read_length_prefixed(io.BytesIO(read_exactly(stream, length)[_CHANNEL_COUNTS_OFFSET:]))
                self._message_counts_by_channel = dict(struct.iter_unpack("<HQ", channel_counts))
            stream.seek(record_end)
        if not in_chunk:  # the footer is missing
            raise CorruptRecordError

    def _register_schema(self, record: BinaryIO) -> None:
        (schema_id,) = struct.unpack("<H", record.read(2))
        name, _, definition = (read_length_prefixed(record).decode(errors="replace") for _ in range(3))
        self._schemas_by_id[schema_id] = normalize_type_name(name), definition

    def _register_channel(self, record: BinaryIO) -> None:
        channel_id, schema_id = struct.unpack("<HH", record.read(4))
        name = read_length_prefixed(record).decode()
        encoding = read_length_prefixed(record).decode()
        metadata = _parse_string_map(read_length_prefixed(record))
        message_type, definition = self._schemas_by_id[schema_id]
        qos = metadata.get(b"offered_qos_profiles", "")
        topic = Topic(name, message_type, encoding, definition, qos, latched=metadata.get(b"latching") == "1")
        self._topics_by_id.setdefault(channel_id, topic)


def _parse_string_map(data: bytes) -> dict[bytes, str]:
    stream = io.BytesIO(data)
    entries = {}
    while stream.tell() < len(data):
        key = read_length_prefixed(stream)
        entries[key] = read_length_prefixed(stream).decode()
    return entries
