"""Options that several subcommands share, and their conversion to a GateConfig and a Source."""

from __future__ import annotations

import argparse
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from critcam_ros.errors import InputError

if TYPE_CHECKING:
    from critcam_ros.config.gate_config import GateConfig
    from critcam_ros.export.image_options import ImageOptions
    from critcam_ros.io.sensor_options import SensorOptions
    from critcam_ros.io.sources import Source

TOPIC_PARAMETERS = ("odometry_topic", "imu_topic", "gps_topic", "companions")
_SENSOR_SETTINGS = ("companion_tolerance", "use_priors")
SENSOR_PARAMETERS = (*TOPIC_PARAMETERS, *_SENSOR_SETTINGS)  # the node's parameters that also apply to a recording


def add_config_options(parser: argparse.ArgumentParser, preset: str = "slam") -> None:
    """Add the options that set the gate's parameters. `preset` is the default of --preset."""
    group = parser.add_argument_group("parameters (each overrides those above it)")
    group.add_argument("--preset", default=preset, metavar="slam|sfm", help="default: %(default)s")
    group.add_argument("--config", type=Path, metavar="FILE", help="a ROS parameter file, or plain YAML")
    group.add_argument("--model", metavar="FILE", help="a classifier file, or `paper`")
    group.add_argument("--set", action="append", default=[], metavar="NAME=VALUE", help="one parameter; repeatable")


def load_config_from_arguments(arguments: argparse.Namespace) -> GateConfig:
    """Return the parameters that the options of `add_config_options` specify."""
    from critcam_ros.config.parameter_files import load_config

    overrides = {"model": arguments.model} if arguments.model else {}
    overrides |= {name: value for name, value in _parse_settings(arguments).items() if name not in SENSOR_PARAMETERS}
    return load_config(arguments.preset, arguments.config, overrides)


def _parse_settings(arguments: argparse.Namespace) -> dict[str, str]:
    """Return the values of --set, by name."""
    settings = {}
    for setting in getattr(arguments, "set", ()):
        name, separator, value = setting.partition("=")
        if not separator:
            raise InputError(f"--set is {setting!r}; expected NAME=VALUE")
        settings[name.removesuffix(":").strip()] = value.strip()  # also accepts the ROS form NAME:=VALUE
    return settings


def add_source_options(parser: argparse.ArgumentParser, inputs: bool = True) -> None:
    """Add the options that control how an input is read and, if `inputs`, the positional INPUT."""
    if inputs:
        parser.add_argument(
            "inputs", nargs="+", type=Path, metavar="INPUT", help="one or more bags, videos or image directories"
        )
    group = parser.add_argument_group("input")
    group.add_argument("--camera", type=Path, metavar="FILE", help="calibration; default: CameraInfo, EXIF or a guess")
    group.add_argument("--camera-name", metavar="NAME", help="which camera, if the file holds several")
    group.add_argument(
        "--rectified",
        choices=("auto", "true", "false"),
        default="auto",
        help="whether the images are already undistorted; default: by the topic's name",
    )
    group.add_argument("--topic", help="the image topic, if a bag has several")
    group.add_argument(
        "--start", type=parse_duration_s, default=0.0, metavar="TIME", help="time since the first frame: 90 or 1:30"
    )
    group.add_argument(
        "--end", type=parse_duration_s, default=float("inf"), metavar="TIME", help="in the format of --start"
    )
    group.add_argument(
        "--odometry-topic", metavar="TOPIC", help="a bag's poses, as a motion prior and for the keyframes"
    )
    group.add_argument("--imu-topic", metavar="TOPIC", help="a bag's gyro, as a motion prior")
    group.add_argument("--gps-topic", metavar="TOPIC", help="a bag's NavSatFix topic; default: the one that has fixes")
    group.add_argument(
        "--companions", metavar="TOPIC,...", help="a bag's depth and camera topics, saved with the keyframes"
    )
    group.add_argument("--no-priors", action="store_true", help="judge by the images alone; geotags are still written")


def add_image_options(parser: argparse.ArgumentParser) -> None:
    """Add the options that set the size and the format of saved images."""
    group = parser.add_argument_group("saved images")
    group.add_argument("--max-size", type=int, metavar="PX", help="reduce the longer side to PX; default: full size")
    group.add_argument(
        "--format",
        type=lambda text: text.lower().replace("jpeg", "jpg"),
        default="auto",
        metavar="auto|jpg|png",
        help="default: a JPEG or PNG keeps its format, 16-bit grey becomes PNG, and the rest JPEG",
    )


def load_image_options(arguments: argparse.Namespace) -> ImageOptions:
    """Return the values of the options of `add_image_options`."""
    from critcam_ros.export.image_options import ImageOptions

    return ImageOptions(arguments.max_size, arguments.format)


def parse_duration_s(text: str) -> float:
    """Return the seconds in a text of the form S, M:S or H:M:S."""
    with suppress(ValueError):
        fields = [float(field) for field in text.split(":")]
        if len(fields) <= 3 and all(0 <= field < 1e12 for field in fields):
            return sum(field * 60**exponent for exponent, field in enumerate(reversed(fields)))
    raise argparse.ArgumentTypeError(f"{text!r} is not a time; expected seconds, M:S or H:M:S, none negative")


def open_source_from_arguments(
    arguments: argparse.Namespace, paths: list[Path] | None = None, order_by_name: bool = False
) -> Source:
    """Return the source of `paths` (default: INPUT), read as the options of `add_source_options` specify."""
    from critcam_ros.io.sources import open_source

    return open_source(
        paths or arguments.inputs,
        calibration=arguments.camera,
        camera_name=arguments.camera_name,
        rectified=arguments.rectified,
        topic=arguments.topic,
        start=arguments.start,
        end=arguments.end,
        order_by_name=order_by_name,
        sensors=_load_sensor_options(arguments),
    )


def _load_sensor_options(arguments: argparse.Namespace) -> SensorOptions:
    """Return the SENSOR_PARAMETERS of --config, overridden by --set and then by their own options."""
    from critcam_ros.config.node_config import NodeConfig
    from critcam_ros.config.parameter_files import read_parameters
    from critcam_ros.io.sensor_options import SensorOptions

    def list_topics(values: Mapping[str, Any], names: Iterable[str]) -> list[str]:
        return [topic for name in names for topic in str(values.get(name, "")).replace(",", " ").split()]

    file_values = read_parameters(arguments.config) if getattr(arguments, "config", None) else {}
    option_values = {name: getattr(arguments, name) for name in TOPIC_PARAMETERS}
    overrides = _parse_settings(arguments) | {name: value for name, value in option_values.items() if value is not None}
    values = file_values | overrides
    settings = NodeConfig().with_values({name: value for name, value in values.items() if name in _SENSOR_SETTINGS})
    return SensorOptions(
        str(values.get("odometry_topic", "")),
        str(values.get("imu_topic", "")),
        str(values.get("gps_topic", "")),
        tuple(list_topics(values, ["companions"])),
        settings.companion_tolerance,
        # A drone's parameter file also serves recordings that lack its topics.
        optional_topics=frozenset(list_topics(file_values, set(TOPIC_PARAMETERS) - overrides.keys())),
        use_priors=settings.use_priors and not arguments.no_priors,
    )
