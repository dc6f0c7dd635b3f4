"""A labelled sequence whose frames are read from a bag, a video or an image directory."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass

import cv2
import numpy as np

from critcam_ros.camera.model import Camera
from critcam_ros.config.gate_config import GateConfig
from critcam_ros.errors import InputError
from critcam_ros.frontend.working_image import convert_to_8_bit
from critcam_ros.gate.decision import Decision
from critcam_ros.gate.gate import Gate
from critcam_ros.ground_truth.sequence import LabelledSequence
from critcam_ros.io.frames import Frame
from critcam_ros.io.sources import Source
from critcam_ros.pipelines.frame_processing import process_frames


@dataclass(frozen=True)
class Recording:
    """A labelled sequence and its source, which gives the gate the same pixels and stamps as in replay."""

    sequence: LabelledSequence
    source: Source

    def read_frames(self) -> Iterator[Frame]:
        """Yield the frames of the source."""
        for frame in read_counted_frames(self.source, len(self.sequence)):
            if (
                self.sequence.is_video and self.source.input_type == "image directory"
            ):  # image files store no frame rate
                frame.shift_stamps(self.sequence.stamps_ns[frame.index] - frame.stamp_ns)
            yield frame

    def replay_frames(self, config: GateConfig, cached_frames: Iterable[Frame] | None = None) -> list[Decision]:
        """Return the gate's decision on each of `cached_frames`, or by default on each frame of the source."""
        with closing(Gate(None, config)) as gate:
            return [decision for _, decision in process_frames(cached_frames or self.read_frames(), gate)]


def read_counted_frames(source: Source, stamp_count: int) -> Iterator[Frame]:
    """Yield the frames of `source`, and raise InputError unless there are `stamp_count` of them."""
    frame_count = 0
    for frame_count, frame in enumerate(source, 1):
        if frame_count > stamp_count:
            raise InputError(f"{source.name} has more than {stamp_count} frames; expected one for each stamp")
        yield frame
    if frame_count < stamp_count:
        raise InputError(f"{source.name} has {frame_count} frames; expected {stamp_count}, one for each stamp")


def read_grey_frames(source: Source, camera: Camera, stamp_count: int) -> Iterator[np.ndarray]:
    """Yield each frame as a (camera.height, camera.width) uint8 image. An unreadable frame is black."""
    for frame in read_counted_frames(source, stamp_count):
        try:
            image = frame.image.decode() if frame.image else None
        except InputError:
            image = None
        if image is None:
            image = np.zeros((camera.height, camera.width), np.uint8)
        if image.ndim == 3:
            image = cv2.cvtColor(image, cv2.COLOR_BGR2GRAY)
        yield cv2.resize(convert_to_8_bit(image), (camera.width, camera.height), interpolation=cv2.INTER_AREA)
