"""The CameraInfo that belongs to a bag's images."""

from dataclasses import replace

import pytest

from critcam_ros import Camera
from critcam_ros.io.rosbag.bag import Bag
from critcam_ros.io.sources import open_source

from support.recordings import ROS1, MessageFactory, make_noise_images, make_sequence_records, write_bag

CAMERA = Camera(64, 48, 60, 61, 31, 23)
OTHER_CAMERA = replace(CAMERA, fx=40, fy=40)
FACTORY = MessageFactory()


def open_bag(directory, image_topic, infos):
    """Return the source of a bag in which each (topic, frame_id, camera) of `infos` follows every image."""
    records = []
    for record in make_sequence_records("mcap", make_noise_images(3), topic=image_topic):
        records.append(record)
        for topic, frame_id, camera in infos:
            info = FACTORY.info(0, camera, projection_scale=1)
            info.header.frame_id = frame_id
            records.append((topic, record[1], info))
    return open_source(write_bag(directory / "bag", "mcap", records))


@pytest.mark.parametrize(
    ("image_topic", "own_topic", "other_topic"),
    [
        ("/zed/left/image_raw_color", "/zed/left/camera_info_raw", "/zed/left/camera_info"),
        ("/zed/left/image_rect_color", "/zed/left/camera_info", "/zed/left/camera_info_raw"),
        ("/rig/image_left", "/rig/camera_info_left", "/rig/camera_info"),
        ("/sensor_1/Color_0/image/data", "/sensor_1/Color_0/info/camera_info", "/sensor_0/Depth_0/info/camera_info"),
    ],
)
def test_info_topic_is_selected_by_driver_naming_convention(tmp_path, image_topic, own_topic, other_topic):
    source = open_bag(tmp_path, image_topic, [(own_topic, "camera", CAMERA), (other_topic, "camera", OTHER_CAMERA)])
    assert [frame.camera for frame in source] == [CAMERA] * 3
    assert source.warnings == []


@pytest.mark.parametrize("own_topic", ["/camera_info", "/colour/info"])
def test_camera_info_is_selected_by_frame_id(tmp_path, own_topic):
    other_info = ("/camera_info", "depth", OTHER_CAMERA)
    source = open_bag(tmp_path, "/image", [other_info, (own_topic, "/camera", CAMERA), other_info])
    assert [frame.camera for frame in source] == [CAMERA] * 3


@pytest.mark.parametrize(("topic", "expected_camera"), [("/depth/camera_info", None), ("/camera_info", CAMERA)])
def test_camera_info_with_other_frame_id_is_reported_and_used_only_if_sibling(tmp_path, topic, expected_camera):
    source = open_bag(tmp_path, "/image", [(topic, "depth", CAMERA)])
    assert [frame.camera for frame in source] == [expected_camera] * 3
    (warning,) = source.warnings
    assert "frame_id 'depth', but the images have 'camera'" in warning


def test_ros1_image_with_appended_depth_units_is_deserialized(tmp_path):
    records = list(make_sequence_records("ros1", make_noise_images(1)))
    bag = Bag(write_bag(tmp_path / "bag", "ros1", records))
    data = bytes(ROS1.serialize_ros1(records[0][2], "sensor_msgs/msg/Image")) + bytes(4)
    assert bag.deserialize(bag.get_topic("/camera/image_raw"), data).width == 64
