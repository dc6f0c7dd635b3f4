"""Records the node's decisions and accepted frames, each frame with its GPS fix and its companion images."""

from __future__ import annotations

import errno
import shutil
import time
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from rclpy.node import Node

from critcam_ros.camera.model import Camera
from critcam_ros.config.gate_config import GateConfig
from critcam_ros.errors import InputError
from critcam_ros.export.recorder import Recorder
from critcam_ros.export.run_directory import create_run_directory
from critcam_ros.gate.decision import Decision
from critcam_ros.io.companions import Companion
from critcam_ros.io.gps import MAX_FIX_AGE_NS, GpsFix
from critcam_ros.io.pixels import EncodedImage
from critcam_ros.ros.diagnostics.fault_log import FaultLog
from critcam_ros.ros.gps import GpsInput

NEXT_FIX_TIMEOUT_S = MAX_FIX_AGE_NS / 1e9
MAX_PENDING_IMAGE_COUNT = 20  # companion images included


class _PendingImage(NamedTuple):
    stamp_ns: int
    write: Callable[[GpsFix | None], None]
    deadline_s: float  # monotonic time


class LiveRecorder:
    """Writes one run directory at a time.

    While fixes arrive, an accepted image waits for the first fix after its stamp, so that its position is
    interpolated as in replay. Its decision is written at once.
    """

    def __init__(self, node: Node, gps: GpsInput, fault_log: FaultLog) -> None:
        self._node = node
        self._fault_log = fault_log
        self._recorder: Recorder | None = None
        self._gps = gps
        self._first_frame: int | None = None  # of the current run
        self._pending_images: deque[_PendingImage] = deque()
        self._reported_lost_count = 0
        self._reported_untagged_count = 0
        self._start_error = ""  # why the initial run has not started
        self._unrecorded_image_count = 0  # before the initial run could start
        self._unrecorded_row_count = 0

    @property
    def is_recording(self) -> bool:
        return self._recorder is not None

    def start_run(self, parent_directory: str, config: GateConfig, image_topic: str) -> None:
        """End the current run, and start one in `parent_directory` unless that is empty."""
        recorder = _create_recorder(parent_directory, config, image_topic) if parent_directory else None
        self.close()
        if not self._start_error:
            self._unrecorded_image_count = 0
            self._unrecorded_row_count = 0
        self._recorder = recorder
        self._first_frame = None
        self._reported_lost_count = 0
        self._reported_untagged_count = 0
        self._start_error = ""
        if recorder:
            self._node.get_logger().info(f"recording to {recorder.directory}")

    def start_initial_run(self, parent_directory: str, config: GateConfig, image_topic: str) -> None:
        """Like `start_run`, so an invalid directory stops the node before take-off. A full disk is only reported."""
        try:
            self.start_run(parent_directory, config, image_topic)
        except InputError as error:
            if getattr(error.__context__, "errno", None) not in (errno.ENOSPC, errno.EDQUOT):
                raise
            self._start_error = str(error)

    def retry_initial_run(self, parent_directory: str, config: GateConfig, image_topic: str) -> None:
        """Start the run that a full disk has prevented, if there is space now. To be called periodically."""
        if self._start_error:
            try:
                self.start_run(parent_directory, config, image_topic)
            except InputError as error:
                self._start_error = str(error)

    def record_decision(self, decision: Decision) -> None:
        if self._start_error:
            self._unrecorded_image_count += decision.accepted
            self._unrecorded_row_count += 1
        if self._recorder:
            self._recorder.record(decision)
            if self._first_frame is None:
                self._first_frame = decision.frame
            self._write_pending_images()

    def record_image(self, image: EncodedImage | None, camera: Camera | None, decision: Decision) -> None:
        """Record the image and the pose of an accepted frame, if that is in the current run."""
        if recorder := self._get_recorder(decision.frame):
            self._add_pending_image(
                decision.stamp_ns, partial(recorder.record, decision, image, camera, write_row=False)
            )

    def record_companion(self, frame: int, companion: Companion) -> None:
        """Record the companion image of the accepted frame with the number `frame`, if that is in the current run."""
        if recorder := self._get_recorder(frame):
            self._add_pending_image(companion.stamp_ns, partial(recorder.record_companion, frame, companion))

    def report_status(self) -> dict[str, Any]:
        """Report new losses as faults, and return the values for /diagnostics. To be called periodically."""
        if self._start_error:
            self._fault_log.report_error("recording", self._start_error)
            return self._report_losses(0, 0)
        if not (recorder := self._recorder):
            return {}
        self._write_pending_images()
        lost_count = recorder.lost_image_count + recorder.lost_companion_count + recorder.lost_row_count
        untagged_count = recorder.untagged_count
        if lost_count > self._reported_lost_count:
            self._fault_log.report_error("recording", f"cannot record to {recorder.directory}: {recorder.error}")
        if untagged_count > self._reported_untagged_count and (cause := self._gps.describe_missing_fixes()):
            self._fault_log.report_warning("gps", f"keyframes are recorded without GPS: {cause}")
        self._reported_lost_count = lost_count
        self._reported_untagged_count = untagged_count
        return {
            "recording": str(recorder.directory),
            "recorded keyframes": recorder.saved_count,
            "recorded without GPS": untagged_count,
            "companions not recorded": recorder.lost_companion_count,
        } | self._report_losses(recorder.lost_image_count, recorder.lost_row_count)

    def close(self) -> None:
        """Write everything that is pending, and end the run."""
        if self._recorder:
            self._gps.drain_queues()
            self._write_pending_images(max_pending_count=0)
            self._recorder.close()

    def _report_losses(self, image_count: int, row_count: int) -> dict[str, Any]:
        return {
            "keyframes not recorded": self._unrecorded_image_count + image_count,
            "decisions not recorded": self._unrecorded_row_count + row_count,
        }

    def _get_recorder(self, frame: int) -> Recorder | None:
        """Return the recorder if the current run includes the frame with the number `frame`."""
        return self._recorder if self._first_frame is not None and frame >= self._first_frame else None

    def _add_pending_image(self, stamp_ns: int, write: Callable[[GpsFix | None], None]) -> None:
        timeout_s = NEXT_FIX_TIMEOUT_S if self._gps.fixes.get_fix(stamp_ns) else 0.0
        self._pending_images.append(_PendingImage(stamp_ns, write, time.monotonic() + timeout_s))
        self._write_pending_images()

    def _write_pending_images(self, max_pending_count: int = MAX_PENDING_IMAGE_COUNT) -> None:
        while self._pending_images:
            stamp_ns, write, deadline_s = self._pending_images[0]
            awaits_fix = not self._gps.fixes.has_reached(stamp_ns) and time.monotonic() < deadline_s
            if awaits_fix and len(self._pending_images) <= max_pending_count:
                return
            self._pending_images.popleft()
            write(self._gps.fixes.get_fix(stamp_ns))


def _create_recorder(parent_directory: str, config: GateConfig, image_topic: str) -> Recorder:
    """Return the recorder of a new run. A failure leaves no directory, as it may be repeated every second."""
    directory = create_run_directory(parent_directory)
    try:
        return Recorder(directory, config, image_topic)
    except InputError:
        shutil.rmtree(directory, ignore_errors=True)
        raise
