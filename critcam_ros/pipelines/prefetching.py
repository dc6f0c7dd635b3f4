"""Read and decode frames on a second thread, while the caller's thread runs the gate."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

from critcam_ros.io.frames import Frame

# A batch ends at either limit. Passing single frames between the threads would cost as much as decoding small ones.
MAX_BATCH_FRAME_COUNT = 16
MAX_BATCH_BYTES = 12 * 2**20
PENDING_BATCH_COUNT = 2


def prefetch_frames(frames: Iterable[Frame]) -> Iterator[Frame]:
    """Yield `frames` with their `pixels` decoded. A reader's exception is raised after the frames that precede it."""
    iterator = iter(frames)

    def read_batch(batch: list[Frame]) -> None:
        size_bytes = 0
        for frame in iterator:
            batch.append(frame)
            size_bytes += frame.image.memory_bytes if frame.image else 0
            size_bytes += 0 if frame.pixels is None else frame.pixels.nbytes
            if len(batch) == MAX_BATCH_FRAME_COUNT or size_bytes >= MAX_BATCH_BYTES:
                return

    executor = ThreadPoolExecutor(1, "reader")
    pending_batches: deque[tuple[list[Frame], Future[None]]] = deque()
    try:
        while True:
            while len(pending_batches) < PENDING_BATCH_COUNT:
                batch: list[Frame] = []
                pending_batches.append((batch, executor.submit(read_batch, batch)))
            batch, future = pending_batches.popleft()
            error = future.exception()
            yield from batch
            if error:
                raise error
            if not batch:
                return
    finally:
        executor.shutdown(cancel_futures=True)
