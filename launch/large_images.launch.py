"""Gives the Fast DDS profile for large images to the processes that a parent launch file starts after including it.

Include it before the camera driver and gate.launch.py. A profile that is already selected stays in effect.
"""

from launch import LaunchDescription
from launch.actions import LogInfo, OpaqueFunction, SetEnvironmentVariable
from launch.substitutions import PathJoinSubstitution
from launch_ros.substitutions import FindPackageShare

from critcam_ros.ros.dds_profile import DRIVER_PROFILE_NAME, find_fast_dds_name, get_profile_variable, has_user_profile


def make_actions(context):
    if has_user_profile(context.environment):
        return []
    if context.environment.get("ROS_LOCALHOST_ONLY") == "1":
        return [LogInfo(msg=f"{DRIVER_PROFILE_NAME} is not applied: its UDP transport would ignore ROS_LOCALHOST_ONLY")]
    profile_path = PathJoinSubstitution([FindPackageShare("critcam_ros"), "config", DRIVER_PROFILE_NAME])
    return [SetEnvironmentVariable(get_profile_variable(find_fast_dds_name()), profile_path)]


def generate_launch_description():
    return LaunchDescription([OpaqueFunction(function=make_actions)])
