"""Read a source several times, without decoding it again if the frames of one pass fit in memory."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace

from critcam_ros.io.frames import Frame
from critcam_ros.io.sources import Source
from critcam_ros.pipelines.progress import show_progress
from critcam_ros.pipelines.rereading import reread_frames

MAX_CACHE_BYTES = 512 << 20


class FrameReader:
    """Caches the frames of a pass unless they exceed MAX_CACHE_BYTES. Each pass needs a subset of the previous one."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self._cache: dict[int, Frame] = {}

    def read_all_frames(self, title: str) -> Iterator[Frame]:
        """Yield every frame. `title` is that of the progress bar."""
        frame_count = self.source.frame_count
        return self._cache_frames(show_progress(self.source, title, frame_count, "frame"), frame_count or 0)

    def read_frames(self, frame_numbers: Collection[int], title: str) -> Iterable[Frame]:
        """Yield, in order, the frames with these numbers, which an earlier pass has found readable."""
        if all(index in self._cache for index in frame_numbers):
            frames = (replace(self._cache[index]) for index in sorted(frame_numbers))
            return show_progress(frames, title, len(frame_numbers), "frame")
        return self._cache_frames(reread_frames(self.source, frame_numbers, title), len(frame_numbers))

    def _cache_frames(self, frames: Iterable[Frame], expected_count: int) -> Iterator[Frame]:
        self._cache = {}
        total_bytes = 0
        for frame in frames:
            if frame.image and total_bytes <= MAX_CACHE_BYTES:
                total_bytes += frame.image.memory_bytes
                self._cache[frame.index] = replace(frame)  # the copy omits the decoded `pixels`
                if max(total_bytes, frame.image.memory_bytes * expected_count) > MAX_CACHE_BYTES:
                    self._cache = {}
                    total_bytes = MAX_CACHE_BYTES + 1
            yield frame
