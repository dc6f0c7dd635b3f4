"""H.264 and H.265 topics in bags."""

import sqlite3
from contextlib import closing

import numpy as np
import pytest
from rosbags import rosbag2
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

from critcam_ros import Camera, InputError
from critcam_ros.export.rosbag import write_thinned_bag
from critcam_ros.io.frames import DataLossMessage
from critcam_ros.io.sources import open_source

from support.recordings import START_NS, STEP_NS, MessageFactory, write_bag
from support.videos import encode_packets, make_panning_images

IMAGES = make_panning_images(30)
CAMERA = Camera(128, 96, 100.0, 100.0, 63.5, 47.5)
DEFINITIONS = {
    "foxglove_msgs/msg/CompressedVideo": (
        "builtin_interfaces/Time timestamp\nstring frame_id\nuint8[] data\nstring format"
    ),
    "ffmpeg_image_transport_msgs/msg/FFMPEGPacket": (
        "std_msgs/Header header\nint32 width\nint32 height\nstring encoding\n"
        "uint64 pts\nuint8 flags\nbool is_bigendian\nuint8[] data"
    ),
}


def write_compressed_image_bag(directory, packets, bag_format="mcap"):
    factory = MessageFactory(bag_format)
    records = [("/camera/camera_info", START_NS, factory.info(START_NS, CAMERA))]
    for message_index, (index, data) in enumerate(packets):
        message = factory.compressed(START_NS + index * STEP_NS, data, "h264")
        records.append(("/camera/image/ffmpeg", START_NS + message_index * STEP_NS, message))
    return write_bag(directory, bag_format, records)


def list_intact_indices(source):
    return [(frame.stamp_ns - START_NS) // STEP_NS for frame in source if frame.image]


@pytest.mark.parametrize("message_type", DEFINITIONS)
def test_video_message_type_is_read_from_bag_without_definitions(tmp_path, message_type):
    typestore = get_typestore(Stores.ROS2_HUMBLE)
    typestore.register(get_types_from_msg(DEFINITIONS[message_type], message_type))
    with rosbag2.Writer(tmp_path / "bag", version=8) as writer:
        connection = writer.add_connection("/video", message_type, typestore=typestore)
        for index, payload in encode_packets(IMAGES, "hevc", b_frame_count=2):
            header = MessageFactory().header(START_NS + index * STEP_NS)
            data = np.frombuffer(payload, np.uint8)
            fields = (header, 128, 96, "hevc;nv12;bgr8;bgr8", index, 0, False, data)
            if "foxglove" in message_type:
                fields = (header.stamp, "camera", data, "h265")
            message = typestore.types[message_type](*fields)
            writer.write(connection, START_NS, typestore.serialize_cdr(message, message_type))
    with closing(sqlite3.connect(tmp_path / "bag/bag.db3")) as database:
        database.execute("DROP TABLE message_definitions")
    assert list_intact_indices(open_source(tmp_path / "bag")) == list(range(30))


def test_video_topic_reports_loss_but_not_late_start_as_data_loss(tmp_path):
    packets = encode_packets(IMAGES)
    joined = open_source(write_compressed_image_bag(tmp_path / "joined", packets[4:]))
    assert list_intact_indices(joined) == list(range(10, 30))
    assert [isinstance(warning, DataLossMessage) for warning in joined.warnings] == [False]
    lossy = open_source(write_compressed_image_bag(tmp_path / "lossy", packets[:14] + packets[15:]))
    assert list_intact_indices(lossy) == [*range(14), *range(20, 30)]
    assert [isinstance(warning, DataLossMessage) for warning in lossy.warnings] == [True]


def test_video_topic_without_keyframe_is_rejected(tmp_path):
    with pytest.raises(InputError, match="no decodable frame"):
        list(open_source(write_compressed_image_bag(tmp_path / "bag", encode_packets(IMAGES)[1:9])))


@pytest.mark.parametrize("bag_format", ["mcap", "sqlite", "ros1"])
def test_thinned_bag_of_video_holds_jpeg_images(tmp_path, bag_format):
    path = write_compressed_image_bag(tmp_path / "bag", encode_packets(IMAGES, b_frame_count=2), bag_format)
    thinned = open_source(write_thinned_bag(open_source(path, start=0.1), {0, 5, 11}, tmp_path / "thinned"))
    assert thinned.topic == "/camera/image/compressed"
    assert list_intact_indices(thinned) == [2, 7, 13]
    for frame, index in zip(thinned, [2, 7, 13], strict=True):
        assert frame.camera == CAMERA
        assert np.abs(frame.image.decode().astype(int) - IMAGES[index]).mean() < 6
