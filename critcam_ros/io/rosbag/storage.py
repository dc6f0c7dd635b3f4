"""Types and functions shared by the MCAP, SQLite and ROS 1 readers.

The files are read sequentially, record by record. The readers of `rosbags` and `mcap` keep an index of all messages
in memory or require the footer, which is missing after a power loss.
"""

from __future__ import annotations

import bz2
import io
import struct
from abc import ABC, abstractmethod
from collections.abc import Container, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, Protocol

from critcam_ros.errors import InputError
from critcam_ros.io.frames import DataLossMessage, WarningHandler

BAG_SUFFIXES = (".bag", ".bag.active", ".mcap", ".db3", ".mcap.zstd", ".db3.zstd")
MAX_RECORD_BYTES = 1 << 30
ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
_ZSTD_READ_BYTES = 1 << 23


@dataclass
class Topic:
    name: str
    message_type: str  # such as sensor_msgs/msg/Image
    encoding: str  # the serialization format: cdr or ros1 for a ROS topic
    definition: str = ""
    qos: str = ""
    latched: bool = False  # ROS 1 only; ROS 2 has the durability in `qos`
    message_count: int = 0

    @property
    def is_readable(self) -> bool:
        """Whether it has messages, in a ROS serialization."""
        return self.message_count > 0 and self.encoding in ("cdr", "ros1")


Record = tuple[Topic, int, bytes]  # the topic, the log time in nanoseconds and the serialized message


class Storage(Protocol):
    """One file of a bag."""

    def read_topics(self) -> list[Topic]:
        """Return the topics with their message counts. Must be called before `read_records`."""

    def read_records(self, topic_names: Container[str]) -> Iterator[Record]:
        """Yield the complete messages of these topics in file order."""


class CorruptRecordError(Exception):
    """The rest of a file or chunk cannot be read."""


_CORRUPTION_ERRORS = (CorruptRecordError, struct.error, KeyError, UnicodeDecodeError)


class RecordFile(ABC):
    """A sequence of records, some of which are chunks of further records: an MCAP file or a ROS 1 bag."""

    magic: bytes

    def __init__(self, path: Path, warn: WarningHandler) -> None:
        self._path = path
        self._warn = warn
        self._file_bytes = path.stat().st_size
        self._topics_by_id: dict[int, Topic] = {}

    def read_topics(self) -> list[Topic]:
        """Return the topics with their message counts, from the index or else by scanning the file."""
        with self._open_file() as file, suppress(*_CORRUPTION_ERRORS):
            self._read_index(file)
            if self._topics_by_id:
                return list(self._topics_by_id.values())
        self._topics_by_id = {}
        for topic, _, _ in self._scan_file(()):
            topic.message_count += 1
        return list(self._topics_by_id.values())

    def read_records(self, topic_names: Container[str]) -> Iterator[Record]:
        """Yield the complete messages of these topics in file order."""
        return (record for record in self._scan_file(topic_names) if record[0].name in topic_names)

    @abstractmethod
    def _read_index(self, file: BinaryIO) -> None:
        """Load the topics and their message counts from the end of the file, or raise CorruptRecordError."""

    @abstractmethod
    def _scan_records(
        self, stream: BinaryIO, end: int, topic_names: Container[str], in_chunk: bool = False
    ) -> Iterator[Record]:
        """Yield every complete message before offset `end`. Its data is empty unless its topic is in `topic_names`."""

    def _scan_file(self, topic_names: Container[str]) -> Iterator[Record]:
        with self._open_file() as file:
            try:
                yield from self._scan_records(file, self._file_bytes, topic_names)
            except _CORRUPTION_ERRORS:
                self._report_data_loss()

    def _scan_chunk(
        self, file: BinaryIO, end: int, compression: str, uncompressed_bytes: int, topic_names: Container[str]
    ) -> Iterator[Record]:
        """Yield the messages between the file position and `end`. Corruption loses only the rest of this chunk."""
        end = min(end, self._file_bytes)
        try:
            if compression in ("", "none"):
                yield from self._scan_records(file, end, topic_names, in_chunk=True)
            else:
                compressed = read_exactly(file, min(end - file.tell(), MAX_RECORD_BYTES))
                data = decompress_partial(compressed, compression, uncompressed_bytes)
                del compressed  # the generator would keep it until the last message has been consumed
                yield from self._scan_records(io.BytesIO(data), len(data), topic_names, in_chunk=True)
                if len(data) < uncompressed_bytes:
                    raise CorruptRecordError
        except _CORRUPTION_ERRORS:
            self._report_data_loss()
        file.seek(end)

    def _report_data_loss(self) -> None:
        self._warn(format_data_loss(self._path))

    def _open_file(self) -> BinaryIO:
        """Return the file, positioned after its magic bytes."""
        file = self._path.open("rb")
        if not self.magic.startswith(file.read(len(self.magic))):
            file.close()
            raise InputError(format_wrong_magic(self._path))
        return file


def format_data_loss(path: Path) -> DataLossMessage:
    """Return the warning for a file that can be read only in part."""
    return DataLossMessage(f"{path.name} is truncated or corrupt: only its complete messages are read")


def format_wrong_magic(path: Path) -> str:
    """Return the error message for a file whose content does not match its suffix."""
    return f"{path} does not begin with the magic bytes of a {path.suffix} file"


def is_bag(path: Path) -> bool:
    """Return whether the file's name is that of a bag file or of a bag's metadata."""
    return path.name == "metadata.yaml" or path.name.lower().endswith(BAG_SUFFIXES)


def list_bag_files(directory: Path) -> list[Path]:
    """Return the files of a split bag, unsorted. A decompressed copy left by `ros2 bag play` replaces its .zstd."""
    names = {path.name for path in directory.iterdir() if path.is_file() and not path.name.startswith(".")}
    return [
        directory / name
        for name in names
        if name.endswith(BAG_SUFFIXES)
        and not name.endswith(".orig.bag")  # left by `rosbag reindex`
        and not (name.endswith(".zstd") and name.removesuffix(".zstd") in names)
    ]


def read_exactly(stream: BinaryIO, byte_count: int) -> bytes:
    """Return the next `byte_count` bytes, or raise CorruptRecordError."""
    if not 0 <= byte_count <= MAX_RECORD_BYTES or len(data := stream.read(byte_count)) < byte_count:
        raise CorruptRecordError
    return data


def read_length_prefixed(stream: BinaryIO) -> bytes:
    """Return the bytes that follow a little-endian uint32 length."""
    return read_exactly(stream, int.from_bytes(read_exactly(stream, 4), "little"))


def decompress_partial(data: bytes, compression: str, max_bytes: int = MAX_RECORD_BYTES) -> bytes:
    """Return the decodable prefix, of at most `max_bytes`, of zstd, lz4 or bz2 data that may be truncated."""
    import lz4.frame
    import zstandard

    max_bytes = min(max_bytes, MAX_RECORD_BYTES)
    try:
        if compression == "zstd":
            reader = zstandard.ZstdDecompressor().stream_reader(
                io.BytesIO(data), len(data) + 1, read_across_frames=True
            )
            blocks = []
            remaining_bytes = max_bytes
            while remaining_bytes > 0 and (block := reader.read(min(remaining_bytes, _ZSTD_READ_BYTES))):
                blocks.append(block)
                remaining_bytes -= len(block)
            return b"".join(blocks)
        if compression == "lz4":
            return lz4.frame.LZ4FrameDecompressor().decompress(data, max_bytes)
        if compression == "bz2":
            return bz2.BZ2Decompressor().decompress(data, max_bytes)
    except (zstandard.ZstdError, RuntimeError, OSError):
        raise CorruptRecordError from None
    raise InputError(f"the compression {compression[:20]!r} is not supported; expected zstd, lz4 or bz2")


def normalize_type_name(name: str) -> str:
    """Return a message type's name in the ROS 2 form, package/msg/Type."""
    return name.replace("/", "/msg/") if name.count("/") == 1 else name
