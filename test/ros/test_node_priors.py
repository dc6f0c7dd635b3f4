"""The node with odometry, an IMU, static transforms and GPS."""

import numpy as np
import pytest
from geometry_msgs.msg import Point, PoseStamped, Quaternion, Transform, TransformStamped, Vector3
from nav_msgs.msg import Odometry, Path
from rclpy.qos import DurabilityPolicy, QoSProfile, qos_profile_sensor_data
from rclpy.serialization import serialize_message
from sensor_msgs.msg import Imu, NavSatFix, NavSatStatus
from visualization_msgs.msg import MarkerArray

from critcam_ros import Gate
from critcam_ros.export.run_directory import RunDirectory
from critcam_ros.gate.decision import DECISION_COLUMNS
from critcam_ros.ros.messages import make_header
from critcam_ros.sensors.messages import parse_imu, parse_pose
from critcam_ros.stamps import get_stamp_ns

from support.node_harness import PERIOD_NS, START_NS, encode_sequence, get_accepted_indices

ODOMETRY_PERIOD_NS = 3 * PERIOD_NS + 1_000_000
IMU_PERIOD_NS = 5_000_000
LATCHED_QOS = QoSProfile(depth=10, durability=DurabilityPolicy.TRANSIENT_LOCAL)


def get_position_m(stamp_ns):
    """The position along the y axis. It accelerates gently, so that an extrapolation differs from an interpolation."""
    elapsed_s = (stamp_ns - START_NS) / 1e9
    return -2.0 * elapsed_s - 0.2 * elapsed_s**2


def make_odometry(stamp_ns):
    message = Odometry(header=make_header(stamp_ns, "odom"), child_frame_id="base_link")
    message.pose.pose.position = Point(y=get_position_m(stamp_ns), z=5.0)
    return message


def list_stamps(period_ns, frame_count):
    return range(START_NS - 2 * period_ns, START_NS + (frame_count + 9) * PERIOD_NS, period_ns)


def connect_sensor(harness, message_type, topic):
    publisher = harness.node.create_publisher(message_type, topic, 1000)
    harness.wait_until(publisher.get_subscription_count)
    return publisher


def test_queue_all_decides_as_library_when_samples_arrive_after_images(harness, frames, camera):
    odometry_messages = list(map(make_odometry, list_stamps(ODOMETRY_PERIOD_NS, len(frames))))
    imu_messages = [Imu(header=make_header(stamp_ns, "imu")) for stamp_ns in list_stamps(IMU_PERIOD_NS, len(frames))]
    gate = Gate(camera)
    for sample in (*map(parse_pose, odometry_messages), *map(parse_imu, imu_messages)):
        gate.add_sample(sample)
    expected = [gate.process(image, stamp_ns=START_NS + index * PERIOD_NS) for index, image in enumerate(frames)]

    harness.embed_node(queue="all", odometry_topic="odometry", imu_topic="imu")
    harness.connect_camera("image", info_topic="camera_info").publish_calibration(camera)
    publishers = {Odometry: connect_sensor(harness, Odometry, "odometry"), Imu: connect_sensor(harness, Imu, "imu")}
    for message in sorted([*encode_sequence(frames), *odometry_messages, *imu_messages], key=get_stamp_ns):
        publishers.get(type(message), harness.image_publisher).publish(message)
        harness.executor.spin_once(0)
    harness.wait_until(lambda: len(harness.decisions) == len(frames))

    assert any(decision.baseline_m for decision in expected)
    rows = [{column: row[column] for column in DECISION_COLUMNS} for row in harness.decisions]
    assert rows == [decision.to_row() for decision in expected]
    harness.wait_until(lambda: harness.status.get("odometry prior") == "ok" and "gyro prior" in harness.status)


def test_lagging_odometry_gives_interpolated_poses_markers_and_companions(harness, frames, camera, tmp_path):
    poses = harness.collect_messages(PoseStamped, "critcam/keyframe/pose")
    paths = harness.collect_messages(Path, "critcam/path")
    marker_arrays = harness.collect_messages(MarkerArray, "critcam/markers")
    companions = harness.collect_messages(Odometry, f"critcam/companion{harness.namespace}/odometry")
    harness.embed_node(odometry_topic="odometry", companions="odometry", record=str(tmp_path), overlay_rate=60)
    harness.connect_camera("image", info_topic="camera_info").publish_calibration(camera)
    publisher = connect_sensor(harness, Odometry, "odometry")
    odometry_stamps_ns = list_stamps(ODOMETRY_PERIOD_NS, len(frames))
    for message in sorted([*encode_sequence(frames), *map(make_odometry, odometry_stamps_ns)], key=get_stamp_ns):
        if isinstance(message, Odometry):
            publisher.publish(message)
        else:
            harness.play_messages([message], max_in_flight=0)
    accepted_stamps_ns = [START_NS + index * PERIOD_NS for index in get_accepted_indices(harness.decisions)]
    harness.wait_until(lambda: len(poses) == len(companions) == len(accepted_stamps_ns) > 3)
    assert harness.set_parameter("record", "").successful

    assert list(map(get_stamp_ns, poses)) == accepted_stamps_ns
    sample_times_ns = np.array(odometry_stamps_ns) - START_NS
    sample_positions_m = list(map(get_position_m, odometry_stamps_ns))
    expected_m = np.interp(np.array(accepted_stamps_ns) - START_NS, sample_times_ns, sample_positions_m)
    assert [pose.pose.position.y for pose in poses] == pytest.approx(expected_m, abs=1e-6)
    (run,) = map(RunDirectory, tmp_path.iterdir())
    assert [frame.pose.position[1] for frame in run.read_saved_frames()] == pytest.approx(expected_m, abs=1e-4)
    harness.wait_until(lambda: paths and len(paths[-1].poses) > 1 and marker_arrays)
    assert {message.header.frame_id for message in (*poses, paths[-1], *marker_arrays[-1].markers)} == {"odom"}
    assert paths[-1].poses[1].pose.position.y == pytest.approx(expected_m[1], abs=0.02)
    reference_apex = next(marker for marker in marker_arrays[-1].markers if marker.ns == "reference").points[0]
    assert reference_apex.z == pytest.approx(5.0)


def test_late_odometry_delays_no_frame_and_is_reported_as_stale(harness, frames, camera):
    harness.embed_node(queue="all", odometry_topic="odometry").connect_camera("image", info_topic="camera_info")
    harness.publish_calibration(camera)
    publisher = connect_sensor(harness, Odometry, "odometry")
    gate = Gate(camera)
    for image, message in zip(frames, encode_sequence(frames), strict=True):
        publisher.publish(make_odometry(get_stamp_ns(message) - 10 * 10**9))
        (row,) = harness.play_messages([message], max_in_flight=0)
        assert row["action"] == gate.process(image, stamp_ns=get_stamp_ns(message)).action
    assert harness.wait_for_status("odometry is stale")["odometry prior"] == "stale"


def test_diagnostics_name_unused_topic_and_topic_of_wrong_type(harness):
    harness.node.create_publisher(Odometry, "odometry", 1)
    harness.embed_node(imu_topic="odometry")
    status = harness.wait_for_status("carries nav_msgs/msg/Odometry, not Imu")
    assert f"set odometry_topic to {harness.namespace}/odometry" in status["unused topics"]


def test_node_reports_odometry_that_does_not_deserialize(harness):
    harness.embed_node(odometry_topic="odometry")
    connect_sensor(harness, Odometry, "odometry").publish(serialize_message(make_header(START_NS, "odom")))
    assert harness.wait_for_status("do not match the installed definition of Odometry")["level"] >= 1


def test_node_reports_odometry_without_valid_pose(harness):
    harness.embed_node(odometry_topic="odometry")
    message = make_odometry(START_NS)
    message.pose.pose.position.x = float("nan")
    connect_sensor(harness, Odometry, "odometry").publish(message)
    assert harness.wait_for_status("has no valid measurement")["level"] >= 1


def test_node_without_priors_records_geotags_and_ignores_sensors(harness, frames, camera, tmp_path):
    odometry_publisher = harness.node.create_publisher(Odometry, "odometry", 1)
    harness.embed_node(use_priors=False, odometry_topic="odometry", record=str(tmp_path))
    harness.connect_camera("image", info_topic="camera_info")
    fix = NavSatFix(header=make_header(START_NS, "gps"), latitude=47.0)
    connect_sensor(harness, NavSatFix, "fix").publish(fix)
    harness.play_messages(encode_sequence(frames[:1]), camera)
    harness.wait_until(lambda: harness.status["recorded keyframes"] == "1")
    assert "gps prior" not in harness.status
    assert odometry_publisher.get_subscription_count() == 0
    (run,) = map(RunDirectory, tmp_path.iterdir())
    assert run.read_saved_frames()[0].fix.latitude == pytest.approx(47.0)


def test_node_selects_gps_topic_that_has_fixes(harness, frames, camera, tmp_path):
    statuses = {"global": NavSatStatus.STATUS_NO_FIX, "raw/fix": NavSatStatus.STATUS_FIX}
    publishers = {
        status: harness.node.create_publisher(NavSatFix, f"mavros/global_position/{name}", qos_profile_sensor_data)
        for name, status in statuses.items()
    }
    harness.embed_node(record=str(tmp_path)).connect_camera("image", info_topic="camera_info")
    for status, publisher in publishers.items():
        harness.wait_until(publisher.get_subscription_count)
        header = make_header(START_NS, "gps")
        publisher.publish(NavSatFix(header=header, status=NavSatStatus(status=status), latitude=47.0 + status))
    harness.play_messages(encode_sequence(frames[:1]), camera)
    harness.wait_until(lambda: harness.status["recorded keyframes"] == "1")
    assert harness.status["GPS topic"] == f"{harness.namespace}/mavros/global_position/raw/fix"
    (run,) = map(RunDirectory, tmp_path.iterdir())
    assert run.read_saved_frames()[0].fix.latitude == pytest.approx(47.0)


def test_static_transforms_give_mounting_and_receive_world_frame(harness, frames, camera):
    tf_message_type = pytest.importorskip("tf2_msgs.msg").TFMessage
    tf_messages = []
    harness.node.create_subscription(tf_message_type, "/tf_static", tf_messages.append, LATCHED_QOS)
    mounting = Transform(translation=Vector3(x=0.25), rotation=Quaternion(x=-0.5, y=0.5, z=-0.5, w=0.5))
    transform = TransformStamped(header=make_header(0, "base_link"), child_frame_id="camera", transform=mounting)
    tf_publisher = harness.node.create_publisher(tf_message_type, "/tf_static", LATCHED_QOS)
    tf_publisher.publish(tf_message_type(transforms=[transform]))
    poses = harness.collect_messages(PoseStamped, "critcam/keyframe/pose")

    def has_edge(parent_frame_id):
        return any(item.header.frame_id == parent_frame_id for message in tf_messages for item in message.transforms)

    harness.embed_node(odometry_topic="odometry").connect_camera("image", info_topic="camera_info")
    harness.wait_until(lambda: has_edge("critcam"))
    publisher = connect_sensor(harness, Odometry, "odometry")
    for stamp_ns in list_stamps(ODOMETRY_PERIOD_NS, 1):
        publisher.publish(make_odometry(stamp_ns))
    harness.play_messages(encode_sequence(frames[:1]), camera)
    pose = harness.wait_until(lambda: poses)[0].pose
    assert pose.position.x == pytest.approx(0.25)
    assert abs(pose.orientation.w) == pytest.approx(0.5)
    harness.wait_until(lambda: has_edge("odom"))


def test_px4_odometry_is_published_in_east_north_up(harness, frames, camera):
    message_type = pytest.importorskip("px4_msgs.msg").VehicleOdometry
    poses = harness.collect_messages(PoseStamped, "critcam/keyframe/pose")
    harness.embed_node(odometry_topic="odometry").connect_camera("image", info_topic="camera_info")
    publisher = connect_sensor(harness, message_type, "odometry")
    for stamp_ns in list_stamps(ODOMETRY_PERIOD_NS, 1):
        fields = {"pose_frame": 1, "position": [1.0, 2.0, -3.0], "q": [1.0, 0.0, 0.0, 0.0]}
        publisher.publish(message_type(timestamp_sample=stamp_ns // 1000, **fields))
    harness.play_messages(encode_sequence(frames[:1]), camera)
    assert harness.wait_until(lambda: poses)[0].pose.position == Point(x=2.0, y=1.0, z=3.0)
