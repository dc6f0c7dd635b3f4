"""Per-frame processing and error handling, shared by the node and replay. It must import no offline library."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace

from critcam_ros.camera.model import Camera
from critcam_ros.errors import InputError
from critcam_ros.gate.decision import Decision
from critcam_ros.gate.gate import Gate
from critcam_ros.io.frames import Frame


class FrameProcessor:
    """Passes frames with their cameras and motion priors to a gate, and turns an invalid frame into a decision."""

    def __init__(self, gate: Gate) -> None:
        self._gate = gate
        self._camera: Camera | None = None  # the last one set, without the gate's refinement of the focal length

    def process(self, frame: Frame) -> tuple[Frame, Decision]:
        """Return the frame and its decision. If the reason is `unreadable`, the returned frame's `error` is set."""
        for sample in frame.samples:
            self._gate.add_sample(sample)
        if frame.pixels is not None:
            if frame.camera != self._camera:
                self._gate.set_camera(frame.camera)
                self._camera = frame.camera
            try:
                return frame, self._gate.process(frame.pixels, stamp_ns=frame.stamp_ns)
            except InputError as error:
                frame = replace(frame, error=str(error))
        return frame, self._gate.unreadable(frame.stamp_ns)


def select_saved_camera(frame: Frame, gate: Gate) -> Camera | None:
    """Return the camera to save with the gate's last frame: its own, unless `fov_deg` overrides that or it has none."""
    if frame.camera and (frame.camera.source == "calibration" or not gate.config.fov_deg):
        return frame.camera
    return gate.camera


def process_frames(frames: Iterable[Frame], gate: Gate) -> Iterator[tuple[Frame, Decision]]:
    """Yield each frame with its decision, as `FrameProcessor.process` returns them.

    Raises:
        InputError: If the gate refuses the first decodable frame of the usual size. The usual cause, a mask or a
            calibration that does not fit that size, would apply to every frame.
    """
    processor = FrameProcessor(gate)
    has_decoded_frame = False
    for frame, decision in map(processor.process, frames):
        if not has_decoded_frame and frame.pixels is not None and not frame.has_unusual_size:
            has_decoded_frame = True
            if frame.error:
                raise InputError(frame.error)
        yield frame, decision
