"""The node's CPU time, latency, start-up time and throughput."""

import time
from collections.abc import Iterator

import numpy as np
from rclpy.qos import qos_profile_sensor_data
from sensor_msgs.msg import CameraInfo

from benchmarks.context import Context
from benchmarks.node.driver import (
    FRAME_RATE_HZ,
    HD,
    QOS_DEPTH,
    QVGA,
    VGA,
    Response,
    Stream,
    describe_dds_profile,
    get_cpu_time_s,
    make_stream,
    publish_in_real_time,
    start_node,
    start_peer,
)
from benchmarks.node.sensors import SENSOR_TOPICS, make_sensor_messages
from benchmarks.page import format_percentage, format_table
from critcam_ros import Gate
from critcam_ros.io.frames import Frame
from critcam_ros.io.pixels import picture_of
from critcam_ros.io.video.packet_stream import PacketDecoder, is_video_message
from critcam_ros.stamps import get_stamp_ns

from support.node_harness import TIMEOUT_S, NodeTestHarness

COST_INPUTS = ((VGA, "mono8"), (HD, "bgr8"), (HD, "jpeg"), (HD, "h264"))
NODE_PARAMETERS = {
    "Node": {},
    "Node with priors": {"odometry_topic": "odometry", "imu_topic": "imu"},
    "Node, `sfm`": {"preset": "sfm"},
}
TRANSPORTS = (("reliable", "latest"), ("reliable", "all"), ("best effort", "latest"))
QOS_PROFILES = {"reliable": QOS_DEPTH, "best effort": qos_profile_sensor_data}


def measure_cost(context: Context) -> Iterator[str]:
    frame_count = context.choose(450, 10)
    rows = []
    for size, encoding in context.choose(COST_INPUTS, COST_INPUTS[:1]):
        stream = make_stream(context, size, encoding)
        input_name = f"{size[0]}x{size[1]} {encoding}"
        gate_ms, acceptance_pattern = _time_library(stream, frame_count)
        rows.append((input_name, "Library", gate_ms, None, None, None))
        for program in ("Relay", *NODE_PARAMETERS):
            response = _time_program(program, stream, frame_count, acceptance_pattern)
            decided_percentage = format_percentage(len(response.latencies_ms) / frame_count)
            latencies_ms = map(response.compute_latency_ms, (50, 95))
            rows.append((input_name, program, response.cpu_ms, decided_percentage, *latencies_ms))
    yield (
        f"{frame_count} rendered frames at {FRAME_RATE_HZ} Hz. The relay is an rclpy process that publishes the same "
        f"messages as the node and classifies nothing; the library's time includes decoding. The priors are a 200 Hz "
        f"IMU, 30 Hz odometry and 5 Hz GPS. {describe_dds_profile()}"
    )
    header = ("Input", "Program", "CPU per frame, ms", "Frames decided", "Median latency, ms", "p95 latency, ms")
    yield format_table(header, rows)


def measure_startup(context: Context) -> Iterator[str]:
    run_count = context.choose(5, 1)
    stream = make_stream(context, QVGA)
    rows = []
    for program in ("Relay", "Node"):
        elapsed_s, cpu_s = np.transpose([_time_startup(program, stream) for _ in range(run_count)])
        rows.append((program, np.median(elapsed_s), elapsed_s.max(), np.median(cpu_s)))
    yield (
        f"The time from starting the process to its first decision, DDS discovery included, in {run_count} runs with "
        f"the camera already publishing. The relay is a bare rclpy process. {describe_dds_profile()}"
    )
    yield format_table(("Program", "Median, s", "Maximum, s", "Median CPU, s"), rows)


def measure_transport(context: Context) -> Iterator[str]:
    frame_count = context.choose(600, 10)
    stream = make_stream(context, HD, "bgr8")
    rows = []
    for reliability, queue in context.choose(TRANSPORTS, TRANSPORTS[:1]):
        with NodeTestHarness() as harness:
            start_node(harness, stream, QOS_PROFILES[reliability], queue=queue)
            response = publish_in_real_time(harness, stream, frame_count)
            counts = (int(harness.status["received"]), len(response.latencies_ms))
        rows.append((reliability, queue, *(format_percentage(count / frame_count) for count in counts)))
    yield f"{frame_count} frames of 720p `bgr8` at {FRAME_RATE_HZ} Hz. {describe_dds_profile()}"
    yield format_table(("Publisher", "Queue", "Received", "Decided"), rows)


def _time_program(program: str, stream: Stream, frame_count: int, acceptance_pattern: str) -> Response:
    with NodeTestHarness() as harness:
        keyframe_topic = stream.topic.replace("camera/image_raw", "critcam/keyframe/image")
        harness.collect_messages(stream.message_type, keyframe_topic, get_stamp_ns)
        harness.collect_messages(CameraInfo, "critcam/keyframe/camera_info", get_stamp_ns)
        _start_program(harness, program, stream, acceptance_pattern)
        harness.connect_camera(stream.topic, stream.message_type, QOS_DEPTH)
        sensor_messages = []
        if "imu_topic" in NODE_PARAMETERS.get(program, {}):
            publishers = {
                message_type: harness.node.create_publisher(message_type, topic, qos_profile_sensor_data)
                for message_type, topic in SENSOR_TOPICS.items()
            }
            harness.wait_until(lambda: all(publisher.get_subscription_count() for publisher in publishers.values()))
            messages = make_sensor_messages(stream.truth, stream.list_indices(frame_count))
            sensor_messages = [(publishers[type(message)], message) for message in messages]
        return publish_in_real_time(harness, stream, frame_count, sensor_messages=sensor_messages)


def _start_program(harness: NodeTestHarness, program: str, stream: Stream, acceptance_pattern: str = "0") -> None:
    if program in NODE_PARAMETERS:
        harness.start_node(stream.topic, queue="latest", **NODE_PARAMETERS[program])
    else:
        harness.process = start_peer(harness, stream.topic, acceptance_pattern)


def _time_library(stream: Stream, frame_count: int) -> tuple[float, str]:
    """Return the CPU milliseconds per frame, and a string with 1 for each accepted frame and 0 for the others."""
    gate = Gate(stream.camera)
    decoder = PacketDecoder()
    cpu_s = 0.0
    acceptance_pattern = ""
    for message in stream.make_messages(frame_count):
        time.sleep(1 / FRAME_RATE_HZ)  # the CPU caches go cold between frames, as in the node
        start_s = time.thread_time()
        is_video = is_video_message(message)
        for frame in (
            decoder.decode_message(message) if is_video else [Frame(get_stamp_ns(message), picture_of(message))]
        ):
            acceptance_pattern += str(int(gate.process(frame.pixels, stamp_ns=frame.stamp_ns).accepted))
        cpu_s += time.thread_time() - start_s
    return 1e3 * cpu_s / frame_count, acceptance_pattern


def _time_startup(program: str, stream: Stream) -> tuple[float, float]:
    """Return the elapsed and the CPU seconds up to the first decision."""
    with NodeTestHarness() as harness:
        harness.image_publisher = harness.node.create_publisher(stream.message_type, stream.topic, QOS_DEPTH)
        harness.info_publisher = harness.node.create_publisher(CameraInfo, "camera/camera_info", QOS_DEPTH)
        messages = stream.make_messages(TIMEOUT_S * FRAME_RATE_HZ)
        start_s = time.monotonic()
        _start_program(harness, program, stream)
        for message in messages:
            harness.publish_image(message, stream.camera)
            harness.spin_for(1 / FRAME_RATE_HZ)
            if harness.decisions:
                return time.monotonic() - start_s, get_cpu_time_s(harness.process)
    raise TimeoutError(f"{program} published no decision within {TIMEOUT_S} s")
