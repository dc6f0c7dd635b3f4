"""Atomic outputs that never replace a user's file.

Each output is written to a staging directory beside its target, and renamed once all of it is complete. An output
that a later run may replace has its SHA-256 in a hidden manifest, which identifies an edited or foreign file.
"""

from __future__ import annotations

import hashlib
import json
import logging
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from critcam_ros.classification.classifier import MODEL_DIRECTORY
from critcam_ros.errors import InputError
from critcam_ros.interrupts import InterruptHandler

FILE_MANIFEST_NAME = ".critcam-outputs"  # of `OutputFile`
DIRECTORY_MANIFEST_NAME = ".critcam-report"  # of `update_outputs`
_STANDARD_STREAMS = (Path("/dev/stdout"), Path("/dev/stderr"))
_CHUNK_BYTES = 1 << 20
_logger = logging.getLogger(__name__)


@contextmanager
def create_outputs(directory: Path) -> Iterator[Path]:
    """Yield a staging directory. If the block succeeds, its files and directories move into `directory`.

    Raises:
        InputError: If writing fails, or `directory` already has an entry of the same name. Nothing is moved then.
    """
    with _create_staging_directory(directory, directory) as staging_directory:
        yield staging_directory
        moves = {path: directory / path.name for path in staging_directory.iterdir()}
        for target_path in moves.values():
            if os.path.lexists(target_path):
                raise InputError(f"{target_path} exists already; expected a new path")
        _move_outputs(moves)


class OutputFile:
    """A file that the user names. The constructor validates the path, so call it before the long computation.

    Args:
        path: A new or empty file, a pipe or a character device, or an unedited earlier output.
        description: What an earlier output holds, for error messages: "a classifier".
        has_own_format: Returns whether a file's content is of this output's format. None accepts no earlier output.
        is_continued: Whether the user asked to continue the file, which then needs no record in the manifest.
    """

    def __init__(
        self,
        path: Path,
        description: str = "",
        has_own_format: Callable[[bytes], bool] | None = None,
        is_continued: bool = False,
    ):
        self.path = path
        self._is_continued = is_continued
        self._description = description
        self._has_own_format = has_own_format
        self._target_path = Path(os.path.realpath(path))  # a symbolic link stays a link
        self._manifest_path = self._target_path.parent / FILE_MANIFEST_NAME
        self._is_stream = path.is_fifo() or path.is_char_device() or path in _STANDARD_STREAMS
        if path.is_dir():
            raise InputError(f"{path} is a directory; expected a file name")
        if not self._is_stream:
            if not (self._target_path.parent.is_dir() and os.access(self._target_path.parent, os.W_OK)):
                raise InputError(f"cannot write {path}: expected a file name in an existing directory that is writable")
            self._require_replaceable()

    def write_text(self, text: str) -> None:
        """Write the whole file as UTF-8, or raise InputError and leave an earlier one unchanged."""

        def append_text(path: Path) -> None:  # a staged file is new, and a stream must not be truncated
            with path.open("a", encoding="utf-8") as file:
                file.write(text)

        self.write(append_text)

    def write(self, save: Callable[[Path], object]) -> None:
        """Like `write_text`, for a function that writes the content to the path that it is given."""
        if self._is_stream:
            save(self.path)
            return
        with _create_staging_directory(self._target_path.parent, self.path) as staging_directory:
            staged_path = staging_directory / self._target_path.name
            save(staged_path)
            self._require_replaceable()
            moves = {staged_path: self._target_path}
            if self._has_own_format:
                checksums = _read_manifest(self._manifest_path) | {staged_path.name: _compute_checksum(staged_path)}
                moves[_write_manifest(staging_directory / FILE_MANIFEST_NAME, checksums)] = self._manifest_path
            _move_outputs(moves)

    def _require_replaceable(self) -> None:
        path = self._target_path
        if not path.exists():
            return
        if not (self._has_own_format and path.is_file()):
            raise InputError(f"{self.path} exists already; expected a new file")
        if not os.access(path, os.W_OK):
            raise InputError(f"{self.path} is read-only; expected a new or a writable file")
        if not path.stat().st_size:
            return
        with path.open("rb") as file:
            if not self._has_own_format(file.read(_CHUNK_BYTES)):
                raise InputError(f"{self.path} holds something other than {self._description}; expected a new file")
        if self._is_continued:
            return
        checksum = _read_manifest(self._manifest_path).get(path.name)
        if checksum is None and path.parent != MODEL_DIRECTORY.resolve():  # the shipped models may be trained again
            raise InputError(f"{self.path} exists, and critcam has no record of writing it; expected a new file")
        if checksum and checksum != _compute_checksum(path):
            raise InputError(f"{self.path} was edited after critcam wrote it; expected a new or an unedited file")


def make_json_format_check(format_name: str) -> Callable[[bytes], bool]:
    """Return a `has_own_format` function for a JSON object whose first key, `format`, has this value."""
    prefix = f'{{"format":"{format_name}",'.encode()
    return lambda content: b"".join(content.split()).startswith(prefix)


def update_outputs(directory: Path, write_files: Callable[[Path], object]) -> dict[str, Path]:
    """Supersede the last update of `directory` by the files that `write_files` writes into a staging directory.

    Only unedited files of that update are replaced or deleted. Any other file stays, and the new file is written beside
    it as STEM.new.SUFFIX. Return the final path of each file, keyed by its path relative to the staging directory.
    """
    manifest_path = directory / DIRECTORY_MANIFEST_NAME
    target_paths: dict[str, Path] = {}
    with _create_staging_directory(directory, directory) as staging_directory:
        write_files(staging_directory)
        old_checksums = {directory / name: checksum for name, checksum in _read_manifest(manifest_path).items()}
        own_paths = {path for path, checksum in old_checksums.items() if _has_checksum(path, checksum)}
        moves: dict[Path, Path] = {}
        checksums: dict[str, str] = {}
        for staged_path in sorted(staging_directory.rglob("*")):
            name = str(staged_path.relative_to(staging_directory))
            path = directory / name
            if staged_path.is_dir():
                path.mkdir(exist_ok=True)
                continue
            checksum = _compute_checksum(staged_path)
            while os.path.lexists(path) and path not in own_paths and not _has_checksum(path, checksum):
                path = path.with_suffix(f".new{path.suffix}")
            if not _has_checksum(path, checksum):
                moves[staged_path] = path
            checksums[str(path.relative_to(directory))] = checksum
            target_paths[name] = path
        moves[_write_manifest(staging_directory / DIRECTORY_MANIFEST_NAME, checksums)] = manifest_path
        _move_outputs(moves)
        for stale_path in own_paths.difference(target_paths.values()):
            stale_path.unlink()
    if kept_names := [name for name, path in target_paths.items() if path != directory / name]:
        others = f" and {len(kept_names) - 1} more" if len(kept_names) > 1 else ""
        _logger.warning("kept %s%s, which may hold your edits; the new files are named *.new.*", kept_names[0], others)
    return target_paths


@contextmanager
def _create_staging_directory(parent: Path, output_path: Path) -> Iterator[Path]:
    """Yield a temporary directory in `parent`, and convert an OSError to an InputError that names `output_path`."""
    try:
        with tempfile.TemporaryDirectory(prefix=".critcam-partial-", dir=parent) as name:
            yield Path(name)
    except OSError as error:
        raise InputError(f"cannot write to {output_path}: {error.strerror or error}") from None


def _move_outputs(moves: Mapping[Path, Path]) -> None:
    """Move each staged path to its target. A file that replaces another is flushed first, in case the power fails."""
    for staged_path, target_path in moves.items():
        if target_path.exists():
            with staged_path.open("rb") as file:
                os.fsync(file)
    with InterruptHandler.defer_signals():
        for staged_path, target_path in moves.items():
            shutil.move(staged_path, target_path)


def _compute_checksum(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while chunk := file.read(_CHUNK_BYTES):
            digest.update(chunk)
    return digest.hexdigest()


def _has_checksum(path: Path, checksum: str) -> bool:
    return path.is_file() and not path.is_symlink() and _compute_checksum(path) == checksum


def _read_manifest(path: Path) -> dict[str, str]:
    """Return the checksums by relative path, without paths that leave the directory; none for an unreadable file."""
    try:
        checksums = json.loads(path.read_bytes())["sha256"].items()
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        return {}
    return {name: checksum for name, checksum in checksums if not {"/", "//", ".."} & set(Path(name).parts)}


def _write_manifest(path: Path, checksums: Mapping[str, str]) -> Path:
    path.write_text(json.dumps({"sha256": checksums}, indent=1) + "\n")
    return path
