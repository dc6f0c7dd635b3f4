import os
from pathlib import Path
from xml.etree import ElementTree

import pytest

from critcam_ros.ros.dds_profile import (
    FAST_DDS_NAMES,
    MIN_RECEIVE_BUFFER_BYTES,
    describe_loss_remedy,
    make_node_profile,
    use_node_profile,
)

UBUNTU_RECEIVE_BUFFER_BYTES = 212_992


@pytest.fixture(params=FAST_DDS_NAMES)
def dds_name(request, tmp_path, monkeypatch):
    """The name of the one Fast DDS version on the library path, in an environment without a profile."""
    for name in FAST_DDS_NAMES:
        monkeypatch.setenv(f"{name}_DEFAULT_PROFILES_FILE", "")
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    (tmp_path / f"lib{request.param.lower()}.so.1").touch()
    return request.param


def find_elements(profile, tag):
    return ElementTree.fromstring(profile).findall(f".//{{*}}{tag}")


def test_node_profile_matches_installed_library_and_is_not_inherited(dds_name):
    with use_node_profile():
        profile = Path(os.environ[f"{dds_name}_DEFAULT_PROFILES_FILE"]).read_text()
    assert find_elements(profile, {"FASTRTPS": "heartbeatPeriod", "FASTDDS": "heartbeat_period"}[dds_name])
    assert f"{dds_name}_DEFAULT_PROFILES_FILE" not in os.environ


def test_node_profile_does_not_override_environment_variable(dds_name, monkeypatch):
    monkeypatch.setenv(f"{dds_name}_DEFAULT_PROFILES_FILE", "user.xml")
    with use_node_profile():
        assert os.environ[f"{dds_name}_DEFAULT_PROFILES_FILE"] == "user.xml"


def test_node_profile_does_not_override_default_profile_file(dds_name):
    Path(f"DEFAULT_{dds_name}_PROFILES.xml").touch()
    with use_node_profile():
        assert os.environ[f"{dds_name}_DEFAULT_PROFILES_FILE"] == ""


def test_node_profile_requests_udp_only_with_large_receive_buffer():
    assert find_elements(make_node_profile("FASTRTPS", MIN_RECEIVE_BUFFER_BYTES, {}), "udpv4")
    assert not find_elements(make_node_profile("FASTRTPS", UBUNTU_RECEIVE_BUFFER_BYTES, {}), "udpv4")


def test_node_profile_keeps_localhost_only_restriction():
    profile = make_node_profile("FASTRTPS", MIN_RECEIVE_BUFFER_BYTES, {"ROS_LOCALHOST_ONLY": "1"})
    assert [address.text for address in find_elements(profile, "interfaceWhiteList/{*}address")] == ["127.0.0.1"]


def test_loss_remedy_names_variable_of_installed_library(dds_name):
    assert f"{dds_name}_DEFAULT_PROFILES_FILE=$(ros2 pkg prefix" in describe_loss_remedy()
