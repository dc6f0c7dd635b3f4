"""Fast DDS profiles for large images: the node's own, and the one for camera drivers.

A publisher's default shared-memory segment holds 512 KiB, so it overwrites the fragments of an image that a subscriber
has not read yet. A subscriber cannot enlarge that segment, but it can request UDP, whose receive buffer is its own.
"""

from __future__ import annotations

import os
import socket
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from glob import glob

FAST_DDS_NAMES = ("FASTRTPS", "FASTDDS")  # of versions 2 and 3
MIN_RECEIVE_BUFFER_BYTES = 4 * 2**20  # holds a raw 1080p colour image, as Linux doubles the value
MAX_RECEIVE_BUFFER_BYTES = 32 * 2**20
DRIVER_PROFILE_NAME = "fastdds_large_images.xml"

_NAMESPACES = {
    "FASTRTPS": "http://www.eprosima.com/XMLSchemas/fastRTPS_Profiles",
    "FASTDDS": "http://www.eprosima.com",
}
_HEARTBEAT_TAGS = {"FASTRTPS": "heartbeatPeriod", "FASTDDS": "heartbeat_period"}
# A large keyframe can displace a decision in transport. Later ones wait for its retransmission: 3 s by default.
_WRITER_PROFILE = """
  <data_writer profile_name="fast_retransmission" is_default_profile="true">
    <times><{tag}><sec>0</sec><nanosec>100000000</nanosec></{tag}></times>
  </data_writer>"""
_PARTICIPANT_PROFILE = """
  <participant profile_name="udp_reception" is_default_profile="true">
    <rtps>
      <defaultUnicastLocatorList><locator><udpv4/></locator></defaultUnicastLocatorList>
      {buffer_setting}
    </rtps>
  </participant>"""
_TRANSPORT_DESCRIPTOR = """
  <transport_descriptors>
    <transport_descriptor>
      <transport_id>udp</transport_id>
      <type>UDPv4</type>
      <receiveBufferSize>{buffer_bytes}</receiveBufferSize>
      {whitelist}
    </transport_descriptor>
  </transport_descriptors>"""
_LOOPBACK_WHITELIST = "<interfaceWhiteList><address>127.0.0.1</address></interfaceWhiteList>"


@contextmanager
def use_node_profile() -> Iterator[None]:
    """Apply the node's profile to the first ROS node that is created in the block, unless the user has a profile."""
    dds_name = find_fast_dds_name()
    if not dds_name or has_user_profile(os.environ):
        yield
        return
    with tempfile.NamedTemporaryFile("w", prefix="critcam_", suffix=".xml") as file:
        file.write(make_node_profile(dds_name, measure_receive_buffer_bytes(), os.environ))
        file.flush()
        os.environ[get_profile_variable(dds_name)] = file.name
        try:
            yield
        finally:
            del os.environ[get_profile_variable(dds_name)]


def make_node_profile(dds_name: str, buffer_bytes: int, environment: Mapping[str, str]) -> str:
    """Return the XML of the node's profile. It requests UDP if a socket's receive buffer can hold an image."""
    elements = _WRITER_PROFILE.format(tag=_HEARTBEAT_TAGS[dds_name])
    if buffer_bytes >= MIN_RECEIVE_BUFFER_BYTES and "FASTDDS_BUILTIN_TRANSPORTS" not in environment:
        elements += _make_participant_profile(buffer_bytes, environment)
    return f'<profiles xmlns="{_NAMESPACES[dds_name]}">{elements}\n</profiles>\n'


def find_fast_dds_name() -> str | None:
    """Return the one of FAST_DDS_NAMES whose library is installed."""
    for library_directory in [*os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep), f"{sys.prefix}/lib"]:
        for dds_name in FAST_DDS_NAMES:
            if glob(f"lib{dds_name.lower()}.so*", root_dir=library_directory):
                return dds_name
    return None


def get_profile_variable(dds_name: str | None) -> str:
    """Return the environment variable that selects a profile. Version 3 still reads that of version 2."""
    return f"{dds_name or FAST_DDS_NAMES[0]}_DEFAULT_PROFILES_FILE"


def has_user_profile(environment: Mapping[str, str]) -> bool:
    """Return whether `environment` or a file in the working directory selects a profile."""
    return any(
        environment.get(get_profile_variable(dds_name)) or glob(f"DEFAULT_{dds_name}_PROFILES.xml")
        for dds_name in FAST_DDS_NAMES
    )


def measure_receive_buffer_bytes() -> int:
    """Return the largest receive buffer, up to MAX_RECEIVE_BUFFER_BYTES, that `net.core.rmem_max` allows."""
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as udp_socket:
        udp_socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, MAX_RECEIVE_BUFFER_BYTES)
        return udp_socket.getsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF) // 2  # Linux reports twice the value


def describe_loss_remedy() -> str:
    """Return the settings that stop the loss of best-effort images."""
    if "cyclonedds" in os.environ.get("RMW_IMPLEMENTATION", ""):
        return (
            f"make the publisher reliable, or run `sysctl -w net.core.rmem_max={MAX_RECEIVE_BUFFER_BYTES}` and set "
            "Cyclone DDS's SocketReceiveBufferSize to 10MB"
        )
    path = f"$(ros2 pkg prefix --share critcam_ros)/config/{DRIVER_PROFILE_NAME}"
    remedy = f"start the driver and this node with {get_profile_variable(find_fast_dds_name())}={path}"
    if measure_receive_buffer_bytes() < MAX_RECEIVE_BUFFER_BYTES and not has_user_profile(os.environ):
        remedy += f", or run `sysctl -w net.core.rmem_max={MAX_RECEIVE_BUFFER_BYTES}` and restart this node"
    return remedy


def _make_participant_profile(buffer_bytes: int, environment: Mapping[str, str]) -> str:
    is_localhost_only = environment.get("ROS_LOCALHOST_ONLY") == "1"
    if not is_localhost_only and environment.get("ROS_AUTOMATIC_DISCOVERY_RANGE") != "LOCALHOST":
        buffer_setting = f"<listenSocketBufferSize>{buffer_bytes}</listenSocketBufferSize>"
        return _PARTICIPANT_PROFILE.format(buffer_setting=buffer_setting)
    # rmw_fastrtps then appends transports with the default buffer size. The first transport binds the ports.
    whitelist = _LOOPBACK_WHITELIST if is_localhost_only else ""
    descriptor = _TRANSPORT_DESCRIPTOR.format(buffer_bytes=buffer_bytes, whitelist=whitelist)
    buffer_setting = "<userTransports><transport_id>udp</transport_id></userTransports>"
    return descriptor + _PARTICIPANT_PROFILE.format(buffer_setting=buffer_setting)
