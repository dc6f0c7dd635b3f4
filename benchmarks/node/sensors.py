"""The sensor messages of a rendered sequence: a 200 Hz IMU, 30 Hz odometry and 5 Hz GPS."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from geometry_msgs.msg import Point, Pose, Quaternion, Vector3
from nav_msgs.msg import Odometry
from scipy.spatial.transform import Rotation, Slerp
from sensor_msgs.msg import Imu, NavSatFix, NavSatStatus

from critcam_ros.ground_truth.poses import GroundTruth
from critcam_ros.ros.messages import make_header

from support.node_harness import PERIOD_NS, START_NS

SENSOR_TOPICS = {Imu: "imu", Odometry: "odometry", NavSatFix: "fix"}
IMU_PERIOD_NS = 5_000_000
GPS_PERIOD_NS = 200_000_000
SCENE_DEPTH_M = 20.0
METRES_PER_DEGREE = 111_200


def make_sensor_messages(truth: GroundTruth, indices: list[int]) -> Iterator[Any]:
    """Yield the messages of a stream that shows the frames `indices` of `truth`, PERIOD_NS apart."""
    times_ns = np.arange(len(indices)) * PERIOD_NS
    positions_m = truth.centres[indices] * SCENE_DEPTH_M / np.nanmedian(truth.depths)
    orientations = Rotation.from_matrix(truth.orientations[indices])
    for time_ns, (x, y, z), (qx, qy, qz, qw) in zip(
        times_ns.tolist(), positions_m.tolist(), orientations.as_quat().tolist(), strict=True
    ):
        odometry = Odometry(header=make_header(START_NS + time_ns, "odom"), child_frame_id="base_link")
        odometry.pose.pose = Pose(position=Point(x=x, y=y, z=z), orientation=Quaternion(x=qx, y=qy, z=qz, w=qw))
        yield odometry
        if time_ns % GPS_PERIOD_NS < PERIOD_NS:
            yield NavSatFix(
                header=odometry.header,
                status=NavSatStatus(status=NavSatStatus.STATUS_FIX),
                latitude=1 + z / METRES_PER_DEGREE,
                longitude=1 + x / METRES_PER_DEGREE,
                altitude=-y,
            )
    imu_times_ns = np.arange(0, times_ns[-1], IMU_PERIOD_NS)
    imu_orientations = Slerp(times_ns, orientations)(imu_times_ns)
    rates = (imu_orientations[:-1].inv() * imu_orientations[1:]).as_rotvec() * 1e9 / IMU_PERIOD_NS
    for time_ns, (x, y, z) in zip(imu_times_ns.tolist(), rates.tolist(), strict=False):
        header = make_header(START_NS + time_ns + IMU_PERIOD_NS // 2, "imu")
        yield Imu(header=header, angular_velocity=Vector3(x=x, y=y, z=z))
