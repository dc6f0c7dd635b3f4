"""Plays a bag to the node, with RViz: ros2 launch critcam_ros bag.launch.py bag:=~/flight image:=/camera/image_raw

It also takes the arguments of gate.launch.py.
"""

from pathlib import Path

from launch import LaunchDescription
from launch.actions import (
    DeclareLaunchArgument,
    ExecuteProcess,
    GroupAction,
    IncludeLaunchDescription,
    OpaqueFunction,
    Shutdown,
    TimerAction,
)
from launch.conditions import UnlessCondition
from launch.launch_description_sources import PythonLaunchDescriptionSource

from critcam_ros.ros.launch_arguments import get_explicit_arguments

DEFAULT_ARGUMENTS = {"rate": "1.0", "rviz": "true"}
DISCOVERY_DELAY_S = "3"  # before playback, for the node to start and match the player's QoS
SHUTDOWN_DELAY_S = 3.0  # after playback, for the node to process its queue


def make_actions(context):
    arguments = DEFAULT_ARGUMENTS | get_explicit_arguments(context)
    gate = IncludeLaunchDescription(
        PythonLaunchDescriptionSource(str(Path(__file__).with_name("gate.launch.py"))),
        launch_arguments=(arguments | {"use_sim_time": "true", "queue": "all"}).items(),
    )
    # A shell does not expand the tilde in `bag:=~/flight`.
    bag_path = str(Path(arguments["bag"]).expanduser())
    # With RViz open, the last image stays until Ctrl-C.
    shutdown = TimerAction(period=SHUTDOWN_DELAY_S, actions=[Shutdown()], condition=UnlessCondition(arguments["rviz"]))
    options = ["--clock", "40", "--delay", DISCOVERY_DELAY_S, "--rate", arguments["rate"]]
    player = ExecuteProcess(cmd=["ros2", "bag", "play", bag_path, *options], output="screen", on_exit=[shutdown])
    profile = IncludeLaunchDescription(
        PythonLaunchDescriptionSource(str(Path(__file__).with_name("large_images.launch.py")))
    )
    return [profile, gate, player]


def generate_launch_description():
    actions = [
        DeclareLaunchArgument("bag", description="The bag to play."),
        DeclareLaunchArgument("image", description="The bag's Image or CompressedImage topic."),
        DeclareLaunchArgument("rate", default_value=DEFAULT_ARGUMENTS["rate"], description="Playback speed factor."),
        DeclareLaunchArgument("rviz", default_value=DEFAULT_ARGUMENTS["rviz"], description="Open RViz."),
        OpaqueFunction(function=make_actions),
    ]
    return LaunchDescription([GroupAction(actions)])
