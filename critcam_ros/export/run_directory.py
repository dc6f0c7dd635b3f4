"""The directory that a replay or the node's recording writes.

    run.json         the format version, the resolved parameters, the source, and whether the run is complete
    decisions.csv    one row per frame
    keyframes/       the accepted images, named by frame number
    keyframes.csv    their index, with camera, GPS fix and odometry pose
    companions/      the depth images and second cameras' images of the accepted frames, by topic, if any
    companions.csv   their index
    raw/             the source's values of the 16-bit keyframes that are scaled, if any
    bands/           the source files of the saved multispectral captures, if any
    warnings.txt     the warnings about the input, if any

The tables are append-only, by whole lines, and an image is complete on disk before the index names it. The directory
is therefore valid wherever the writer is interrupted.
"""

from __future__ import annotations

import csv
import itertools
import json
import os
import time
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import asdict, replace
from io import StringIO
from pathlib import Path
from typing import Any, TypeVar

from critcam_ros import __version__
from critcam_ros.config.gate_config import GateConfig
from critcam_ros.errors import InputError
from critcam_ros.export.output_files import create_outputs
from critcam_ros.export.run_tables import (
    COMPANION_COLUMNS,
    INDEX_COLUMNS,
    SavedCompanion,
    SavedFrame,
    parse_decision,
    replace_unprintable,
)
from critcam_ros.gate.decision import DECISION_COLUMNS, Decision

FORMAT_VERSION = 1
_TEMPORARY_FILE_NAME = ".partial"
Row = TypeVar("Row")


def format_crc32(content: bytes) -> str:
    """Return the checksum of an image file, as `SavedFrame.crc32` holds it."""
    return f"0x{zlib.crc32(content):08x}"


def create_run_directory(parent: str | Path) -> Path:
    """Create and return a new directory in `parent`. It is numbered, as a drone may boot without a valid clock."""
    parent = Path(parent).expanduser()
    try:
        parent.mkdir(parents=True, exist_ok=True)
        number_fields = [path.name.split("_")[1] for path in parent.glob("flight_*")]
        run_number = max((int(field) for field in number_fields if field.isdecimal()), default=0)
        while True:
            run_number += 1
            directory = parent / f"flight_{run_number:04}_{time.strftime('%Y%m%d_%H%M%S')}"
            with suppress(FileExistsError):
                directory.mkdir()
                return directory
    except OSError as error:
        raise InputError(f"cannot record in {parent}: {error.strerror}") from None


def require_empty_directory(directory: Path) -> None:
    """Raise InputError unless `directory` is absent or empty."""
    if directory.exists() and (not directory.is_dir() or any(directory.iterdir())):
        raise InputError(f"{directory} exists and is not an empty directory; expected a new or empty one")


class RunWriter:
    """Writes a run into a new or empty directory. With `durable`, an indexed image also survives a power failure."""

    def __init__(self, directory: str | Path, config: GateConfig, source: str = "", durable: bool = True) -> None:
        self.directory = Path(directory)
        self._is_durable = durable
        self._companion_index: _AppendOnlyTable | None = None
        metadata = {"format": FORMAT_VERSION, "critcam_ros": __version__, "source": source, "config": asdict(config)}
        try:
            require_empty_directory(self.directory)
            self.directory.mkdir(parents=True, exist_ok=True)
            with create_outputs(self.directory) as staging_directory:  # a full disk leaves the directory empty
                (staging_directory / "keyframes").mkdir()
                (staging_directory / "decisions.csv").write_bytes(_encode_row(DECISION_COLUMNS))
                (staging_directory / "keyframes.csv").write_bytes(_encode_row(INDEX_COLUMNS))
                _write_metadata(staging_directory, metadata | {"finished": False}, durable)
            self._decisions = _AppendOnlyTable(self.directory / "decisions.csv", DECISION_COLUMNS)
            self._index = _AppendOnlyTable(self.directory / "keyframes.csv", INDEX_COLUMNS)
            if durable:
                _sync_directory(self.directory)
        except OSError as error:
            raise InputError(f"cannot write to {self.directory}: {error.strerror}") from None

    def add_decision(self, decision: Decision) -> None:
        """Append a row to decisions.csv."""
        self._decisions.append(decision.to_row())

    def add_image(self, saved_frame: SavedFrame, content: bytes, raw_content: bytes = b"") -> None:
        """Write an image file, its unscaled version if there is one, and its row of keyframes.csv, or none of them."""
        image_path = f"keyframes/{saved_frame.file}"
        raw_path = f"raw/{Path(saved_frame.file).stem}.png"
        try:
            if raw_content:
                (self.directory / "raw").mkdir(exist_ok=True)
                write_atomically(self.directory, raw_path, raw_content, self._is_durable)
            write_atomically(self.directory, image_path, content, self._is_durable)
            self._index.append(replace(saved_frame, crc32=format_crc32(content)).to_row())
        except OSError:
            for relative_path in (image_path, raw_path):
                (self.directory / relative_path).unlink(missing_ok=True)
            raise

    def add_companion(self, companion: SavedCompanion, content: bytes) -> None:
        """Write a companion's image file and its row of companions.csv, or neither."""
        if self._companion_index is None:
            write_atomically(self.directory, "companions.csv", _encode_row(COMPANION_COLUMNS), self._is_durable)
            self._companion_index = _AppendOnlyTable(self.directory / "companions.csv", COMPANION_COLUMNS)
        path = self.directory / companion.file
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            write_atomically(self.directory, companion.file, content, self._is_durable)
            self._companion_index.append(companion.to_row())
        except OSError:
            path.unlink(missing_ok=True)
            raise

    def sync(self) -> None:
        """Flush the tables to the storage device."""
        for table in self._list_tables():
            os.fsync(table.file)

    def close(self) -> None:
        for table in self._list_tables():
            table.file.close()

    def _list_tables(self) -> list[_AppendOnlyTable]:
        return list(filter(None, (self._decisions, self._index, self._companion_index)))


class _AppendOnlyTable:
    """A CSV file to which a row is appended whole or not at all."""

    def __init__(self, path: Path, columns: Iterable[str]) -> None:
        self.file = path.open("ab", buffering=0)
        self._columns = tuple(columns)
        self._size_bytes = self.file.tell()

    def append(self, row: Mapping[str, Any]) -> None:
        line = _encode_row(map(row.get, self._columns))
        unwritten = line
        try:
            while unwritten:
                unwritten = unwritten[self.file.write(unwritten) :]
        except OSError:
            self.file.truncate(self.file.seek(self._size_bytes))
            raise
        self._size_bytes += len(line)


class RunDirectory:
    """An existing run, complete or interrupted."""

    def __init__(self, directory: str | Path) -> None:
        self.directory = Path(directory)
        try:
            metadata = json.loads((self.directory / "run.json").read_bytes())
            version = metadata["format"]
        except (OSError, ValueError, LookupError, TypeError):
            raise InputError(f"{self.directory} is not a run directory: it has no readable run.json") from None
        if version != FORMAT_VERSION:
            raise InputError(f"{self.directory} has run format {version}; expected format {FORMAT_VERSION}")
        self.source: str = metadata.get("source", "")
        self.config: dict[str, Any] = metadata.get("config", {})
        # Release 0.1 wrote neither key.
        self.is_finished: bool = metadata.get("finished", True)
        self.losses: list[str] = metadata.get("losses", [])
        self._metadata: dict[str, Any] = metadata

    def mark_finished(self, losses: Iterable[str]) -> None:
        """Record that the writer reached the end of the run. `losses` describe the frames that have no row."""
        self.is_finished = True
        self.losses = list(map(replace_unprintable, losses))
        _write_metadata(self.directory, self._metadata | {"finished": True, "losses": self.losses}, durable=True)

    def read_decisions(self) -> Iterator[Decision]:
        """Return an iterator over the rows of decisions.csv."""
        return self._read_table("decisions.csv", parse_decision)

    def read_saved_frames(self) -> list[SavedFrame]:
        """Return the rows of keyframes.csv, except those whose image has been deleted."""
        file_names = set(os.listdir(self.directory / "keyframes"))
        return [row for row in self._read_table("keyframes.csv", SavedFrame.from_row) if row.file in file_names]

    def read_companions(self) -> list[SavedCompanion]:
        """Return the rows of companions.csv, except those whose image has been deleted."""
        paths = {path.relative_to(self.directory).as_posix() for path in self.directory.glob("companions/*/*")}
        rows = self._read_table("companions.csv", SavedCompanion.from_row) if paths else ()
        return [row for row in rows if row.file in paths]

    def get_image_path(self, saved_frame: SavedFrame) -> Path:
        """Return the path of a saved frame's image."""
        return self.directory / "keyframes" / saved_frame.file

    def replace_image(self, saved_frame: SavedFrame, content: bytes) -> None:
        """Replace a saved frame's image atomically."""
        try:
            write_atomically(self.directory, f"keyframes/{saved_frame.file}", content, durable=True)
        except OSError as error:
            raise InputError(f"cannot write to {self.get_image_path(saved_frame)}: {error.strerror}") from None

    def update_decisions(self, transform: Callable[[Decision], Decision]) -> None:
        """Replace decisions.csv atomically, with `transform` applied to each decision."""
        temporary_path = self.directory / _TEMPORARY_FILE_NAME
        try:
            temporary_path.write_bytes(_encode_row(DECISION_COLUMNS))
            table = _AppendOnlyTable(temporary_path, DECISION_COLUMNS)
            with table.file:
                for decision in self.read_decisions():
                    table.append(transform(decision).to_row())
            temporary_path.replace(self.directory / "decisions.csv")
        finally:
            temporary_path.unlink(missing_ok=True)

    def read_warnings(self) -> list[str]:
        """Return the lines of warnings.txt."""
        path = self.directory / "warnings.txt"
        return path.read_text("utf-8", "replace").splitlines() if path.exists() else []

    def add_warnings(self, messages: Iterable[str]) -> None:
        """Append one line per message to warnings.txt, which is created only if there is a message."""
        if text := "".join(replace_unprintable(message) + "\n" for message in messages):
            with (self.directory / "warnings.txt").open("a", encoding="utf-8") as file:
                file.write(text)

    def _read_table(self, file_name: str, parse_row: Callable[[Any], Row]) -> Iterator[Row]:
        path = self.directory / file_name
        try:
            with path.open(encoding="utf-8-sig", newline="") as file:
                # A power failure can leave a partial line, or zero bytes, at the end.
                complete_lines = itertools.takewhile(lambda line: line.endswith("\n") and "\0" not in line, file)
                yield from map(parse_row, csv.DictReader(complete_lines))
        except KeyError as error:
            raise InputError(f"{path} has no column {error}; expected the header that critcam wrote") from None
        except (OSError, ValueError, TypeError, csv.Error) as error:
            raise InputError(f"{path} is not a valid table of a run directory: {error}") from None


def _write_metadata(directory: Path, metadata: Mapping[str, Any], durable: bool) -> None:
    write_atomically(directory, "run.json", json.dumps(metadata, indent=2).encode() + b"\n", durable)


def write_atomically(directory: Path, relative_path: str, content: bytes, durable: bool) -> None:
    """Write a file that is complete or absent; if `durable`, even after a power failure."""
    target_path = directory / relative_path
    temporary_path = directory / _TEMPORARY_FILE_NAME
    try:
        with temporary_path.open("wb") as file:
            file.write(content)
            if durable:
                file.flush()
                os.fsync(file)
        temporary_path.rename(target_path)
    finally:
        temporary_path.unlink(missing_ok=True)
    if durable:
        _sync_directory(target_path.parent)


def _sync_directory(directory: Path) -> None:
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _encode_row(cells: Iterable[object]) -> bytes:
    buffer = StringIO()
    csv.writer(buffer, lineterminator="\n").writerow(cells)
    return buffer.getvalue().encode(errors="replace")
