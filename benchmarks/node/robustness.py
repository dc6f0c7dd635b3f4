"""The node under overload, a stalled subscriber, a long run, other encodings and malformed messages."""

import signal
import subprocess
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice

import numpy as np
import psutil

from benchmarks.context import Context
from benchmarks.node.driver import (
    QVGA,
    VGA,
    describe_dds_profile,
    get_cpu_time_s,
    make_stream,
    publish_in_real_time,
    start_node,
    start_peer,
)
from benchmarks.page import format_percentage, format_table

from support.malformed_messages import make_malformed_camera_info, make_malformed_compressed_image, make_malformed_image
from support.node_harness import (
    LOSSLESS_ENCODINGS,
    LOSSY_ENCODINGS,
    NodeTestHarness,
    encode_sequence,
    get_accepted_indices,
)

OVERLOAD_RATE_HZ = 60
OVERLOAD_CPU_FRACTION = 0.55  # of the CPU time that the node needs without a limit
LIMITER_PERIOD_S = 0.002
MEMORY_SAMPLE_COUNT = 10


def measure_overload(context: Context) -> Iterator[str]:
    frame_count = context.choose(1800, 60)
    stream = make_stream(context, VGA)
    with NodeTestHarness() as harness:
        start_node(harness, stream, queue="latest")
        unlimited_cpu_ms = publish_in_real_time(harness, stream, context.choose(300, 20), OVERLOAD_RATE_HZ).cpu_ms
    with NodeTestHarness() as harness:
        start_node(harness, stream, queue="latest")
        with _limit_cpu(harness.process, OVERLOAD_CPU_FRACTION * unlimited_cpu_ms / 1e3 * OVERLOAD_RATE_HZ):
            latencies_ms = publish_in_real_time(harness, stream, frame_count, OVERLOAD_RATE_HZ).latencies_ms
        received, skipped, lost = (
            int(harness.status[key]) for key in ("received", "skipped", "lost in transport (estimate)")
        )
    first_p95_ms, last_p95_ms = (np.percentile(part, 95) for part in np.array_split(latencies_ms, 3)[::2])
    yield (
        f"VGA frames at {OVERLOAD_RATE_HZ} Hz with `queue: latest`, while the node is limited to "
        f"{OVERLOAD_CPU_FRACTION:.0%} of the CPU time that it needs. {describe_dds_profile()}"
    )
    header = ("Published", "Decided", "Skipped", "Lost", "Lost, node's estimate")
    row = (frame_count, len(latencies_ms), skipped, frame_count - received, lost, first_p95_ms, last_p95_ms)
    yield format_table((*header, "p95 latency in the first third, ms", "In the last third, ms"), [row])


def measure_stalled_subscriber(context: Context) -> Iterator[str]:
    frame_count = context.choose(300, 10)
    stream = make_stream(context, VGA)
    rows = []
    for is_stopped in context.choose((False, True, False, True), (True,)):
        with NodeTestHarness() as harness:
            start_node(harness, stream, queue="latest")
            subscriber = start_peer(harness)
            harness.wait_until(lambda node=harness.node: node.count_subscribers("critcam/overlay"))
            harness.spin_for(1.0)
            if is_stopped:
                subscriber.send_signal(signal.SIGSTOP)
            response = publish_in_real_time(harness, stream, frame_count)
        decided_percentage = format_percentage(len(response.latencies_ms) / frame_count)
        rows.append((is_stopped, decided_percentage, *map(response.compute_latency_ms, (95, 100))))
    yield f"{frame_count} VGA frames per run, with a reliable subscriber to the keyframes, the overlay and the markers."
    yield format_table(("Subscriber stopped", "Frames decided", "p95 latency, ms", "Maximum latency, ms"), rows)


def measure_memory(context: Context) -> Iterator[str]:
    frame_count = context.choose(100_000, 50)
    stream = make_stream(context, QVGA)
    messages = stream.make_messages(frame_count)
    resident_mb = []
    with NodeTestHarness() as harness:
        start_node(harness, stream)
        for _ in range(MEMORY_SAMPLE_COUNT):
            harness.play_messages(islice(messages, frame_count // MEMORY_SAMPLE_COUNT), stream.camera, max_in_flight=8)
            harness.decisions.clear()
            resident_mb.append(psutil.Process(harness.process.pid).memory_info().rss / 1e6)
    yield f"The node's resident memory, sampled {MEMORY_SAMPLE_COUNT} times over a stream of 320x240 frames."
    row = (frame_count, resident_mb[0], max(resident_mb), format_percentage(max(resident_mb) / resident_mb[0] - 1))
    yield format_table(("Frames", "First sample, MB", "Maximum, MB", "Growth"), [row])


def measure_encodings(context: Context) -> Iterator[str]:
    accepted_indices = {}
    for encoding in ("mono8", *context.choose(LOSSLESS_ENCODINGS + LOSSY_ENCODINGS, ("png",))):
        stream = make_stream(context, VGA, encoding)
        with NodeTestHarness() as harness:
            start_node(harness, stream)
            decisions = harness.play_messages(encode_sequence(stream.images, encoding), stream.camera)
        accepted_indices[encoding] = get_accepted_indices(decisions)
    yield "The same rendered VGA frames are published in each encoding."
    rows = [
        (encoding, encoding not in LOSSY_ENCODINGS, len(indices), indices == accepted_indices["mono8"])
        for encoding, indices in accepted_indices.items()
    ]
    yield format_table(("Encoding", "Lossless", "Accepted frames", "The same frames as mono8"), rows)


def measure_malformed_messages(context: Context) -> Iterator[str]:
    message_count = context.choose(2500, 10)
    rng = np.random.default_rng(0)
    rows = []
    for encoding, make_malformed in (("mono8", make_malformed_image), ("jpeg", make_malformed_compressed_image)):
        stream = make_stream(context, QVGA, encoding)
        with NodeTestHarness() as harness:
            start_node(harness, stream)
            for index, message in enumerate(stream.make_messages(message_count)):
                malformed_image = make_malformed(rng, stream.images[index % len(stream.images)], message.header)
                malformed_info = make_malformed_camera_info(rng, stream.camera, message.header)
                harness.play_messages([malformed_image], stream.camera, max_in_flight=0)
                harness.play_messages([message], malformed_info, max_in_flight=0)
            log_lines = harness.log.splitlines()
        internal_error_count = sum("internal" in line for line in log_lines)
        rows.append((encoding, 2 * message_count, len(harness.decisions), len(log_lines), internal_error_count))
    yield "Malformed images alternate with valid images that have a malformed CameraInfo."
    yield format_table(("Encoding", "Frames", "Decisions", "Log lines", "Internal errors"), rows)


@contextmanager
def _limit_cpu(process: subprocess.Popen, core_fraction: float) -> Iterator[None]:
    """Limit a process to `core_fraction` of one core, with a token bucket that sends SIGSTOP and SIGCONT."""
    is_finished = threading.Event()

    def compute_balance_s() -> float:
        return core_fraction * time.monotonic() - get_cpu_time_s(process)

    def enforce_limit() -> None:
        credit_s = 0.0
        previous_balance_s = compute_balance_s()
        while not is_finished.wait(LIMITER_PERIOD_S):
            balance_s = compute_balance_s()
            credit_s = min(credit_s + balance_s - previous_balance_s, LIMITER_PERIOD_S)
            previous_balance_s = balance_s
            process.send_signal(signal.SIGCONT if credit_s > 0 else signal.SIGSTOP)
        process.send_signal(signal.SIGCONT)

    thread = threading.Thread(target=enforce_limit)
    thread.start()
    try:
        yield
    finally:
        is_finished.set()
        thread.join()
