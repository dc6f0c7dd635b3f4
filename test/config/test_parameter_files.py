"""Parameter files."""

import re
from dataclasses import asdict

import numpy as np
import pytest

from critcam_ros import GateConfig, InputError
from critcam_ros.config.parameter_files import dump_parameters, load_config, read_parameters

ROS_FILE = "/**:\n  ros__parameters:\n    buffer_size: 10\n    min_overlap: 0.5\n"


@pytest.fixture
def write_file(tmp_path):
    def write(text):
        (tmp_path / "gate.yaml").write_text(text, "utf-8")
        return tmp_path / "gate.yaml"

    return write


def test_load_config_applies_preset_then_file_then_overrides(write_file):
    assert load_config() == GateConfig()
    config = load_config("sfm", write_file(ROS_FILE), {"buffer_size": "20"})
    assert (config.graph, config.min_overlap, config.buffer_size) == ("decide", 0.5, 20)


@pytest.mark.parametrize(
    "text",
    [
        "buffer_size: 10\nmin_overlap: .5",
        '{"buffer_size": "10", "min_overlap": 5e-1}',
        "\ufeff" + ROS_FILE.replace("\n", "\r\n").replace("  ", "\t"),
        *(ROS_FILE.replace("10", spelling) for spelling in ("10.0", "1e1", "010", "+10")),
        *(ROS_FILE.replace("/**", node) for node in ("critcam", "/drone/critcam", "/*/critcam", "my_gate")),
        "drone:\n  critcam:\n    ros__parameters: {buffer_size: 10, min_overlap: 0.5}",
        ROS_FILE + "    queue: all\n    use_sim_time: true\n    graph: off\n    shortcuts: yes\n",
        ROS_FILE + "/camera:\n  ros__parameters: {fps: 30}\n/critcam:\n  ros__parameters: {buffer_size: 10}",
        ROS_FILE + "/camera:\n  ros__parameters: {fps: 30, buffer_size: 3}",
    ],
)
def test_load_config_accepts_equivalent_spellings(write_file, text):
    assert load_config(file=write_file(text)) == GateConfig(buffer_size=10, min_overlap=0.5)


def test_read_parameters_selects_sections_by_node_name(write_file):
    path = write_file(
        ROS_FILE + "/left/critcam:\n  ros__parameters: {buffer_size: 1}\n/right/*:\n  ros__parameters: {buffer_size: 2}"
    )
    nodes = ("/left/critcam", "/right/critcam", "/critcam")
    assert [read_parameters(path, node)["buffer_size"] for node in nodes] == ["1", "2", "10"]
    with pytest.raises(InputError, match="for /other, not for /critcam"):
        read_parameters(write_file(ROS_FILE.replace("/**", "other")), "/critcam")


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        (ROS_FILE.replace("min_overlap", "min_overlp"), "did you mean 'min_overlap'"),
        (ROS_FILE.replace("ros__", "ros_"), "outside `ros__parameters`"),
        (ROS_FILE + "min_baseline: 0.2", "min_baseline is outside"),
        (ROS_FILE + "    buffer_size: 11", "line 5: buffer_size is given twice"),
        (ROS_FILE.replace("0.5", "0,5"), "must be a number"),
        (ROS_FILE.replace("10", "1:30"), "must be a number"),
        (ROS_FILE.replace("0.5", "nan"), "must lie between"),
        (ROS_FILE.replace(" 10", ""), "has no value"),
        (ROS_FILE.replace("/**", "/a/critcam") + ROS_FILE.replace("/**", "/b/critcam"), "several nodes"),
        (ROS_FILE + '"two\\nlines": 1', "two lines is outside"),
        ("", "not a parameter file"),
        (ROS_FILE + "\tshortcuts: true", "indented with tabs"),
        ("buffer_size=10", "not a parameter file"),
        (ROS_FILE + "---\n" + ROS_FILE, "not a parameter file"),
    ],
)
def test_invalid_parameter_file_raises_error_that_names_cause(write_file, text, expected_message):
    with pytest.raises(InputError, match=rf"gate\.yaml: .*{expected_message}"):
        load_config(file=write_file(text))


def test_load_config_names_missing_file_or_unknown_preset():
    with pytest.raises(InputError, match=r"absent\.yaml: No such file"):
        load_config(file="absent.yaml")
    with pytest.raises(InputError, match="one of sfm, slam"):
        load_config("../slam")


def test_dump_parameters_round_trips_through_load_config(write_file):
    config = GateConfig(min_baseline=1e-5, mask="off", model="a: b #é.json", shortcuts=False)
    assert load_config("sfm", write_file(dump_parameters(asdict(config)))) == config


def test_fuzzed_parameter_file_gives_config_or_one_line_error(write_file):
    rng = np.random.default_rng(0)
    configs = []
    messages = []
    for _ in range(300):
        characters = list(ROS_FILE)
        characters[rng.integers(0, len(characters))] = rng.choice(list("[]{}:,-#!&*|>'\"%\n\t 0e(?"))
        try:
            configs.append(load_config(file=write_file("".join(characters))))
        except InputError as error:
            messages.append(str(error))
    assert configs and messages
    assert [message for message in messages if not re.fullmatch(r".*gate\.yaml: .+", message)] == []
