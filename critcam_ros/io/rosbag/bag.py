"""A rosbag2 or ROS 1 bag of one or more files, read without ROS and never modified."""

from __future__ import annotations

import errno
import re
import shutil
import tempfile
import weakref
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from copy import copy
from pathlib import Path
from typing import Any

import zstandard
from rosbags.typesys import Stores, get_typestore
from rosbags.typesys.store import Typestore

from critcam_ros.errors import InputError
from critcam_ros.io.frames import DataLossMessage, WarningHandler, get_natural_sort_key, log_warning
from critcam_ros.io.rosbag.mcap import McapFile
from critcam_ros.io.rosbag.message_types import deserialize_message, register_definition
from critcam_ros.io.rosbag.ros1 import Ros1File
from critcam_ros.io.rosbag.sqlite import SqliteFile
from critcam_ros.io.rosbag.storage import (
    ZSTD_MAGIC,
    CorruptRecordError,
    Record,
    Storage,
    Topic,
    decompress_partial,
    format_data_loss,
    list_bag_files,
)
from critcam_ros.text_files import read_text

MAX_METADATA_SIZE_MIB = 64
_STANDARD_STORES_BY_ENCODING = {"cdr": Stores.ROS2_JAZZY, "ros1": Stores.ROS1_NOETIC}


class Bag:
    """`paths` are bag files, bag directories or metadata.yaml files, which are read in order as one bag."""

    def __init__(self, paths: str | Path | Sequence[Path], warn: WarningHandler = log_warning) -> None:
        input_paths = [Path(paths)] if isinstance(paths, (str, Path)) else list(paths)
        self.name = str(input_paths[0])
        self._warn = warn
        self._temporary_directory = Path(tempfile.mkdtemp(prefix="critcam-"))
        weakref.finalize(self, shutil.rmtree, self._temporary_directory, ignore_errors=True)
        self.files = [file for path in input_paths for file in self._list_files(path)]
        try:
            self._storages = [self._open_storage(file) for file in self.files]
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise
            raise InputError(
                f"cannot unpack {self.name} in {tempfile.gettempdir()}: {error.strerror}; set TMPDIR to a larger disk"
            ) from None
        self._typestores_by_encoding: dict[str, Typestore] = {}
        self.topics: dict[str, Topic] = {}
        for storage in self._storages:
            for topic in storage.read_topics():
                if topic.name in self.topics:
                    self.topics[topic.name].message_count += topic.message_count
                else:
                    self.topics[topic.name] = copy(topic)

    def find_topics(self, *message_types: str) -> list[Topic]:
        """Return the non-empty ROS topics of these types, sorted by name."""
        topics = (topic for _, topic in sorted(self.topics.items()) if topic.message_type in message_types)
        return [topic for topic in topics if topic.is_readable]

    def get_topic(self, name: str) -> Topic:
        """Return the topic of this name, with or without the leading slash."""
        for candidate in (name, "/" + name, name.lstrip("/")):
            if candidate in self.topics:
                return self.topics[candidate]
        raise InputError(f"{self.name} has no topic {name}; its topics: {', '.join(sorted(self.topics)) or 'none'}")

    def read_records(self, topic_names: Collection[str]) -> Iterator[Record]:
        """Yield (topic, log time in nanoseconds, serialized message) for these topics, in file order."""
        name_set = frozenset(topic_names)
        for storage in self._storages:
            for topic, log_ns, data in storage.read_records(name_set):
                if topic.encoding == "cdr" and data[:4] == ZSTD_MAGIC:  # rosbag2's per-message compression
                    with suppress(CorruptRecordError):
                        data = decompress_partial(data, "zstd")
                yield topic, log_ns, data

    def read_messages(self, topic_names: Collection[str]) -> Iterator[tuple[str, int, Any]]:
        """Yield (topic name, log time in nanoseconds, message). Corrupt messages are skipped with a warning."""
        for topic, log_ns, data in self.read_records(topic_names):
            if (message := self.deserialize(topic, data)) is None:
                self._warn(DataLossMessage(f"skipping corrupt messages on {topic.name}"))
            else:
                yield topic.name, log_ns, message

    def deserialize(self, topic: Topic, data: bytes) -> Any:
        """Return the deserialized message, or None if `data` is corrupt."""
        typestore = self.get_typestore(topic)
        message = deserialize_message(typestore, topic, data)
        if message is None and (topic.encoding, topic.message_type) == ("ros1", "sensor_msgs/msg/Image"):
            return deserialize_message(typestore, topic, data[:-4])  # the RealSense SDK appends `float32 depth_units`
        return message

    def get_typestore(self, topic: Topic) -> Typestore:
        """Return a typestore that has the topic's message type, either built in or from the bag's definition."""
        if topic.encoding not in _STANDARD_STORES_BY_ENCODING:
            raise InputError(f"{topic.name} is encoded as {topic.encoding}; expected cdr or ros1")
        if topic.encoding not in self._typestores_by_encoding:
            self._typestores_by_encoding[topic.encoding] = get_typestore(_STANDARD_STORES_BY_ENCODING[topic.encoding])
        typestore = self._typestores_by_encoding[topic.encoding]
        if topic.message_type not in typestore.fielddefs:
            register_definition(typestore, topic)
        if topic.message_type not in typestore.fielddefs:
            raise InputError(f"{self.name} does not define {topic.message_type}, the type of {topic.name}")
        return typestore

    def _list_files(self, path: Path) -> list[Path]:
        directory = path.parent if path.name == "metadata.yaml" else path
        if not directory.is_dir():
            return [path]
        files = sorted(list_bag_files(directory), key=get_natural_sort_key)
        if not files:
            raise InputError(f"{directory} contains no .mcap, .db3 or .bag file")
        # Only the file list is used: the files repeat the rest, and an interrupted recording has no metadata.yaml.
        with suppress(InputError):
            metadata = read_text(directory / "metadata.yaml", MAX_METADATA_SIZE_MIB)
            for name in sorted(set(re.findall(r"([^\s/'\"]+\.(?:mcap|db3))", metadata))):
                if not any(file.name.removesuffix(".zstd").endswith(name) for file in files):
                    self._warn(DataLossMessage(f"metadata.yaml lists {name}, which is missing: its messages are lost"))
        return files

    def _open_storage(self, path: Path) -> Storage:
        temporary_directory = Path(tempfile.mkdtemp(dir=self._temporary_directory))
        if path.suffix.lower() == ".zstd":
            decompressed_path = temporary_directory / path.stem
            with path.open("rb") as compressed, decompressed_path.open("wb") as decompressed:
                try:
                    zstandard.ZstdDecompressor().copy_stream(compressed, decompressed)
                except zstandard.ZstdError:
                    self._warn(format_data_loss(path))
            path = decompressed_path
        if path.suffix.lower() == ".db3":
            return SqliteFile(path, self._warn, temporary_directory)
        return (McapFile if path.suffix.lower() == ".mcap" else Ros1File)(path, self._warn)
