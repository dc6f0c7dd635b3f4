"""The topic, calibration, stamp and GPS fix of a bag's frames."""

from dataclasses import replace
from itertools import chain

import cv2
import numpy as np
import pytest
from rosbags.highlevel import AnyReader
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

from critcam_ros import Camera, InputError
from critcam_ros.export.rosbag import select_topics, write_thinned_bag
from critcam_ros.io.gps import GpsFix
from critcam_ros.io.rosbag.bag import Bag
from critcam_ros.io.sources import open_source

from support.recordings import START_NS, STEP_NS, MessageFactory, make_noise_images, make_sequence_records, write_bag

CAMERA = Camera(64, 48, 60, 61, 31, 23, (-0.2, 0.05, 0.001, 0.002, 0))
IMAGES = make_noise_images(10)
FACTORY = MessageFactory()
STAMPS_NS = [START_NS + index * STEP_NS for index in range(10)]


@pytest.fixture
def write_mcap(tmp_path):
    """A function that writes lists of (topic, log time, message) records to a bag, and returns its path."""
    return lambda *record_lists: write_bag(tmp_path / "bag", "mcap", list(chain(*record_lists)))


def make_records(camera=None, topic="/camera/image_raw"):
    return list(make_sequence_records("mcap", IMAGES, camera, topic))


def test_late_camera_info_applies_to_all_frames_at_image_size(write_mcap):
    info_record = ("/camera/camera_info", STAMPS_NS[-1], FACTORY.info(0, CAMERA.scaled(128, 96)))
    assert {frame.camera for frame in open_source(write_mcap(make_records(), [info_record]))} == {CAMERA}


def test_changed_camera_info_applies_from_frame_with_its_stamp(write_mcap):
    zoomed_camera = replace(CAMERA, fx=90, fy=91)
    path = write_mcap(make_records(CAMERA)[:10], make_records(zoomed_camera)[10:])
    assert [frame.camera for frame in open_source(path)] == [CAMERA] * 5 + [zoomed_camera] * 5


def test_rectified_topic_uses_projection_matrix_without_distortion(write_mcap):
    path = write_mcap(make_records(CAMERA, "/camera/image_rect"))
    camera = next(iter(open_source(path))).camera
    assert (camera.fx, camera.distortion) == (54, ())
    assert next(iter(open_source(path, rectified="false"))).camera == CAMERA


@pytest.mark.parametrize(
    ("info", "expected_text"),
    [
        (FACTORY.info(0, CAMERA, "double_sphere"), "double_sphere"),
        (FACTORY.info(0, replace(CAMERA, width=100)), "aspect"),
    ],
)
def test_invalid_camera_info_is_ignored_with_one_warning(write_mcap, info, expected_text):
    source = open_source(write_mcap(make_records(), [("/camera/camera_info", START_NS, info)]))
    assert [frame.camera for frame in source] == [None] * 10
    (warning,) = source.warnings
    assert expected_text in warning


def test_bag_with_several_image_topics_requires_topic(write_mcap):
    jpeg = cv2.imencode(".jpg", IMAGES[0])[1].tobytes()
    jpeg_record = ("/right/image/compressed", START_NS, FACTORY.compressed(START_NS, jpeg))
    path = write_mcap(make_records(topic="/left/image"), [jpeg_record])
    with pytest.raises(InputError, match=r"several image topics.*/left/image \(10\), /right/image/compressed \(1\)"):
        open_source(path)
    with pytest.raises(InputError, match="no images on /middle"):
        open_source(path, topic="/middle")
    assert [frame.image.get_original_file() for frame in open_source(path, topic="right/image")] == [(jpeg, ".jpg")]


def test_depth_topic_is_not_selected_as_image_topic(write_mcap):
    depth_message = FACTORY.image(START_NS, np.ones((48, 64), "u2"), "16UC1")
    path = write_mcap(make_records(), [("/camera/depth/image", START_NS, depth_message)])
    assert open_source(path).topic == "/camera/image_raw"
    with pytest.raises(InputError, match=r"depth.*16UC1"):
        open_source(path, topic="/camera/depth/image")


def test_video_packets_are_refused_with_codec_name(write_mcap):
    with pytest.raises(InputError, match="av1 video"):
        open_source(write_mcap([("/image", START_NS, FACTORY.compressed(START_NS, b"\0\0\0\1gd", "av1"))]))


def test_truncated_image_yields_frame_with_error(write_mcap):
    records = make_records()
    _, _, message = records[8]
    message.data = message.data[:100]
    frames = list(open_source(write_mcap(records)))
    assert [frame.pixels is None for frame in frames] == [False] * 8 + [True, False]
    assert frames[8].stamp_ns == STAMPS_NS[8]
    assert "100 bytes" in frames[8].error


@pytest.mark.parametrize(("stamps_ns", "expected"), [((0, 0, 0), STAMPS_NS[:3]), ((0, 5, 5), [0, 5, 5])])
def test_log_times_replace_stamps_only_for_unstamped_topic(write_mcap, stamps_ns, expected):
    records = [
        ("/image", log_ns, FACTORY.image(stamp_ns, IMAGES[0]))
        for log_ns, stamp_ns in zip(STAMPS_NS[:3], stamps_ns, strict=True)
    ]
    assert [frame.stamp_ns for frame in open_source(write_mcap(records))] == expected


@pytest.mark.parametrize("clock_offset_ns", [0, -(10**15)])
def test_fixes_written_after_images_are_interpolated_with_any_clock_offset(write_mcap, clock_offset_ns):
    fix_records = []
    for index, status in ((0, 0), (2, -1), (4, -2), (8, 2)):
        position = (1.0, 1.0, 1.0) if status == -1 else (47.0 + index, -8.0, 100.0 + index)
        message = FACTORY.fix(STAMPS_NS[index] + clock_offset_ns, *position, status)
        fix_records.append(("/gps", STAMPS_NS[index] + 10**6, message))
    expected = [GpsFix(47 + min(index, 8), -8, 100 + min(index, 8), is_ellipsoidal=True) for index in range(10)]
    assert [frame.fix for frame in open_source(write_mcap(make_records(), fix_records))] == expected


def test_time_range_is_relative_to_first_frame(write_mcap):
    path = write_mcap(make_records())
    frames = open_source(path, start=0.1, end=0.25)
    assert [(frame.index, frame.stamp_ns) for frame in frames] == list(enumerate(STAMPS_NS[2:5]))
    with pytest.raises(InputError, match=r"time range: it lasts 0\.5 s"):
        list(open_source(path, start=9))


@pytest.mark.parametrize("bag_format", ["mcap", "sqlite-message", "ros1-lz4", "mcap-ros1"])
def test_thinned_bag_contains_accepted_frames_and_carried_topics(tmp_path, bag_format):
    factory = MessageFactory(bag_format)
    fix_records = [
        (topic, stamp_ns, factory.fix(stamp_ns, 1.0, 2.0, 3.0))
        for stamp_ns in STAMPS_NS
        for topic in ("/gps", "/other")
    ]
    records = sorted([*make_sequence_records(bag_format, IMAGES, CAMERA), *fix_records], key=lambda record: record[1])
    source = open_source(write_bag(tmp_path / "bag", bag_format, records), start=0.1)
    assert len(list(source)) == 8
    output_path = write_thinned_bag(source, {0, 3}, tmp_path / "thinned", ["gps"])
    with AnyReader([output_path]) as reader:
        message_counts = {connection.topic: connection.msgcount for connection in reader.connections}
    assert message_counts == {"/camera/image_raw": 2, "/camera/camera_info": 10, "/gps": 10}
    frames = list(open_source(output_path))
    assert [(frame.stamp_ns, frame.camera) for frame in frames] == [(STAMPS_NS[2], CAMERA), (STAMPS_NS[5], CAMERA)]
    assert np.array_equal([frame.pixels for frame in frames], [IMAGES[2], IMAGES[5]])
    with pytest.raises(InputError, match="no topic /imu"):
        select_topics(source, ["/imu"])


def test_bag_decodes_message_type_from_embedded_definition(write_mcap, monkeypatch):
    typestore = get_typestore(Stores.ROS2_HUMBLE)
    typestore.register(get_types_from_msg("std_msgs/Header header\nfloat32 volts", "drone_msgs/msg/Battery"))
    monkeypatch.setattr("support.recordings.ROS2", typestore)
    battery_message = typestore.types["drone_msgs/msg/Battery"](FACTORY.header(5), 11.5)
    ((topic, log_ns, message),) = Bag(write_mcap([("/battery", 7, battery_message)])).read_messages(["/battery"])
    assert (topic, log_ns, message.volts) == ("/battery", 7, 11.5)


@pytest.mark.parametrize(
    ("name", "topic", "frame_count", "image_size", "focal_px"),
    [
        ("svo_ros1.bag", None, 10, (752, 480), 414.5),
        ("davis_two_cameras_ros1.bag", "/dvs1/image_raw", 3, (346, 260), None),
        ("davis_two_cameras_ros1_profile.mcap", "/dvs/image_raw", 4, (346, 260), None),
        ("spot_raw_ros1.bag", "/spot/camera/hand_color/image", 1, (640, 480), None),
        ("ait_images_ros2", None, 3, (2, 2), None),
    ],
)
def test_third_party_bag_yields_frames_and_calibration(shared, name, topic, frame_count, image_size, focal_px):
    frames = list(open_source(shared / "bags" / name, topic=topic))
    assert [frame.pixels.shape[1::-1] for frame in frames] == [image_size] * frame_count
    assert (frames[0].camera and round(frames[0].camera.fx, 1)) == focal_px


def test_mcap_without_ros_messages_is_refused(shared):
    with pytest.raises(InputError, match=r"foxglove\.CompressedImage \(json\)"):
        open_source(shared / "bags" / "foxglove_json.mcap")
