"""Runs the node: ros2 launch critcam_ros gate.launch.py image:=/camera/image_raw

Every parameter of the node is a launch argument. When this file is included, only the include's own
`launch_arguments` and the inherited `use_sim_time` apply: a parent's `model` or `params_file` is not the gate's.
"""

import posixpath
import shlex
from pathlib import Path

from launch import LaunchDescription
from launch.actions import DeclareLaunchArgument, ExecuteProcess, GroupAction, IncludeLaunchDescription, OpaqueFunction
from launch.conditions import IfCondition
from launch.launch_description_sources import PythonLaunchDescriptionSource
from launch.substitutions import LaunchConfiguration
from launch_ros.actions import Node
from launch_ros.parameter_descriptions import ParameterValue

from critcam_ros.ros.launch_arguments import get_explicit_arguments
from critcam_ros.ros.parameters import PARAMETER_FIELDS, NodeParameters, resolve_parameters


def include_launch_file(name, **arguments):
    source = PythonLaunchDescriptionSource(str(Path(__file__).with_name(name)))
    return IncludeLaunchDescription(source, launch_arguments=arguments.items())


def make_actions(context):
    arguments = {name: value for name, value in get_explicit_arguments(context).items() if value}
    namespace = arguments.get("namespace", "")
    values = {name: value for name, value in arguments.items() if name in PARAMETER_FIELDS}
    # Passed as strings, so that a directory named 2025 stays a name. The node parses numbers and booleans.
    parameters = {name: ParameterValue(LaunchConfiguration(name), value_type=str) for name in values}
    parameters["use_sim_time"] = IfCondition(LaunchConfiguration("use_sim_time")).evaluate(context)
    actions = []
    if IfCondition(arguments.get("rviz", "false")).evaluate(context):
        # RViz starts first: if it is not installed, launch fails before it can leave an orphaned node.
        actions.append(include_launch_file("rviz.launch.py", namespace=namespace))
        node_name = posixpath.join("/", context.launch_configurations.get("ros_namespace", ""), namespace, "critcam")
        if "graph" not in values and NodeParameters().with_values(resolve_parameters(values, node_name)).graph == "off":
            parameters["graph"] = "observe"
    if "driver" in arguments:
        # The node gets the profile too, so that it receives through the driver's large shared-memory segment.
        actions.append(include_launch_file("large_images.launch.py"))
        actions.append(ExecuteProcess(cmd=shlex.split(arguments["driver"]), output="screen"))
    node = Node(
        package="critcam_ros",
        executable="gate",
        name="critcam",
        namespace=namespace or None,
        parameters=[parameters],
        remappings=[(name, arguments[name]) for name in ("image", "camera_info") if name in arguments],
        output="screen",
    )
    return [*actions, node]


def generate_launch_description():
    actions = [
        DeclareLaunchArgument("image", default_value="image", description="Image or CompressedImage topic."),
        DeclareLaunchArgument("camera_info", default_value="", description="Empty: the image topic's sibling."),
        DeclareLaunchArgument("namespace", default_value="", description="Namespace of the node."),
        DeclareLaunchArgument("use_sim_time", default_value="false", description="Use the time on /clock."),
        DeclareLaunchArgument("rviz", default_value="false", description="Open RViz, and build the graph for it."),
        DeclareLaunchArgument(
            "driver", default_value="", description="Command of a camera driver to start with the large-image profile."
        ),
        *(
            DeclareLaunchArgument(name, default_value="", description=field.metadata["help"])
            for name, field in PARAMETER_FIELDS.items()
        ),
        OpaqueFunction(function=make_actions),
    ]
    # The group is a scope: without it, these defaults would replace those that a parent declares later.
    return LaunchDescription([GroupAction(actions)])
