"""The node with different camera drivers: topics, types, QoS, calibrations and arrival orders."""

import os
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace

import cv2
import numpy as np
import pytest
from rclpy.qos import DurabilityPolicy, QoSProfile, qos_profile_sensor_data
from sensor_msgs.msg import CameraInfo, CompressedImage, Image, PointCloud2

from critcam_ros import Camera
from critcam_ros.camera.camera_info import parse_camera_info
from critcam_ros.gate.decision import Action, Reason
from critcam_ros.ros.dds_profile import MIN_RECEIVE_BUFFER_BYTES, measure_receive_buffer_bytes
from critcam_ros.ros.messages import make_camera_info
from critcam_ros.ros.process import spawn_node
from critcam_ros.simulation.sequences import render_sequence
from critcam_ros.stamps import format_stamp, get_stamp_ns

from support.malformed_messages import make_malformed_compressed_image
from support.node_harness import NodeTestHarness, encode_sequence, get_accepted_indices, make_header

LATCHED_QOS = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
DISTORTED_CAMERA = Camera(320, 240, 230.0, 230.0, 159.5, 119.5, (-0.28, 0.07, 0, 0, 0))
COMPRESSED_TOPIC = "camera/image_raw/compressed"


@pytest.fixture(scope="module")
def harnesses(camera):
    """These nodes start together, which also tests that they do not interfere."""
    with ExitStack() as stack:
        harnesses = {name: stack.enter_context(NodeTestHarness()) for name in ("typo", "best_effort", "rectified")}
        harness = harnesses["best_effort"]
        latched_publisher = harness.node.create_publisher(CameraInfo, "camera/camera_info", LATCHED_QOS)
        latched_publisher.publish(make_camera_info(camera.scaled(640, 480), make_header(0)))
        harness.start_node(queue="latest")
        harness = harnesses["typo"]
        harness.start_node("camera/image_typo", use_sim_time=True)
        harness = harnesses["rectified"]
        harness.start_node("camera/image_rect")
        yield harnesses


def test_diagnostics_report_wrong_topic_and_type_while_sim_time_is_stopped(harnesses):
    harness = harnesses["typo"]
    harness.node.create_publisher(Image, "camera/image_raw", 1)
    status = harness.wait_for_status(f"Image topics: {harness.namespace}/camera/image_raw")
    assert status["level"] == 2
    assert f"nothing publishes {harness.namespace}/camera/image_typo" in status["message"]
    assert harness.log.count("nothing publishes") in (1, 2)
    harness.node.create_publisher(PointCloud2, "camera/image_typo/compressed", 1)
    harness.wait_for_status("carries sensor_msgs/msg/PointCloud2, not Image or CompressedImage")


def test_node_matches_best_effort_jpeg_driver_with_latched_calibration_and_restart(harnesses, frames):
    harness = harnesses["best_effort"]
    keyframes = harness.collect_messages(CompressedImage, "critcam/keyframe/image/compressed")
    harness.connect_camera(COMPRESSED_TOPIC, CompressedImage, qos_profile_sensor_data, info_topic=None)
    harness.spin_for(1.1)
    messages = encode_sequence(frames, "jpeg")
    for message in messages:  # any of them may be lost
        harness.publish_image(message)
        harness.spin_for(0.03)
    harness.wait_until(lambda: len(keyframes) == len(get_accepted_indices(harness.decisions)) > 2)
    assert all(keyframe in messages for keyframe in keyframes)
    status = harness.wait_for_status("has stopped")
    assert status["reliability"] == "best effort"
    assert status["calibration"] == f"{harness.namespace}/camera/camera_info"
    assert "fastdds_large_images.xml" in status["message"]

    harness.node.destroy_publisher(harness.image_publisher)
    harness.connect_camera(COMPRESSED_TOPIC, CompressedImage, info_topic=None)
    harness.wait_until(lambda: harness.status["reliability"] == "reliable")
    harness.spin_for(0.5)
    assert len(harness.play_messages(messages[:5], max_in_flight=0)) == 5


def test_node_prefers_raw_camera_info_with_frame_id_of_images(harness, frames, camera):
    messages = encode_sequence(frames)
    harness.embed_node().connect_camera("image", info_topic="camera_info")
    keyframe_infos = harness.collect_messages(CameraInfo, "critcam/keyframe/camera_info")
    publisher = harness.node.create_publisher(CameraInfo, "camera_info_raw", 10)
    harness.wait_until(publisher.get_subscription_count)
    other_info = make_camera_info(replace(camera, fx=camera.fx * 1.2), make_header(0))
    other_info.header.frame_id = "other_camera"
    for info in (other_info, make_camera_info(DISTORTED_CAMERA, messages[0].header), other_info):
        publisher.publish(info)
    harness.spin_for(0.3)
    harness.play_messages(messages[:1], camera, max_in_flight=0)
    harness.wait_until(lambda: keyframe_infos)
    assert parse_camera_info(keyframe_infos[0]) == DISTORTED_CAMERA


def test_node_prints_no_decoder_lines_for_corrupt_jpeg_and_png(harness, frames):
    harness.start_node(COMPRESSED_TOPIC, fov_deg=70).connect_camera(COMPRESSED_TOPIC, CompressedImage, info_topic=None)
    rng = np.random.default_rng(0)
    initial_line_count = len(harness.log.splitlines())
    messages = [
        make_malformed_compressed_image(rng, frames[0], message.header) for message in encode_sequence(frames) * 2
    ]
    decisions = harness.play_messages(messages, max_in_flight=0)
    assert sum(row["reason"] == Reason.UNREADABLE for row in decisions) > 20
    lines = harness.log.splitlines()[initial_line_count:]
    assert [line for line in lines if ".critcam]: " not in line] == []
    assert len(lines) <= 4


def test_node_does_not_redirect_stderr_while_decoding(harness, frames):
    harness.start_node(COMPRESSED_TOPIC, fov_deg=70).connect_camera(COMPRESSED_TOPIC, CompressedImage, info_topic=None)
    descriptor_path = f"/proc/{harness.process.pid}/fd/2"
    expected_target = os.readlink(descriptor_path)
    large_images = [cv2.resize(frames[0], (4000, 3000), interpolation=cv2.INTER_NEAREST) // 64 * 64] * 5
    targets = set()
    with ThreadPoolExecutor(1) as executor:
        future = executor.submit(harness.play_messages, encode_sequence(large_images, "png"), max_in_flight=0)
        while not future.done():
            targets.add(os.readlink(descriptor_path))
            time.sleep(0.001)  # much shorter than the decoding of one image
    assert future.result()[0]["reason"] == Reason.FIRST
    assert targets == {expected_target}


def test_queue_latest_processes_newest_frame_and_counts_skipped_and_lost_separately(harness, frames, camera):
    messages = encode_sequence(frames)
    harness.embed_node().connect_camera("image", info_topic="camera_info").play_messages(
        messages[:20], camera, max_in_flight=0
    )
    for message in messages[23:27]:  # they are queued, because the embedded node is not spinning
        harness.publish_image(message)
    time.sleep(0.2)
    harness.wait_until(lambda: harness.status["received"] == "24" and len(harness.decisions) > 20)
    (decision,) = harness.decisions[20:]
    assert decision["stamp"] == format_stamp(get_stamp_ns(messages[26]))
    assert decision["skipped"] == "3"
    assert [harness.status[key] for key in ("judged", "skipped", "lost in transport (estimate)")] == ["21", "3", "3"]


def test_queue_all_holds_first_frame_until_late_camera_info(harness, frames, camera):
    infos = harness.collect_messages(CameraInfo, "critcam/keyframe/camera_info")
    harness.embed_node(queue="all").connect_camera("image", info_topic="camera_info")
    first, second = encode_sequence(frames[:2])
    harness.publish_image(first)
    harness.spin_for(1.0)
    harness.publish_image(second, camera)
    assert harness.wait_until(lambda: infos)[0] == make_camera_info(camera, first.header)


def test_node_selects_kalibr_camera_by_image_topic(harness, frames, tmp_path):
    calibration_path = tmp_path / "camchain.yaml"
    calibration_path.write_text(
        "".join(
            f"{name}:\n  camera_model: pinhole\n  intrinsics: [{focal_px}, {focal_px}, 159.5, 119.5]\n"
            "  distortion_model: radtan\n  distortion_coeffs: [0.01, 0, 0, 0]\n  resolution: [320, 240]\n"
            f"  rostopic: {harness.namespace}/{name}/image_raw\n"
            for name, focal_px in (("cam0", 200.0), ("cam1", 260.0))
        )
    )
    infos = harness.collect_messages(CameraInfo, "critcam/keyframe/camera_info", parse_camera_info)
    harness.start_node("cam1/image_raw", camera_file=calibration_path).connect_camera("cam1/image_raw", info_topic=None)
    harness.play_messages(encode_sequence(frames[:1]))
    assert harness.wait_until(lambda: infos)[0].fx == 260.0


def test_node_selects_no_keyframe_in_pure_rotation_with_raw_or_rectified_images(harnesses):
    harness = harnesses["rectified"].connect_camera("camera/image_rect")
    camera = DISTORTED_CAMERA
    raw_images = list(render_sequence("yaw", 5, frames=45, camera=camera, yaw_deg=1.2, texture="blocks").frames())
    pinhole = replace(camera, fx=210.0, fy=210.0, distortion=())
    info = make_camera_info(camera, make_header(0))
    info.p = make_camera_info(pinhole, make_header(0)).p
    rectified_images = [
        cv2.undistort(image, camera.matrix, camera.distortion, None, pinhole.matrix) for image in raw_images
    ]
    rectified_decisions = harness.play_messages(encode_sequence(rectified_images), info)
    assert "as rectified" in harness.log
    assert harness.set_parameter("rectified", False).successful
    raw_decisions = harness.play_messages(encode_sequence(raw_images), info)
    assert "as raw" in harness.log
    for decisions in (rectified_decisions, raw_decisions):
        assert not get_accepted_indices(decisions, Action.KEYFRAME)
        assert len(get_accepted_indices(decisions, Action.BRIDGE)) > 1
    assert harness.wait_for_status("turning on the spot")["level"] >= 1


@pytest.mark.parametrize(
    ("parameter", "expected_text"),
    [("min_overlab:=0.5", "did you mean 'min_overlap'"), ("camera_file:=/no/such.yaml", "such.yaml")],
)
def test_node_exits_with_one_line_error_on_invalid_parameter(harness, parameter, expected_text):
    with spawn_node(["-p", parameter], stderr=subprocess.PIPE, text=True) as process:
        (line,) = process.communicate(timeout=60)[1].splitlines()
    assert process.returncode == 1
    assert expected_text in line


@pytest.mark.skipif(
    measure_receive_buffer_bytes() < MIN_RECEIVE_BUFFER_BYTES, reason="net.core.rmem_max is less than one image"
)
def test_node_receives_best_effort_720p_image_while_suspended(harness, frames):
    harness.start_node(fov_deg=70).connect_camera(qos=qos_profile_sensor_data, info_topic=None)
    harness.wait_until(lambda: harness.status["reliability"] == "best effort")
    harness.spin_for(0.5)
    (message,) = encode_sequence([cv2.resize(frames[0], (1280, 720))], "bgr8")
    harness.process.send_signal(signal.SIGSTOP)  # as on a busy machine; shared memory would keep only the last 512 KiB
    harness.publish_image(message)
    harness.process.send_signal(signal.SIGCONT)
    assert harness.wait_until(lambda: harness.decisions)[0]["reason"] == Reason.FIRST


def test_best_effort_frame_loss_is_error_with_remedy(harness, frames, camera):
    harness.embed_node().connect_camera("image", qos=qos_profile_sensor_data, info_topic="camera_info")
    harness.wait_until(lambda: harness.status["reliability"] == "best effort")
    messages = encode_sequence([frames[0]] * 24)
    del messages[::3]
    harness.play_messages(messages, camera, max_in_flight=0)
    status = harness.wait_for_status("estimated frame loss")
    assert status["level"] == 2
    assert "_DEFAULT_PROFILES_FILE=$(ros2 pkg prefix --share critcam_ros)/config/" in status["message"]
