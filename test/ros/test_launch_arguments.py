"""The command lines that `ros2 launch` builds. It needs a sourced ROS 2, with this package built by colcon."""

import re
import subprocess
from dataclasses import fields
from pathlib import Path

import pytest
import yaml

pytest.importorskip("ros2launch", reason="ros2 launch comes only with a ROS 2 install")

from critcam_ros.config.gate_config import GateConfig
from critcam_ros.config.node_config import NodeConfig
from critcam_ros.ros.dds_profile import find_fast_dds_name, get_profile_variable

LAUNCH_DIRECTORY = Path(__file__).parents[2] / "launch"
PARAMETER_NAMES = [field.name for config_class in (GateConfig, NodeConfig) for field in fields(config_class)]
PARENT_LAUNCH_FILE = f"""<launch>
  <arg name="use_sim_time" default="true"/>
  <arg name="params_file" default="nav2.yaml"/>
  <arg name="rviz" default="true"/>
  <include file="{LAUNCH_DIRECTORY}/gate.launch.py">
    <arg name="namespace" value="front"/>
    <arg name="camera_file" value="front.yaml"/>
    <arg name="camera_info" value="front_info"/>
    <arg name="record" value="runs"/>
  </include>
  <include file="{LAUNCH_DIRECTORY}/gate.launch.py">
    <arg name="namespace" value="down"/>
    <arg name="mask" value="$(var params_file).png"/>
  </include>
  <arg name="preset" default="robot_preset"/>
  <log message="parent: $(var params_file) $(var rviz) $(var preset) $(var model)"/>
</launch>"""


def run_launch(*arguments):
    """Return the output of `ros2 launch` when each process is replaced by an `echo` of its command line."""
    command = ["ros2", "launch", *map(str, arguments), "launch-prefix:=echo"]
    return subprocess.check_output(command, text=True, stderr=subprocess.STDOUT, timeout=120)


def read_node_parameters(output):
    """Return the parameters in the files that launch wrote, by full node name."""
    parameters = {}
    for path in map(Path, re.findall(r"--params-file (\S+)", output)):
        parameters |= {name: section["ros__parameters"] for name, section in yaml.safe_load(path.read_text()).items()}
        path.unlink()
    return parameters


def test_gate_launch_forwards_every_parameter_from_command_line():
    values = {name: str(index) for index, name in enumerate(PARAMETER_NAMES)}
    arguments = [f"{name}:={value}" for name, value in values.items()]
    output = run_launch(LAUNCH_DIRECTORY / "gate.launch.py", "namespace:=drone", "image:=/left", *arguments)
    assert read_node_parameters(output) == {"/drone/critcam": values | {"use_sim_time": False}}
    assert "-r image:=/left" in output


def test_gate_launch_shows_every_parameter_as_argument():
    output = run_launch("--show-args", LAUNCH_DIRECTORY / "gate.launch.py")
    assert set(re.findall(r"(?m)^    '(\w+)':", output)) >= {*PARAMETER_NAMES, "image", "rviz"}


def test_included_gate_launch_shares_only_sim_time_with_parent_and_sibling(tmp_path):
    parent_path = tmp_path / "robot.launch.xml"
    parent_path.write_text(PARENT_LAUNCH_FILE)
    output = run_launch(parent_path, "model:=robot.urdf")
    assert read_node_parameters(output) == {
        "/front/critcam": {"camera_file": "front.yaml", "record": "runs", "use_sim_time": True},
        "/down/critcam": {"mask": "nav2.yaml.png", "use_sim_time": True},
    }
    assert output.count("camera_info:=front_info") == 1
    assert "rviz2" not in output
    assert "parent: nav2.yaml true robot_preset robot.urdf" in output


def test_bag_launch_expands_home_directory_and_forwards_gate_arguments(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    arguments = ["bag:=~/flight", "image:=/left", "namespace:=drone", "rviz:=false", "rate:=0.5", "model:=paper"]
    output = run_launch(LAUNCH_DIRECTORY / "bag.launch.py", *arguments)
    assert re.search(rf"ros2 bag play {re.escape(str(tmp_path))}/flight .*--rate 0\.5", output)
    assert read_node_parameters(output) == {"/drone/critcam": {"model": "paper", "queue": "all", "use_sim_time": True}}


@pytest.mark.parametrize(
    ("user_profile", "expected_name"), [("", "config/fastdds_large_images.xml"), ("user.xml", "user.xml")]
)
def test_gate_launch_starts_driver_with_large_image_profile_unless_user_has_one(
    monkeypatch, user_profile, expected_name
):
    variable = get_profile_variable(find_fast_dds_name())
    monkeypatch.setenv(variable, user_profile)
    monkeypatch.delenv("ROS_LOCALHOST_ONLY", raising=False)
    driver = f"driver:=sh -c 'echo profile=${variable}'"
    output = run_launch(LAUNCH_DIRECTORY / "gate.launch.py", driver, "launch-prefix-filter:=.*gate")
    assert re.search(rf"profile=\S*{expected_name}", output)
    assert list(read_node_parameters(output).values()) == [{"use_sim_time": False}]
