"""Write a run on a background thread, so that neither JPEG encoding nor slow storage blocks the gate."""

from __future__ import annotations

import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import NamedTuple

from critcam_ros.camera.model import Camera
from critcam_ros.config.gate_config import GateConfig
from critcam_ros.errors import InputError
from critcam_ros.export.companion_images import encode_companion, get_directory_name
from critcam_ros.export.image_options import ImageOptions
from critcam_ros.export.keyframe_images import encode_keyframe
from critcam_ros.export.keyframe_tags import KeyframeTags, convert_stamp_to_time
from critcam_ros.export.lenses import PROVISIONAL_SOURCES
from critcam_ros.export.run_directory import RunDirectory, RunWriter
from critcam_ros.export.run_tables import SavedCompanion, SavedFrame
from critcam_ros.gate.decision import Decision
from critcam_ros.io.companions import Companion, DepthImage
from critcam_ros.io.gps import GpsFix
from critcam_ros.io.pixels import EncodedImage

MAX_QUEUED_BYTES = 96 * 2**20
COMPANION_QUEUE_FRACTION = 0.5  # of MAX_QUEUED_BYTES; the rest is reserved for keyframes
MAX_QUEUED_ROWS = 20_000
OFFLINE_BATCH_ROWS = 200  # waking the thread for each row would cost more than writing it
SYNC_INTERVAL_S = 1.0


class _QueuedImage(NamedTuple):
    save: Callable[[], None]
    size_bytes: int
    is_companion: bool = False


class Recorder:
    """Records decisions and accepted images into a new or empty directory.

    With `live`, `record` never blocks or raises: what does not fit in the queue or on the disk is counted as lost.
    Otherwise it blocks while the queue is full, and the caller is expected to stop once `error` is set.
    `image_options` apply to the keyframes; companions keep their size.
    """

    def __init__(
        self,
        directory: str | Path,
        config: GateConfig,
        source: str = "",
        live: bool = True,
        image_options: ImageOptions | None = None,
    ) -> None:
        self._writer = RunWriter(directory, config, source, durable=live)
        self.directory = self._writer.directory
        self.saved_count = 0
        self.untagged_count = 0  # images saved without a GPS fix
        self.lost_image_count = 0  # of accepted frames
        self.lost_companion_count = 0
        self.lost_row_count = 0
        self.error: str | None = None  # the cause of the latest loss
        self.companion_errors: dict[str, str] = {}  # why an image was undecodable, by topic; if `live`, it is a loss
        self._is_live = live
        self._image_options = image_options or ImageOptions()
        self._is_closing = False
        self._queue: deque[tuple[Decision | None, _QueuedImage | None]] = deque()
        self._queued_bytes = 0
        self._condition = threading.Condition()
        self._thread = threading.Thread(target=self._process_queue, name="recorder", daemon=True)
        self._thread.start()

    def record(
        self,
        decision: Decision,
        image: EncodedImage | None = None,
        camera: Camera | None = None,
        fix: GpsFix | None = None,
        source: str = "",
        capture_time: datetime | None = None,
        write_row: bool = True,
    ) -> None:
        """Queue the decision's row if `write_row`, and the image with `decision.pose` if it is accepted.

        `source` is the image's input file name.
        """
        queued_image = None
        if decision.accepted and image is not None:
            save = partial(self._save_image, decision, image, camera, fix, source, capture_time)
            queued_image = _QueuedImage(save, image.memory_bytes)
        self._enqueue(decision if write_row else None, queued_image)

    def record_companion(self, frame: int, companion: Companion, fix: GpsFix | None = None) -> None:
        """Queue the depth image or second camera's image of the accepted frame with the number `frame`."""
        save = partial(self._save_companion, frame, companion, fix)
        self._enqueue(None, _QueuedImage(save, companion.image.memory_bytes, is_companion=True))

    def close(self) -> None:
        """Flush the queue and stop the thread."""
        with self._condition:
            self._is_closing = True
            self._condition.notify_all()
        self._thread.join()

    def _enqueue(self, decision: Decision | None, queued_image: _QueuedImage | None) -> None:
        with self._condition:
            if not self._is_live:
                self._condition.wait_for(lambda: self._has_capacity(queued_image))
            elif not self._has_capacity(queued_image):
                self.error = "the disk is too slow"
                self._count_lost_image(queued_image)
                queued_image = None
                if not self._has_capacity(None):
                    self.lost_row_count += decision is not None
                    return
            self._queue.append((decision, queued_image))
            self._queued_bytes += queued_image.size_bytes if queued_image else 0
            if queued_image or self._is_live or len(self._queue) >= OFFLINE_BATCH_ROWS:
                self._condition.notify_all()

    def _has_capacity(self, image: _QueuedImage | None) -> bool:
        max_bytes = MAX_QUEUED_BYTES * (COMPANION_QUEUE_FRACTION if image and image.is_companion else 1)
        exceeds_limit = image and self._queued_bytes and self._queued_bytes + image.size_bytes > max_bytes
        return not exceeds_limit and len(self._queue) < MAX_QUEUED_ROWS

    def _process_queue(self) -> None:
        last_sync_s = time.monotonic()
        needs_sync = False
        while self._queue or not self._is_closing:
            with self._condition:
                self._condition.wait_for(lambda: self._queue or self._is_closing, SYNC_INTERVAL_S)
            if self._queue:
                self._write_entry(*self._queue.popleft())
                needs_sync = self._is_live
            is_finished = self._is_closing and not self._queue
            if needs_sync and (is_finished or time.monotonic() - last_sync_s >= SYNC_INTERVAL_S):
                with self._count_losses():
                    self._writer.sync()
                last_sync_s = time.monotonic()
                needs_sync = False
        self._writer.close()
        if self._is_live:  # an offline run has further steps, after which its owner marks it
            losses = [f"the decisions of {self.lost_row_count} frames were not recorded"] if self.lost_row_count else []
            with self._count_losses():
                RunDirectory(self.directory).mark_finished(losses)

    def _write_entry(self, decision: Decision | None, image: _QueuedImage | None) -> None:
        if decision:
            with self._count_losses(row_count=1):
                self._writer.add_decision(decision)
        if image:
            with self._count_losses(image=image):
                image.save()
        with self._condition:
            self._queued_bytes -= image.size_bytes if image else 0
            self._condition.notify_all()

    def _save_image(
        self,
        decision: Decision,
        image: EncodedImage,
        camera: Camera | None,
        fix: GpsFix | None,
        source: str,
        capture_time: datetime | None,
    ) -> None:
        camera = camera and camera.scaled(*image.size).scaled(*self._image_options.compute_size(image.size))
        # An image file without a capture time may have a stamp that is derived from its neighbour's.
        stamp_time = None if source else convert_stamp_to_time(decision.stamp_ns)
        # An estimate may still change, so the export writes the last one into all files of the lens.
        final_camera = camera if camera and camera.source not in PROVISIONAL_SOURCES else None
        file = encode_keyframe(image, KeyframeTags(final_camera, fix, capture_time or stamp_time), self._image_options)
        file_name = f"{decision.frame:08}{file.suffix}"
        saved_frame = SavedFrame(decision.frame, decision.stamp_ns, file_name, camera, fix, source, pose=decision.pose)
        self._writer.add_image(saved_frame, file.content, file.raw_content)
        self.saved_count += 1
        self.untagged_count += fix is None

    def _save_companion(self, frame: int, companion: Companion, fix: GpsFix | None) -> None:
        camera = None
        with suppress(InputError):  # a calibration of another aspect ratio describes another camera
            camera = companion.camera and companion.camera.scaled(*companion.image.size)
        try:
            file = encode_companion(companion, KeyframeTags(camera, fix, convert_stamp_to_time(companion.stamp_ns)))
        except InputError as error:
            if self._is_live:
                raise
            self.companion_errors.setdefault(companion.topic, str(error))
            return
        path = f"companions/{get_directory_name(companion.topic)}/{frame:08}{file.suffix}"
        is_depth = isinstance(companion.image, DepthImage)
        saved_companion = SavedCompanion(frame, companion.stamp_ns, path, companion.topic, is_depth, camera)
        self._writer.add_companion(saved_companion, file.content)

    @contextmanager
    def _count_losses(self, row_count: int = 0, image: _QueuedImage | None = None) -> Iterator[None]:
        """Suppress any exception, so that the next frame is still recorded, and count the rows and `image` as lost."""
        try:
            yield
        except Exception as error:
            with self._condition:
                self.error = getattr(error, "strerror", None) or " ".join(str(error).split())
                self.lost_row_count += row_count
                self._count_lost_image(image)

    def _count_lost_image(self, image: _QueuedImage | None) -> None:
        if image and image.is_companion:
            self.lost_companion_count += 1
        elif image:
            self.lost_image_count += 1
