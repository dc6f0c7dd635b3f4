"""The frame type that every reader yields."""

from __future__ import annotations

import logging
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import Protocol

import numpy as np

from critcam_ros.camera.model import Camera
from critcam_ros.errors import InputError
from critcam_ros.io.companions import Companion
from critcam_ros.io.gps import GpsFix
from critcam_ros.io.pixels import EncodedImage
from critcam_ros.sensors.samples import MountingSample, Sample

WarningHandler = Callable[[str], None]
log_warning: WarningHandler = logging.getLogger(__name__).warning


class DataLossMessage(str):
    """A warning that frames of the input are missing. A run's verdict repeats it, and is not `Good capture`."""


@dataclass
class Frame:
    """One image of a sequence, with its metadata."""

    stamp_ns: int
    image: EncodedImage | None  # None if not even the header could be read
    camera: Camera | None = None  # of the upright image at full resolution
    fix: GpsFix | None = None
    name: str = ""  # of an image file, relative to the input directory
    error: str = ""  # why the frame is unreadable; a decoding error is set when `pixels` is first read
    orientation: int = 1  # the EXIF orientation of the stored image
    index: int = 0
    log_ns: int | None = None  # when a bag's recorder received the image
    stored_size: tuple[int, int] | None = None  # of a video frame, before its pixels are made square and oriented
    capture_time: datetime | None = None  # for the keyframe's EXIF, if the stamp is not that time; naive if local
    band_paths: dict[str, Path] = field(default_factory=dict)  # all files of a multispectral capture, by name
    has_unusual_size: bool = False  # an image file whose size is not the input's most common, such as an icon
    samples: tuple[Sample, ...] = ()  # the motion priors to add to the gate before this frame, each in one frame only
    companions: tuple[Companion, ...] = ()  # the images of other topics that match this frame

    def shift_stamps(self, offset_ns: int) -> None:
        """Add `offset_ns` to the stamps of the frame and of its samples."""
        self.stamp_ns += offset_ns
        if offset_ns:
            self.samples = tuple(
                sample if isinstance(sample, MountingSample) else replace(sample, stamp_ns=sample.stamp_ns + offset_ns)
                for sample in self.samples
            )

    @cached_property
    def pixels(self) -> np.ndarray | None:
        """The input of `Gate.process`, decoded on first use; None if the frame is unreadable."""
        try:
            return self.image.for_gate() if self.image else None
        except InputError as error:
            self.error = str(error)
            return None


class Reader(Protocol):
    """A reader of one input format."""

    frame_count: int | None  # the frame count, as far as it is known without reading the frames

    def read_frames(self, skip_ns: int) -> Iterator[Frame]:
        """Yield the frames in order. Those less than `skip_ns` after the first may be omitted, but not the first."""


def get_natural_sort_key(path: Path) -> tuple[list[int | str], str]:
    """Return a case-insensitive sort key that orders img2 before img10."""
    parts = re.split(r"([0-9]+)", path.stem.casefold())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], path.name
