"""Runs only RViz, for a ground station: ros2 launch critcam_ros rviz.launch.py namespace:=/drone1"""

from launch import LaunchDescription
from launch.actions import DeclareLaunchArgument
from launch.substitutions import LaunchConfiguration, PathJoinSubstitution
from launch_ros.actions import Node
from launch_ros.parameter_descriptions import ParameterValue
from launch_ros.substitutions import FindPackageShare


def generate_launch_description():
    return LaunchDescription(
        [
            DeclareLaunchArgument("namespace", default_value="", description="Namespace of the node to display."),
            DeclareLaunchArgument("use_sim_time", default_value="false", description="Use the time on /clock."),
            Node(
                package="rviz2",
                executable="rviz2",
                # The configuration's topics are relative, so the namespace selects the node.
                namespace=LaunchConfiguration("namespace"),
                arguments=["-d", PathJoinSubstitution([FindPackageShare("critcam_ros"), "config", "critcam.rviz"])],
                parameters=[{"use_sim_time": ParameterValue(LaunchConfiguration("use_sim_time"), value_type=bool)}],
            ),
        ]
    )
