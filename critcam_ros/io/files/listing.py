"""The images and videos in a directory tree, and a record of the files that are left out."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from enum import Enum
from pathlib import Path

from critcam_ros.io.files import names
from critcam_ros.io.files.media_file import MediaFile
from critcam_ros.io.frames import DataLossMessage
from critcam_ros.io.rosbag.storage import is_bag

MAX_LISTED_NAME_COUNT = 3
_SYSTEM_DIRECTORY = re.compile(r"\..*|@eaDir|__MACOSX|\$RECYCLE\.BIN|System Volume Information", re.IGNORECASE)
_DERIVED_DIRECTORY = re.compile(r"thumb(nail)?s?|thmbnl|thm|prox(y|ies)|masks?|depths?|images_[248]", re.IGNORECASE)


class Omission(Enum):
    """Why a file is not read. The value completes "skipping N ..."."""

    UNSUPPORTED_IMAGE = "raw, AVIF or JPEG XL images, which must be converted to JPEG"
    UNREADABLE_DIRECTORY = "directories that cannot be listed"
    UNKNOWN_FORMAT = "files that are not images or videos by their suffix"
    BAG = "bag files, which are read only from their own directory"
    PREVIEW = "proxies and thumbnails"
    DERIVED = "files in directories of thumbnails, proxies, masks or depth maps"
    EARLIER_RUN = "files of an earlier run"
    DUPLICATE = "links to or copies of files that are read"
    OTHER_FORMAT = "other formats or edits of photos that are read"
    LIVE_PHOTO = "videos of Live Photos"
    VIDEO_AMONG_IMAGES = "videos, as only the images of the directory are numbered"


class OmissionLog:
    """The names of the files that are left out, by reason."""

    def __init__(self) -> None:
        self._names: dict[Omission, list[str]] = defaultdict(list)

    def add_file(self, omission: Omission, name: str) -> None:
        self._names[omission].append(name)

    def format_warnings(self) -> Iterator[str]:
        """Yield one line for each reason, with the file count and the first names."""
        for omission, file_names in self._names.items():
            message = f"skipping {len(file_names)} {omission.value}: {format_names(file_names)}"
            is_loss = omission in (Omission.UNSUPPORTED_IMAGE, Omission.UNREADABLE_DIRECTORY)
            yield DataLossMessage(message) if is_loss else message


def format_names(file_names: Sequence[str]) -> str:
    """Return the first MAX_LISTED_NAME_COUNT names, and the count of the others."""
    text = ", ".join(file_names[:MAX_LISTED_NAME_COUNT])
    remaining_count = len(file_names) - MAX_LISTED_NAME_COUNT
    return f"{text} and {remaining_count} more" if remaining_count > 0 else text


def list_directory_tree(root: Path, omissions: OmissionLog) -> list[MediaFile]:
    """Return the files under `root` in name order, without hidden files, sidecars, derived images and earlier runs.

    Symbolic links to directories are followed last, so that a directory is listed once and under its own name.
    """
    resolved_root = root.resolve()
    visited_directories = set(resolved_root.parents)  # a link to an ancestor would add the root's siblings
    pending: list[tuple[Path, Omission | None]] = [(root, None)]
    files = []
    while pending:
        directory, omission = pending.pop()
        directory_name = directory.relative_to(root).as_posix()
        if (resolved_directory := directory.resolve()) in visited_directories:
            omissions.add_file(Omission.DUPLICATE, directory_name)
            continue
        visited_directories.add(resolved_directory)
        try:
            paths = sorted(directory.iterdir())
        except OSError:
            omissions.add_file(Omission.UNREADABLE_DIRECTORY, directory_name)
            continue
        if {"run.json", "decisions.csv"} <= {path.name for path in paths}:
            omission = Omission.EARLIER_RUN
        for path in paths:
            if _SYSTEM_DIRECTORY.fullmatch(path.name):
                continue
            if os.path.isdir(path):
                entry = path, omission or (Omission.DERIVED if _is_derived_directory(path) else None)
                pending.insert(0 if path.is_symlink() else len(pending), entry)
            elif not is_sidecar(path):
                name = path.relative_to(root).as_posix()
                if file_omission := omission or _check_suffix(path):
                    omissions.add_file(file_omission, name)
                else:
                    files.append(MediaFile(path, name))
    return sorted(files, key=lambda file: names.get_name_sort_key(Path(file.name)))


def is_sidecar(path: Path) -> bool:
    """Return whether the suffix is that of a file without frames, which is ignored without a warning."""
    return path.suffix.lower() in names.SIDECAR_SUFFIXES


def _is_derived_directory(path: Path) -> bool:
    is_sony_proxy_directory = path.name == "SUB" and path.with_name("CLIP").is_dir()
    return is_sony_proxy_directory or bool(_DERIVED_DIRECTORY.fullmatch(path.name))


def _check_suffix(path: Path) -> Omission | None:
    """Return why a directory's file is left out, or None if that depends on the other files or it is read."""
    suffix = path.suffix.lower()
    if suffix in (
        *names.IMAGE_SUFFIXES,
        *names.VIDEO_SUFFIXES,
        *names.PROXY_SUFFIXES,
        *names.UNSUPPORTED_IMAGE_SUFFIXES,
    ):
        return None
    if suffix == ".thm":
        return Omission.PREVIEW
    return Omission.BAG if is_bag(path) else Omission.UNKNOWN_FORMAT
