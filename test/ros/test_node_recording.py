"""The node's optional outputs: the recording with its GPS fixes, companion topics and the downlink."""

import errno
import os
import signal
from dataclasses import replace

import cv2
import numpy as np
import PIL.Image
import pytest
from rclpy.duration import Duration
from rclpy.qos import qos_profile_sensor_data
from sensor_msgs.msg import CameraInfo, CompressedImage, Image, NavSatFix, NavSatStatus
from std_msgs.msg import Bool
from std_srvs.srv import SetBool

from critcam_ros.export.run_directory import RunDirectory
from critcam_ros.gate.decision import Action, Decision, Reason
from critcam_ros.io.exif import GpsTag, ImageTag
from critcam_ros.ros.companions import CompanionForwarder
from critcam_ros.ros.diagnostics.fault_log import FaultLog
from critcam_ros.ros.gps import GpsInput
from critcam_ros.ros.messages import make_camera_info
from critcam_ros.ros.recording import LiveRecorder
from critcam_ros.ros.visualization.overlay import draw_paused_overlay
from critcam_ros.stamps import get_stamp_ns

from support.node_harness import PERIOD_NS, START_NS, encode_image, encode_sequence, get_accepted_indices, make_header

DEPTH_OFFSET_NS = 4_000_000


def make_fix(stamp_ns, latitude):
    status = NavSatStatus(status=NavSatStatus.STATUS_FIX)
    return NavSatFix(header=make_header(stamp_ns), status=status, latitude=latitude, longitude=-8.25, altitude=400.0)


def test_node_forwards_companions_publishes_downlink_and_records_until_sigint(harness, frames, camera, tmp_path):
    depth_publisher = harness.node.create_publisher(Image, "depth", 100)
    gps_publisher = harness.node.create_publisher(NavSatFix, "fix", qos_profile_sensor_data)
    harness.node.create_publisher(Bool, "flag", 1)
    forwarded_stamps_ns = harness.collect_messages(Image, f"critcam/companion{harness.namespace}/depth", get_stamp_ns)
    link_messages = harness.collect_messages(CompressedImage, "critcam/link/compressed")
    harness.start_node(record=tmp_path, companions="depth,flag", link_budget=8000).connect_camera()
    harness.wait_until(lambda: depth_publisher.get_subscription_count() and gps_publisher.get_subscription_count())
    harness.wait_for_status("std_msgs/msg/Bool, which has no stamp")
    harness.spin_for(0.5)
    for index, message in enumerate(encode_sequence(frames)):
        gps_publisher.publish(make_fix(get_stamp_ns(message), 47.5))
        depth_message = encode_image(frames[0], stamp_ns=get_stamp_ns(message) + DEPTH_OFFSET_NS)
        is_depth_first = index % 3 > 0
        if is_depth_first:
            depth_publisher.publish(depth_message)
        harness.play_messages([message], camera)
        if not is_depth_first:
            depth_publisher.publish(depth_message)
    accepted_indices = get_accepted_indices(harness.decisions)
    accepted_stamps_ns = [START_NS + index * PERIOD_NS for index in accepted_indices]
    harness.wait_until(lambda: len(forwarded_stamps_ns) == len(accepted_indices) and link_messages)
    assert forwarded_stamps_ns == [stamp_ns + DEPTH_OFFSET_NS for stamp_ns in accepted_stamps_ns]
    assert get_stamp_ns(link_messages[0]) in accepted_stamps_ns
    assert max(len(message.data) for message in link_messages) <= 8000

    harness.process.send_signal(signal.SIGINT)
    harness.process.send_signal(signal.SIGINT)
    assert harness.process.wait(30) == 0
    assert "Traceback" not in harness.log
    (run,) = map(RunDirectory, tmp_path.iterdir())
    assert [decision.action for decision in run.read_decisions()] == [row["action"] for row in harness.decisions]
    assert [saved_frame.frame for saved_frame in run.read_saved_frames()] == accepted_indices
    for saved_frame in run.read_saved_frames():
        image_path = str(run.get_image_path(saved_frame))
        assert cv2.imread(image_path).shape[:2] == (240, 320)
        with PIL.Image.open(image_path) as image:
            assert image.getexif().get_ifd(ImageTag.GPS_DIRECTORY)[GpsTag.LONGITUDE_REF] == "W"


def test_companion_is_forwarded_if_status_report_precedes_its_arrival(harness):
    publisher = harness.node.create_publisher(Image, "depth", 1)
    fault_log = FaultLog(harness.node.get_logger())
    recorder = LiveRecorder(harness.node, GpsInput(harness.node, "", None), fault_log)
    forwarder = CompanionForwarder(harness.node, publisher.topic_name, 1, 0.02, recorder, fault_log)
    harness.wait_until(lambda: forwarder.match_publishers() or publisher.get_subscription_count())
    forwarder.add_decision(Decision(0, START_NS, action=Action.KEYFRAME, reason=Reason.BASELINE))
    assert list(forwarder.report_status().values()) == ["0 of 1"]
    publisher.publish(Image(header=make_header(START_NS)))
    assert publisher.wait_for_all_acked(Duration(seconds=10))
    forwarder.close()
    assert list(forwarder.report_status().values()) == ["1 of 1"]


@pytest.mark.parametrize(
    ("event", "expected_latitude"), [("next_fix", 47.00025), ("timeout", 47.0), ("end_of_run", 47.0)]
)
def test_recorded_keyframe_waits_for_next_fix_to_interpolate(
    harness, frames, camera, tmp_path, event, expected_latitude
):
    gps_publisher = harness.node.create_publisher(NavSatFix, "fix", 10)
    harness.embed_node(record=str(tmp_path), gps_topic="fix").connect_camera("image", info_topic="camera_info")
    harness.wait_until(gps_publisher.get_subscription_count)
    gps_publisher.publish(make_fix(START_NS - 250_000_000, 47.0))
    harness.spin_for(0.2)
    harness.play_messages(encode_sequence(frames[:1]), camera)
    if event == "next_fix":
        gps_publisher.publish(make_fix(START_NS + 750_000_000, 47.001))
    if event != "end_of_run":
        harness.wait_until(lambda: harness.status["recorded keyframes"] == "1")
    assert harness.set_parameter("record", "").successful
    (run,) = map(RunDirectory, tmp_path.iterdir())
    (saved_frame,) = run.read_saved_frames()
    assert saved_frame.fix.latitude == pytest.approx(expected_latitude, abs=1e-7)


def test_node_starts_recording_once_full_disk_has_space(harness, frames, camera, tmp_path, monkeypatch):
    def raise_disk_full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    messages = encode_sequence(frames[:2])
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", raise_disk_full)
        harness.embed_node(record=str(tmp_path)).connect_camera("image", info_topic="camera_info")
        harness.play_messages(messages[:1], camera)
        harness.wait_until(lambda: harness.status["keyframes not recorded"] == "1")
        assert os.strerror(errno.ENOSPC) in harness.status["message"]
        assert not list(tmp_path.iterdir())
    harness.wait_until(lambda: "recording" in harness.status)
    harness.call_service("force_keyframe")
    harness.play_messages(messages[1:], camera)
    harness.wait_until(lambda: harness.status["recorded keyframes"] == "1")
    assert harness.status["keyframes not recorded"] == "1"
    (run,) = map(RunDirectory, tmp_path.iterdir())
    assert [saved_frame.frame for saved_frame in run.read_saved_frames()] == [1]


def test_node_records_depth_and_second_camera_with_keyframes(harness, frames, camera, tmp_path):
    harness.embed_node(record=str(tmp_path), companions="depth/image,right/image")
    depth_publisher = harness.node.create_publisher(Image, "depth/image", 100)
    right_publisher = harness.node.create_publisher(Image, "right/image", 100)
    info_publisher = harness.node.create_publisher(CameraInfo, "right/camera_info", 1)
    harness.connect_camera("image", info_topic="camera_info")
    for publisher in (depth_publisher, right_publisher, info_publisher):
        harness.wait_until(publisher.get_subscription_count)
    right_camera = replace(camera, fx=250.0)
    info_publisher.publish(make_camera_info(right_camera, make_header(0)))
    for image, message in zip(frames[:15], encode_sequence(frames), strict=False):
        depth_publisher.publish(encode_image(image, "mono16", get_stamp_ns(message)))
        harness.play_messages([message], camera, max_in_flight=0)
        right_publisher.publish(encode_image(255 - image, stamp_ns=get_stamp_ns(message) + DEPTH_OFFSET_NS))
    accepted_indices = get_accepted_indices(harness.decisions)
    count = len(accepted_indices)
    harness.wait_until(
        lambda: harness.status[f"forwarded from {harness.namespace}/right/image"] == f"{count} of {count}"
    )
    assert harness.set_parameter("record", "").successful

    (run,) = map(RunDirectory, tmp_path.iterdir())
    depth_companions = [companion for companion in run.read_companions() if companion.is_depth]
    right_companions = [companion for companion in run.read_companions() if not companion.is_depth]
    assert [companion.frame for companion in depth_companions] == accepted_indices
    assert [companion.frame for companion in right_companions] == accepted_indices
    assert {companion.camera.fx for companion in right_companions} == {right_camera.fx}
    for companion in depth_companions:
        depth = cv2.imread(str(run.directory / companion.file), cv2.IMREAD_UNCHANGED)
        assert np.array_equal(depth, frames[companion.frame].astype(np.uint16) << 8)


def test_enable_service_pauses_decisions_and_recording(harness, frames, camera, tmp_path):
    overlays = harness.collect_messages(Image, "critcam/overlay")
    harness.embed_node(record=str(tmp_path), queue="all").connect_camera("image", info_topic="camera_info")
    messages = encode_sequence(frames[:12])
    harness.play_messages(messages[:4], camera)
    assert harness.call_service("enable", SetBool.Request(data=False), SetBool).success
    for message in messages[4:8]:
        harness.spin_for(0.1)
        harness.publish_image(message, camera)
    harness.wait_until(lambda: harness.status["received"] == "8")
    assert harness.wait_for_status("paused")["enabled"] == "0"
    harness.wait_until(lambda: overlays and overlays[-1].data.tobytes() == draw_paused_overlay().tobytes())
    assert harness.call_service("enable", SetBool.Request(data=True), SetBool).success
    harness.play_messages(messages[8:], camera)
    assert harness.set_parameter("record", "").successful
    (run,) = map(RunDirectory, tmp_path.iterdir())
    expected_stamps_ns = list(map(get_stamp_ns, messages[:4] + messages[8:]))
    assert [decision.stamp_ns for decision in run.read_decisions()] == expected_stamps_ns
    assert len(harness.decisions) == len(expected_stamps_ns)


def test_start_paused_judges_no_frame(harness, frames, camera):
    harness.embed_node(start_paused=True).connect_camera("image", info_topic="camera_info")
    harness.publish_image(encode_image(frames[0]), camera)
    harness.wait_until(lambda: harness.status["received"] == "1")
    assert harness.status["judged"] == "0"
