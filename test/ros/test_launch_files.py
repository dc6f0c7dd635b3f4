"""gate.launch.py under launch_testing. It needs a sourced ROS 2, with this package built by colcon."""

import unittest
from pathlib import Path

import pytest

pytest.importorskip("launch_testing", reason="launch_testing comes only with a ROS 2 install")

import launch_testing.actions
import launch_testing.asserts
from launch import LaunchDescription
from launch.actions import IncludeLaunchDescription
from launch.launch_description_sources import PythonLaunchDescriptionSource
from rcl_interfaces.srv import GetParameters
from rclpy.parameter import parameter_value_to_python

from critcam_ros import Camera
from critcam_ros.gate.decision import Action
from critcam_ros.simulation.sequences import render_sequence

from support.node_harness import NodeTestHarness, encode_sequence, get_accepted_indices, start_ros

CAMERA = Camera(320, 240, 230.0, 230.0, 159.5, 119.5)
# The first include's arguments must not reach the second.
ARGUMENTS_BY_NAMESPACE = {
    "/right": {
        "image": "stereo/image",
        "camera_info": "calibration",
        "queue": "all",
        "preset": "sfm",
        "max_interval": "1e1",
        "shortcuts": "false",
    },
    "/left": {"image": "camera/image_raw", "queue": "all"},
    "/idle": {"model": "paper", "graph": "off", "preset": "sfm"},
}


@pytest.mark.launch_test
def generate_test_description():
    start_ros()
    launch_path = str(Path(__file__).parents[2] / "launch" / "gate.launch.py")
    includes = [
        IncludeLaunchDescription(
            PythonLaunchDescriptionSource(launch_path), launch_arguments=[("namespace", namespace), *arguments.items()]
        )
        for namespace, arguments in ARGUMENTS_BY_NAMESPACE.items()
    ]
    return LaunchDescription([*includes, launch_testing.actions.ReadyToTest()])


def get_parameters(namespace, *names):
    with NodeTestHarness(namespace) as harness:
        response = harness.call_service("get_parameters", GetParameters.Request(names=names), GetParameters)
    return [parameter_value_to_python(value) for value in response.values]


class TestIncludedNodes(unittest.TestCase):
    def test_nodes_use_their_own_topics_and_presets(self):
        sequence = render_sequence("sideways", 3, frames=40, camera=CAMERA, speed=0.008, texture="blocks")
        messages = encode_sequence(sequence.frames())
        with NodeTestHarness("/left") as left_harness, NodeTestHarness("/right") as right_harness:
            slam_decisions = left_harness.connect_camera().play_messages(messages, CAMERA)
            sfm_decisions = right_harness.connect_camera("stereo/image", info_topic="calibration").play_messages(
                messages, CAMERA
            )
            right_harness.wait_until(lambda: right_harness.status["calibration"] == "/right/calibration")
        assert len(slam_decisions) == len(sfm_decisions) == len(messages)
        assert (
            len(get_accepted_indices(slam_decisions, Action.KEYFRAME))
            > len(get_accepted_indices(sfm_decisions, Action.KEYFRAME))
            > 0
        )

    def test_nodes_parse_their_own_launch_arguments(self):
        assert get_parameters("/right", "max_interval", "shortcuts") == [10.0, False]
        assert get_parameters("/left", "max_interval", "shortcuts") == [0.0, True]
        assert get_parameters("/idle", "model", "graph") == ["paper", "off"]


@launch_testing.post_shutdown_test()
class TestShutdown(unittest.TestCase):
    def test_nodes_exit_cleanly(self, proc_info):
        launch_testing.asserts.assertExitCodes(proc_info)
