"""rosbag2's SQLite files. SQLite reads an intact file; a truncated or corrupt one is recovered page by page."""

from __future__ import annotations

import shutil
import sqlite3
import struct
from collections import Counter
from collections.abc import Container, Iterator
from contextlib import closing, suppress
from pathlib import Path

from critcam_ros.errors import InputError
from critcam_ros.io.frames import WarningHandler
from critcam_ros.io.rosbag.sqlite_recovery import recover_rows
from critcam_ros.io.rosbag.storage import CorruptRecordError, Record, Topic, format_data_loss, format_wrong_magic

_MAGIC = b"SQLite format 3\0"
_HEADER_BYTES = 100
_CORRUPTION_ERRORS = (sqlite3.Error, CorruptRecordError, ValueError)


class SqliteFile:
    """One .db3 file. It is copied to `temporary_directory` if it has a write-ahead log."""

    def __init__(self, path: Path, warn: WarningHandler, temporary_directory: Path) -> None:
        with path.open("rb") as file:
            header = file.read(_HEADER_BYTES).ljust(_HEADER_BYTES, b"\0")
        if path.stat().st_size and not header.startswith(_MAGIC):
            raise InputError(format_wrong_magic(path))
        page_size_field, page_count = struct.unpack_from(">H10xI", header, 16)
        self._page_bytes = 65536 if page_size_field == 1 else max(page_size_field, 512)
        # SQLite would pad a truncated page with zeros.
        self._is_intact = 0 < page_count * self._page_bytes == path.stat().st_size
        self._path = path
        self._warn = warn
        self._topics_by_id: dict[int, Topic] = {}
        wal_path = path.with_name(path.name + "-wal")
        if wal_path.is_file() and wal_path.stat().st_size:
            # A checkpoint writes to the database, so it runs on a copy.
            shutil.copyfile(wal_path, temporary_directory / wal_path.name)
            self._path = Path(shutil.copyfile(path, temporary_directory / path.name))
            self._is_intact = True
            with suppress(*_CORRUPTION_ERRORS), closing(sqlite3.connect(self._path)) as database:
                database.execute("PRAGMA wal_checkpoint(TRUNCATE)")

    def read_topics(self) -> list[Topic]:
        """Return the topics with their message counts."""
        try:
            message_counts = self._query_topics()
        except _CORRUPTION_ERRORS:
            self._is_intact = False
            self._warn(format_data_loss(self._path))
            message_counts = self._recover_topics()
        for topic_id, topic in self._topics_by_id.items():
            topic.message_count = message_counts[topic_id]
        return list(self._topics_by_id.values())

    def read_records(self, topic_names: Container[str]) -> Iterator[Record]:
        """Yield the complete messages of these topics in row order."""
        selected = {topic_id: topic for topic_id, topic in self._topics_by_id.items() if topic.name in topic_names}
        last_row_id = -1
        if self._is_intact:
            query = f"SELECT * FROM messages WHERE topic_id IN ({','.join('?' * len(selected))}) ORDER BY id"
            try:
                with self._connect_read_only() as database:
                    for row_id, topic_id, log_ns, data in database.execute(query, list(selected)):
                        if not (isinstance(log_ns, int) and isinstance(data, bytes)):
                            raise CorruptRecordError
                        last_row_id = row_id
                        yield selected[topic_id], log_ns, data
                return
            except _CORRUPTION_ERRORS:
                self._warn(format_data_loss(self._path))
        for row_id, values in recover_rows(self._path, self._page_bytes):
            match values:
                case (None, int(topic_id), int(log_ns), bytes(data)) if row_id > last_row_id and topic_id in selected:
                    yield selected[topic_id], log_ns, data

    def _query_topics(self) -> Counter[int]:
        """Load the topics through SQLite, and return the message counts by topic id."""
        if not self._is_intact:
            raise CorruptRecordError
        with self._connect_read_only() as database:
            definitions = {}
            with suppress(sqlite3.OperationalError):  # the table was added after Humble
                query = "SELECT topic_type, encoded_message_definition FROM message_definitions"
                definitions = dict(database.execute(query))
            for topic_id, *columns in database.execute("SELECT * FROM topics"):
                name, message_type, encoding, *qos = map(str, columns)
                definition = str(definitions.get(message_type, ""))
                self._topics_by_id[topic_id] = Topic(name, message_type, encoding, definition, qos[0] if qos else "")
            return Counter(topic_id for (topic_id,) in database.execute("SELECT topic_id FROM messages"))

    def _recover_topics(self) -> Counter[int]:
        """Load the topics from the recovered rows, and return the message counts by topic id."""
        message_counts: Counter[int] = Counter()
        for row_id, values in recover_rows(self._path, self._page_bytes):
            match values:  # a recovered row's table is known only from its column types
                case (None, int(topic_id), int(), bytes()):
                    message_counts[topic_id] += 1
                case (None, str(name), str(message_type), "cdr", *qos):
                    self._topics_by_id[row_id] = Topic(name, message_type, "cdr", qos=str(qos[0]) if qos else "")
        return message_counts

    def _connect_read_only(self) -> closing[sqlite3.Connection]:
        uri = self._path.resolve().as_uri() + "?immutable=1"
        return closing(sqlite3.connect(uri, uri=True, check_same_thread=False))
