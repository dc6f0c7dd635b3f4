"""Declares the fields of GateConfig and NodeConfig as ROS parameters, and validates changes to them."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import Field, asdict, dataclass, fields
from typing import Any, cast

from rcl_interfaces.msg import FloatingPointRange, IntegerRange, ParameterDescriptor, SetParametersResult
from rclpy.node import Node
from rclpy.parameter import Parameter

from critcam_ros.config.gate_config import GateConfig
from critcam_ros.config.node_config import NodeConfig
from critcam_ros.config.parameter_files import get_preset_path, read_parameters
from critcam_ros.errors import InputError
from critcam_ros.text_files import prefix_errors

ROS_BUILTIN_PARAMETERS = ("use_sim_time", "qos_overrides", "start_type_description_service")


@dataclass(frozen=True)
class NodeParameters(NodeConfig, GateConfig):
    """All parameters of the node."""

    @property
    def gate_config(self) -> GateConfig:
        return GateConfig(**{field.name: getattr(self, field.name) for field in fields(GateConfig)})

    def with_values(self, values: Mapping[str, Any]) -> NodeParameters:
        """Return a validated copy with these values. ROS's built-in parameters are ignored."""
        names = [name for name in values if str(name).split(".")[0] not in ROS_BUILTIN_PARAMETERS]
        return cast(NodeParameters, super().with_values({name: values[name] for name in names}))


PARAMETER_FIELDS = {field.name: field for field in fields(NodeParameters)}


def resolve_parameters(overrides: Mapping[str, Any], node_name: str) -> dict[str, Any]:
    """Return the values of the preset, `params_file` and `overrides`, merged in that order, for a full node name."""
    params_file = NodeParameters().with_values(overrides).params_file
    file_values = read_parameters(params_file, node_name) if params_file else {}
    with prefix_errors(params_file):
        preset = NodeParameters().with_values(file_values).with_values(overrides).preset
    return read_parameters(get_preset_path(preset), node_name) | file_values | dict(overrides)


def declare_node_parameters(node: Node) -> NodeParameters:
    """Declare every parameter with its resolved value, and return the values.

    `node` must use `automatically_declare_parameters_from_overrides`, the only way to detect a misspelt override.
    """
    overrides = {name: parameter.value for name, parameter in node.get_parameters_by_prefix("").items()}
    if not overrides.get("use_sim_time"):  # rclpy's default must not override `params_file`
        overrides.pop("use_sim_time", None)
    values = resolve_parameters(overrides, node.get_fully_qualified_name())
    parameters = NodeParameters().with_values(values)
    for name, value in asdict(parameters).items():
        if node.has_parameter(name):
            node.undeclare_parameter(name)
        node.declare_parameter(name, value, _make_descriptor(PARAMETER_FIELDS[name]), ignore_override=True)
    if str(values.get("use_sim_time")).lower() == "true":
        node.set_parameters([Parameter("use_sim_time", value=True)])
    return parameters


def add_parameter_callback(node: Node, apply_values: Callable[[dict[str, Any]], None]) -> None:
    """Call `apply_values` with each change. If it raises InputError, the change is refused with that reason."""

    def handle_change(parameters: list[Parameter]) -> SetParametersResult:
        try:
            apply_values({parameter.name: parameter.value for parameter in parameters})
        except InputError as error:
            return SetParametersResult(successful=False, reason=str(error))
        return SetParametersResult(successful=True)

    node.add_on_set_parameters_callback(handle_change)


def _make_descriptor(field: Field) -> ParameterDescriptor:
    metadata = field.metadata
    # Dynamic typing accepts 1 for 1.0, and the boolean that YAML makes of a bare `off` for that string.
    descriptor = ParameterDescriptor(description=metadata["help"], read_only="fixed" in metadata, dynamic_typing=True)
    if "choices" in metadata:
        descriptor.additional_constraints = f"one of {', '.join(metadata['choices'])}"
    elif type(field.default) is int:
        descriptor.integer_range = [IntegerRange(from_value=metadata["low"], to_value=metadata["high"], step=1)]
    elif type(field.default) is float:
        value_range = FloatingPointRange(from_value=float(metadata["low"]), to_value=float(metadata["high"]))
        descriptor.floating_point_range = [value_range]
    return descriptor
