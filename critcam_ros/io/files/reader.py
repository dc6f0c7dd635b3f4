"""The images and videos of one or more cameras as one sequence of frames."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby

from critcam_ros.errors import InputError
from critcam_ros.frontend.working_image import MIN_SIDE
from critcam_ros.io.files.image_reader import ImageFileReader
from critcam_ros.io.files.media_file import MediaFile
from critcam_ros.io.files.names import SECOND_NS
from critcam_ros.io.frames import DataLossMessage, Frame, Reader, WarningHandler

FILE_GAP_NS = SECOND_NS  # between parts whose clocks are unrelated


class MediaFileReader:
    """Reads each camera's files in turn. A camera's stamps increase, and the next camera starts with its own."""

    def __init__(self, cameras: Sequence[Sequence[MediaFile]], warn: WarningHandler) -> None:
        self.files = [file for camera_files in cameras for file in camera_files]
        self._readers_by_camera = [list(_open_readers(camera_files, warn)) for camera_files in cameras]
        self._readers = [reader for readers in self._readers_by_camera for reader in readers]
        refused_videos = [reader for reader in self._readers if isinstance(reader, _RefusedVideo)]
        if len(refused_videos) == len(self._readers):
            raise InputError(refused_videos[0].error)
        for video in refused_videos:
            warn(DataLossMessage(f"a video is skipped: {video.error}"))
        self.frame_count: int | None = sum(reader.frame_count or 0 for reader in self._readers) or None

    @property
    def input_type(self) -> str:
        image_count = sum(file.is_image for file in self.files)
        if image_count == len(self.files):
            return "image directory"
        return "set of images and videos" if image_count else "video"

    def read_frames(self, skip_ns: int) -> Iterator[Frame]:
        """Yield the frames in order. Those within `skip_ns` of the first may be omitted if the input is one part."""
        usual_size = self._find_usual_size()
        for readers in self._readers_by_camera:
            for frame in _concatenate_frames(readers, skip_ns if len(self._readers) == 1 else 0):
                if frame.name and frame.image:
                    frame.has_unusual_size = tuple(sorted(frame.image.size)) != usual_size
                yield frame

    def _find_usual_size(self) -> tuple[int, int] | None:
        """Return the most common `FileSummary.size` that is not an icon's; None if the input has videos."""
        if self.input_type != "image directory":
            return None
        size_counts = Counter(file.summary.size for file in self.files if file.summary.size)
        return max(size_counts, key=lambda size: (size[0] >= MIN_SIDE, size_counts[size]), default=None)


class _RefusedVideo:
    """A video that cannot be opened, as one unreadable frame."""

    frame_count: int | None = 1

    def __init__(self, name: str, error: str) -> None:
        self.error = error
        self._name = name

    def read_frames(self, skip_ns: int) -> Iterator[Frame]:
        yield Frame(0, None, name=self._name, error=self.error)


def _open_readers(files: Sequence[MediaFile], warn: WarningHandler) -> Iterator[Reader]:
    """Yield a reader for each run of consecutive images or videos."""
    for is_image, run in groupby(files, lambda file: file.is_image):
        if is_image:
            yield ImageFileReader(list(run), warn)
        else:
            yield from _open_videos(list(run), warn)


def _open_videos(files: Sequence[MediaFile], warn: WarningHandler) -> list[Reader]:
    """Return one reader of all `files` or, if any is refused, one reader for each."""
    from critcam_ros.io.video.reader import VideoReader  # deferred: it loads PyAV

    try:
        return [VideoReader([file.path for file in files], warn)]
    except InputError as error:
        if len(files) == 1:
            return [_RefusedVideo(files[0].name, str(error))]
    return [reader for file in files for reader in _open_videos([file], warn)]


def _concatenate_frames(readers: Sequence[Reader], skip_ns: int) -> Iterator[Frame]:
    """Yield the frames of `readers`. The stamps of one that would start too early are shifted after the previous."""
    previous_stamp_ns = None
    for reader in readers:
        offset_ns = None
        for frame in reader.read_frames(skip_ns):
            if offset_ns is None:
                is_in_order = previous_stamp_ns is None or frame.stamp_ns > previous_stamp_ns
                offset_ns = 0 if is_in_order else (previous_stamp_ns or 0) + FILE_GAP_NS - frame.stamp_ns
            frame.shift_stamps(offset_ns)
            previous_stamp_ns = frame.stamp_ns
            yield frame
