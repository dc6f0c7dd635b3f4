from importlib import import_module
from importlib.util import find_spec

import pytest

from critcam_ros import Camera
from critcam_ros.simulation.sequences import render_sequence

collect_ignore_glob = [] if find_spec("rclpy") else ["*"]
# launch_testing imports each module while it lists the directory, so a module-level skip would skip all of them.
if (
    find_spec("launch_testing")
    and "critcam_ros" not in import_module("ament_index_python").get_packages_with_prefixes()
):
    collect_ignore_glob.append("test_launch_*.py")


@pytest.fixture(scope="session", autouse=True)
def node_profile():
    """Load the node's profile into this process, which Fast DDS does once, when the first node is created."""
    from critcam_ros.ros.dds_profile import use_node_profile

    from support.node_harness import NodeTestHarness, start_ros

    start_ros()
    with use_node_profile(), NodeTestHarness():
        pass


@pytest.fixture(scope="session")
def camera():
    return Camera(320, 240, 230.0, 230.0, 159.5, 119.5)


@pytest.fixture(scope="session")
def frames(camera):
    """A sideways translation, with a keyframe every few frames."""
    return list(render_sequence("sideways", 3, frames=40, camera=camera, speed=0.008, texture="blocks").frames())


@pytest.fixture
def harness():
    from support.node_harness import NodeTestHarness

    with NodeTestHarness() as harness:
        yield harness
