"""The node's dependencies, and the files that must agree with its code."""

import json
import re
import runpy
import subprocess
import sys
from pathlib import Path

import yaml

from critcam_ros import __version__

from support.node_harness import start_ros

ROOT_DIRECTORY = Path(__file__).parents[2]
PARAMETER_PAGE_PATH = ROOT_DIRECTORY / "docs" / "parameters.md"
OFFLINE_MODULES = {
    *("av", "dask", "jinja2", "joblib", "matplotlib", "mcap", "pycolmap", "rosbags", "sklearn", "tqdm"),
    *("critcam_ros.evaluation", "critcam_ros.ground_truth", "critcam_ros.simulation", "critcam_ros.training"),
    *("critcam_ros.export.report", "critcam_ros.io.rosbag", "critcam_ros.pipelines.replay"),
}


def test_node_with_graph_imports_no_offline_module():
    script = "import sys, critcam_ros.ros.node, critcam_ros.gate.keyframe_graph; print(*sys.modules)"
    modules = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert "critcam_ros.pipelines.frame_processing" in modules
    assert not modules & OFFLINE_MODULES


def test_parameter_page_equals_generator_output():
    start_ros()
    page = runpy.run_path(str(ROOT_DIRECTORY / "docs" / "generate.py"))["render_page"]()
    assert page == PARAMETER_PAGE_PATH.read_text(), "run: python docs/generate.py"


def test_rviz_config_displays_documented_output_topics():
    config = yaml.safe_load((ROOT_DIRECTORY / "config" / "critcam.rviz").read_text())
    _grid, *displays = config["Visualization Manager"]["Displays"]
    assert displays
    for display in displays:
        assert display["Topic"]["Value"].replace("critcam/", "| `~/") + "` | out" in PARAMETER_PAGE_PATH.read_text()


def test_manifest_version_equals_package_version():
    assert f"<version>{__version__}</version>" in (ROOT_DIRECTORY / "package.xml").read_text()


def test_foxglove_layout_shows_every_panel_and_uses_documented_interfaces():
    text = (ROOT_DIRECTORY / "config" / "critcam.foxglove.json").read_text()
    layout = json.loads(text)
    assert sorted(re.findall(r'"(\w+!\w+)"', json.dumps(layout["layout"]))) == sorted(layout["configById"])
    names = re.findall(r'"/critcam/([\w/]+)', text)
    assert {"overlay", "markers", "enable"} <= set(names)
    for name in names:
        assert f"| `~/{name}` |" in PARAMETER_PAGE_PATH.read_text()
