"""A further pass over a source, for the frames that an earlier pass has selected."""

from __future__ import annotations

from collections.abc import Collection, Iterator

from critcam_ros.errors import InputError
from critcam_ros.io.frames import Frame
from critcam_ros.io.sources import Source
from critcam_ros.pipelines.progress import show_progress


def reread_frames(source: Source, frame_numbers: Collection[int], title: str) -> Iterator[Frame]:
    """Yield the frames with these numbers, reading no further than the last. `title` is that of the progress bar.

    Raises:
        InputError: If one of them is missing or has no image.
    """
    remaining = set(frame_numbers)
    for frame in show_progress(source, title, source.frame_count, "frame"):
        if frame.index in remaining and frame.image:
            remaining.remove(frame.index)
            yield frame
        if not remaining:
            return
    raise InputError(f"{source.name} changed between two passes: its frame {min(remaining)} is no longer readable")
