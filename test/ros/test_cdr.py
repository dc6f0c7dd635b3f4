import pytest
from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus
from geometry_msgs.msg import Point, Pose, PoseStamped, Quaternion, Vector3
from nav_msgs.msg import Odometry
from rclpy.serialization import deserialize_message, serialize_message
from sensor_msgs.msg import Imu

from critcam_ros.ros.cdr import parse_sensor_message, serialize_ok_status
from critcam_ros.ros.messages import make_header, make_key_values
from critcam_ros.sensors.messages import parse_imu, parse_pose

STAMP_NS = 1_700_000_000_123_456_789
FRAME_IDS = [*("f" * length for length in range(9)), "kamera_ü"]  # every alignment


@pytest.mark.parametrize("frame_id", FRAME_IDS)
def test_parse_sensor_message_gives_same_samples_as_rclpy(frame_id):
    header = make_header(STAMP_NS, frame_id)
    pose = Pose(position=Point(x=1.0, y=2.0, z=3.0), orientation=Quaternion(x=0.1, y=0.2, z=0.3, w=0.9))
    odometry = Odometry(header=header, child_frame_id=frame_id * 2)
    odometry.pose.pose = pose
    odometry.pose.covariance = [float(index) for index in range(36)]
    imu = Imu(header=header, angular_velocity=Vector3(x=0.1, y=0.2, z=0.3))
    for message, parse in ((imu, parse_imu), (odometry, parse_pose), (PoseStamped(pose=pose), parse_pose)):
        assert parse(parse_sensor_message(serialize_message(message), type(message))) == parse(message) is not None


def test_parse_sensor_message_keeps_marker_of_missing_angular_velocity():
    imu = Imu(angular_velocity_covariance=[-1.0] + [0.0] * 8)
    assert parse_imu(parse_sensor_message(serialize_message(imu), Imu)) is None


@pytest.mark.parametrize("text", FRAME_IDS)
def test_serialize_ok_status_equals_message_of_rclpy(text):
    header = make_header(STAMP_NS, text)
    values = {"empty": "", text: "1", "last": text}
    status = DiagnosticStatus(name=f"/{text}", message="reject", hardware_id=text, values=make_key_values(values))
    data = serialize_ok_status(header, status.name, status.message, values)
    assert deserialize_message(data, DiagnosticArray) == DiagnosticArray(header=header, status=[status])
