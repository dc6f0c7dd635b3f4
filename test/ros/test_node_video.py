"""H.264 and H.265 over DDS."""

import sys
import time

import cv2
import numpy as np
import pytest
from sensor_msgs.msg import CompressedImage, Image

from critcam_ros import Gate
from critcam_ros.gate.decision import Reason
from critcam_ros.ros.messages import make_header
from critcam_ros.stamps import format_stamp, get_stamp_ns

from support.node_harness import PERIOD_NS, START_NS, get_accepted_indices

av = pytest.importorskip("av")

from support.videos import encode_packets  # noqa: E402

GOP_LENGTH = 10


def make_compressed_image(header, codec):
    return CompressedImage(header=header, format=codec)


def make_compressed_video(header, codec):
    message_type = pytest.importorskip("foxglove_msgs.msg").CompressedVideo
    return message_type(timestamp=header.stamp, frame_id=header.frame_id, format=codec)


def make_ffmpeg_packet(header, codec):
    return pytest.importorskip("ffmpeg_image_transport_msgs.msg").FFMPEGPacket(header=header, encoding=f"lib{codec}")


def encode_video(frames, codec="h264", make_message=make_compressed_image, b_frame_count=0):
    """Return the messages of a grey sequence, in decoding order."""
    images = [cv2.cvtColor(grey, cv2.COLOR_GRAY2BGR) for grey in frames]
    messages = []
    for index, data in encode_packets(images, codec, GOP_LENGTH, b_frame_count):
        messages.append(make_message(make_header(START_NS + index * PERIOD_NS, "camera"), codec))
        messages[-1].data.frombytes(data)
    return messages


def connect_video(harness, message_type, camera, topic="image/compressed", **parameters):
    harness.embed_node(**parameters).connect_camera(topic, message_type, info_topic="camera_info")
    harness.publish_calibration(camera)


def play_until_frame(harness, messages, last_index):
    for message in messages:
        harness.publish_image(message)
        harness.spin_for(0.002)
    last_stamp = format_stamp(START_NS + last_index * PERIOD_NS)
    harness.wait_until(lambda: harness.decisions and harness.decisions[-1]["stamp"] == last_stamp)


@pytest.mark.parametrize(
    ("codec", "make_message", "topic", "b_frame_count"),
    [
        ("h264", make_compressed_image, "image/compressed", 2),
        ("hevc", make_compressed_image, "image/compressed", 0),
        ("h264", make_compressed_video, "image/foxglove", 0),
        ("h264", make_ffmpeg_packet, "image/ffmpeg", 0),
    ],
)
def test_node_accepts_same_frames_as_file_and_publishes_decodable_images(
    harness, frames, camera, tmp_path, codec, make_message, topic, b_frame_count
):
    messages = encode_video(frames, codec, make_message, b_frame_count)
    path = tmp_path / f"stream.{codec}"
    path.write_bytes(b"".join(message.data.tobytes() for message in messages))
    with av.open(str(path)) as container:
        images = [frame.to_ndarray(format="bgr24") for frame in container.decode(video=0)]
    gate = Gate(camera)
    expected = [gate.process(image, stamp_ns=START_NS + index * PERIOD_NS) for index, image in enumerate(images)]
    expected_keyframes = [decision for decision in expected if decision.accepted]
    raw_keyframes = harness.collect_messages(Image, "critcam/keyframe/image")
    jpeg_keyframes = harness.collect_messages(CompressedImage, "critcam/keyframe/image/compressed")

    connect_video(harness, type(messages[0]), camera, topic, queue="all")
    play_until_frame(harness, messages, len(frames) - 1)

    assert [row["action"] for row in harness.decisions] == [decision.action for decision in expected]
    harness.wait_until(lambda: len(raw_keyframes) == len(jpeg_keyframes) == len(expected_keyframes) > 3)
    for decision, raw_keyframe, jpeg_keyframe in zip(expected_keyframes, raw_keyframes, jpeg_keyframes, strict=True):
        assert get_stamp_ns(raw_keyframe) == get_stamp_ns(jpeg_keyframe) == decision.stamp_ns
        assert raw_keyframe.header.frame_id == "camera"
        raw_pixels = np.frombuffer(raw_keyframe.data, np.uint8).reshape(images[0].shape)
        assert cv2.PSNR(raw_pixels, images[decision.frame]) > 40
        jpeg_pixels = cv2.imdecode(np.frombuffer(jpeg_keyframe.data, np.uint8), cv2.IMREAD_COLOR)
        assert cv2.PSNR(jpeg_pixels, images[decision.frame]) > 35


def test_node_starts_at_intra_frame_and_recovers_from_packet_loss(harness, frames, camera):
    messages = encode_video(frames)
    connect_video(harness, CompressedImage, camera, queue="all")
    play_until_frame(harness, messages[4:23] + messages[24:], len(frames) - 1)
    assert harness.decisions[0]["stamp"] == format_stamp(START_NS + GOP_LENGTH * PERIOD_NS)
    unreadable_stamps = [row["stamp"] for row in harness.decisions if row["reason"] == Reason.UNREADABLE]
    assert unreadable_stamps == [format_stamp(START_NS + index * PERIOD_NS) for index in range(24, 30)]
    assert {row["segment"] for row in harness.decisions} == {"0"}
    assert get_accepted_indices(harness.decisions[-GOP_LENGTH:])
    assert harness.wait_for_status("corrupt")["level"] == 1


def test_node_reports_missing_parameter_sets_after_stream_pause(harness, frames, camera):
    messages = encode_video(frames[:GOP_LENGTH], b_frame_count=2)
    connect_video(harness, CompressedImage, camera, queue="all")
    for message in messages[:4]:
        harness.publish_image(message)
    harness.wait_until(lambda: len(harness.decisions) == 4)  # the last frames come from the flush
    for message in messages[4:]:
        harness.publish_image(message)
    assert harness.wait_for_status("waiting for an intra frame")["level"] >= 1


def test_queue_latest_decodes_skipped_packets(harness, frames, camera):
    messages = encode_video(frames)
    connect_video(harness, CompressedImage, camera)
    for index in range(3):
        harness.publish_image(messages[index])
        harness.spin_for(0.05)
    harness.wait_until(lambda: harness.decisions)
    for message in messages[3:28]:  # they are queued, because the embedded node is not spinning
        harness.publish_image(message)
    time.sleep(0.2)
    play_until_frame(harness, [], 27)
    assert int(harness.decisions[-1]["skipped"]) >= 24
    assert harness.decisions[-1]["reason"] != Reason.UNREADABLE


def test_node_names_missing_decoder(harness, frames, camera, monkeypatch):
    messages = encode_video(frames[:3])
    monkeypatch.setitem(sys.modules, "av", None)
    monkeypatch.delitem(sys.modules, "critcam_ros.io.video.stream_decoder", raising=False)
    connect_video(harness, CompressedImage, camera, queue="all")
    assert [row["reason"] for row in harness.play_messages(messages)] == [Reason.UNREADABLE] * 3
    assert harness.wait_for_status("pip install av")["level"] == 2
