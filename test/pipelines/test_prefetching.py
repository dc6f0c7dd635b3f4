import threading
from itertools import count, islice

import numpy as np
import pytest

from critcam_ros import InputError
from critcam_ros.io.frames import Frame
from critcam_ros.pipelines.prefetching import MAX_BATCH_FRAME_COUNT, PENDING_BATCH_COUNT, prefetch_frames


class ThreadRecordingImage:
    memory_bytes = 1

    def for_gate(self):
        self.thread = threading.current_thread()
        return np.zeros((1, 1), np.uint8)


def test_prefetch_decodes_on_another_thread_in_order():
    frames = list(prefetch_frames(Frame(index, ThreadRecordingImage()) for index in range(40)))
    assert [frame.stamp_ns for frame in frames] == list(range(40))
    assert threading.current_thread() not in {frame.image.thread for frame in frames}


def test_prefetch_raises_reader_error_after_preceding_frames():
    def read_frames():
        yield from (Frame(index, None) for index in range(3))
        raise InputError("truncated")

    frames = prefetch_frames(read_frames())
    assert [frame.stamp_ns for frame in islice(frames, 3)] == [0, 1, 2]
    with pytest.raises(InputError, match="truncated"):
        next(frames)


def test_prefetch_reads_ahead_by_bounded_count_and_stops_when_closed():
    indices = count()
    frames = prefetch_frames(Frame(index, None) for index in indices)
    next(frames)
    frames.close()
    assert next(indices) <= PENDING_BATCH_COUNT * MAX_BATCH_FRAME_COUNT
