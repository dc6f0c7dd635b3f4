import math
from types import SimpleNamespace as Message

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from critcam_ros.errors import InputError
from critcam_ros.sensors.messages import SampleConverter
from critcam_ros.sensors.samples import GyroSample, MountingSample, OrientationSample, PoseSample
from critcam_ros.sensors.topics import describe_unused_topics, rank_odometry_topics

IDENTITY = (0.0, 0.0, 0.0, 1.0)


def make_header(frame_id):
    return Message(stamp=Message(sec=3, nanosec=5), frame_id=frame_id)


def make_fields(values):
    return Message(**dict(zip("xyzw", values, strict=False)))


def make_odometry(position=(1.0, 2.0, 3.0), orientation=IDENTITY, variance=0.0):
    pose = Message(position=make_fields(position), orientation=make_fields(orientation))
    covariance = np.diag([variance / 4, variance / 4, variance, 9, 9, 9]).ravel()
    return Message(header=make_header("/odom"), child_frame_id="body", pose=Message(pose=pose, covariance=covariance))


def make_tf(parent, child, position, orientation):
    transform = Message(translation=make_fields(position), rotation=make_fields(orientation))
    return Message(transforms=[Message(header=make_header(parent), child_frame_id=child, transform=transform)])


def test_odometry_gives_pose_frames_and_largest_sigma():
    samples = SampleConverter().convert_message("nav_msgs/msg/Odometry", make_odometry(variance=0.25))
    assert samples == [PoseSample(3_000_000_005, (1, 2, 3), IDENTITY, "odom", "body", 0.5)]


def test_pose_stamped_has_default_body_frame_and_no_sigma():
    message = Message(header=make_header("map"), pose=make_odometry().pose.pose)
    samples = SampleConverter().convert_message("geometry_msgs/PoseStamped", message)
    assert samples == [PoseSample(3_000_000_005, (1, 2, 3), IDENTITY, "map", "base_link")]


@pytest.mark.parametrize("fields", [{"position": (math.nan, 0, 0)}, {"orientation": (0, 0, 0, 0)}])
def test_invalid_pose_gives_no_sample(fields):
    assert SampleConverter().convert_message("nav_msgs/msg/Odometry", make_odometry(**fields)) == []


def test_unsupported_type_is_named():
    with pytest.raises(InputError, match="std_msgs/msg/String; expected one of Odometry"):
        SampleConverter().convert_message("std_msgs/msg/String", Message())


@pytest.mark.parametrize(("pose_frame", "position", "forward"), [(1, (2, 1, 3), (0, 1, 0)), (2, (1, -2, 3), (1, 0, 0))])
def test_px4_odometry_is_converted_to_rep_103(pose_frame, position, forward):
    message = Message(timestamp=9, timestamp_sample=7, pose_frame=pose_frame, position=[1, 2, -3], q=[1, 0, 0, 0])
    message.position_variance = [math.nan] * 3
    (sample,) = SampleConverter().convert_message("px4_msgs/msg/VehicleOdometry", message)
    assert (sample.stamp_ns, sample.position, sample.position_sigma_m) == (7000, position, None)
    axes = Rotation.from_quat(sample.orientation).apply([(1, 0, 0), (0, 0, 1)])
    assert axes == pytest.approx(np.array([forward, (0, 0, 1)]))


@pytest.mark.parametrize(("covariance", "sample_count"), [(0.0, 1), (-1.0, 0)])
def test_imu_gives_sample_unless_marked_absent(covariance, sample_count):
    message = Message(header=make_header("imu"), angular_velocity=make_fields((1, 2, 3)))
    message.angular_velocity_covariance = [covariance] * 9
    samples = SampleConverter().convert_message("sensor_msgs/msg/Imu", message)
    assert samples == [GyroSample(3_000_000_005, (1, 2, 3))] * sample_count


def test_mounting_is_resolved_once_through_common_ancestor():
    rotations = Rotation.random(3, random_state=0)
    positions = np.arange(9.0).reshape(3, 3)
    converter = SampleConverter()
    samples = converter.convert_message("nav_msgs/msg/Odometry", make_odometry())
    for index, frames in enumerate([("base", "body"), ("base", "camera"), ("camera", "optical")]):
        tf = make_tf(*frames, positions[index], rotations[index].as_quat())
        samples += converter.convert_message("tf2_msgs/msg/TFMessage", tf)
    samples += converter.set_camera_frame("/optical") + converter.convert_message("tf2_msgs/msg/TFMessage", tf)
    (mounting,) = [sample for sample in samples if isinstance(sample, MountingSample)]
    expected_position = rotations[0].inv().apply(positions[1] + rotations[1].apply(positions[2]) - positions[0])
    expected_rotation = rotations[0].inv() * rotations[1] * rotations[2]
    assert mounting.frame_id == "body"
    assert mounting.position == pytest.approx(expected_position)
    assert Rotation.from_quat(mounting.orientation).as_matrix() == pytest.approx(expected_rotation.as_matrix())


@pytest.mark.parametrize(
    ("angles_deg", "optical_axis", "image_right"),
    [((0, 0, 0), (0, 1, 0), (1, 0, 0)), ((90, -90, 0), (0, 0, -1), (0, -1, 0)), ((0, 0, 90), (0, 1, 0), (0, 0, -1))],
)
def test_gimbal_angles_give_optical_frame_in_enu(angles_deg, optical_axis, image_right):
    rotation = Rotation.from_quat(OrientationSample.from_gimbal_angles(0, *angles_deg).orientation)
    assert rotation.apply([(0, 0, 1), (1, 0, 0)]) == pytest.approx(np.array([optical_axis, image_right]))


def test_topics_are_ranked_by_type_without_commands():
    message_types = {
        "/a/pose": "geometry_msgs/msg/PoseStamped",
        "/goal_pose": "geometry_msgs/msg/PoseStamped",
        "/critcam/keyframe/pose": "geometry_msgs/msg/PoseStamped",
        "/odom": "nav_msgs/msg/Odometry",
        "/imu": "sensor_msgs/msg/Imu",
    }
    assert rank_odometry_topics(message_types) == ["/odom", "/a/pose"]
    assert describe_unused_topics(message_types, "/odom", "") == [
        "not used as a motion prior: /imu; set imu_topic to /imu to use it"
    ]
