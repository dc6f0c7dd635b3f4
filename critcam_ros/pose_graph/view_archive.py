"""The working images of an offline graph, in a temporary file, so that memory does not grow with the sequence."""

from __future__ import annotations

import tempfile
import weakref
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from critcam_ros.camera.model import Camera
from critcam_ros.errors import InputError
from critcam_ros.frontend.view import View


class _Entry(NamedTuple):
    offset: int
    shape: tuple[int, ...]
    mask: np.ndarray | None  # shared by the views of one size


class ViewArchive(Mapping[int, View]):
    """Views by frame number, each with the camera that `cameras` holds when it is read. Not thread-safe."""

    def __init__(self, cameras: Mapping[int, Camera]) -> None:
        self._cameras = cameras
        self._entries: dict[int, _Entry] = {}
        self._size = 0
        self._file = tempfile.TemporaryFile(prefix="critcam-views-")  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def __getitem__(self, frame: int) -> View:
        offset, shape, mask = self._entries[frame]
        image = np.empty(shape, np.uint8)
        self._file.seek(offset)
        self._file.readinto(image.data)
        return View(image, self._cameras[frame], mask)

    def __contains__(self, frame: object) -> bool:
        return frame in self._entries

    def __iter__(self) -> Iterator[int]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)

    def add(self, frame: int, view: View) -> None:
        """Append a view's image to the file."""
        try:
            self._file.seek(self._size)
            self._file.write(view.image.tobytes())
            self._file.flush()
        except OSError as error:
            raise InputError(
                f"cannot write to {tempfile.gettempdir()} for the graph's images: {error.strerror}; "
                "set TMPDIR to a directory with free space"
            ) from None
        self._entries[frame] = _Entry(self._size, view.image.shape, view.mask)
        self._size += view.image.size
