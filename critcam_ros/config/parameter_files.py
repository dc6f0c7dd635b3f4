"""Parameter files: ROS 2's layout, or a plain mapping of names to values."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any

import yaml

from critcam_ros.config.gate_config import GateConfig
from critcam_ros.config.node_config import NodeConfig
from critcam_ros.errors import InputError
from critcam_ros.text_files import parse_yaml, prefix_errors, read_text

PRESET_DIRECTORY = Path(__file__).with_name("presets")
# One file serves the node and the offline tools; the latter ignore these parameters.
NODE_ONLY_PARAMETERS = (*(parameter.name for parameter in fields(NodeConfig)), "use_sim_time", "qos_overrides")
_SECTION_KEY = "ros__parameters"


def load_config(
    preset: str = "slam", file: str | Path | None = None, overrides: Mapping[str, Any] | None = None
) -> GateConfig:
    """Return the defaults, overridden by `preset`, then by the parameter `file`, then by `overrides`."""
    config = GateConfig()
    for path in filter(None, (get_preset_path(preset), file)):
        values = read_parameters(path)
        gate_values = {name: value for name, value in values.items() if name.split(".")[0] not in NODE_ONLY_PARAMETERS}
        with prefix_errors(path):
            config = config.with_values(gate_values)
    return config.with_values(overrides or {})


def get_preset_path(name: str) -> Path:
    """Return the path of the parameter file of the preset `name`."""
    presets = {path.stem: path for path in PRESET_DIRECTORY.glob("*.yaml")}
    if name not in presets:
        raise InputError(f"preset must be one of {', '.join(sorted(presets))}, not {name!r}")
    return presets[name]


def read_parameters(path: str | Path, node: str | None = None) -> dict[str, Any]:
    """Return a file's unvalidated values for the fully qualified name `node`; for None, for any gate node."""
    with prefix_errors(path):
        documents = parse_yaml(read_text(path))
        if len(documents) != 1 or not isinstance(documents[0], dict):
            raise InputError("not a parameter file: expected one mapping of `name: value`")
        if not any(isinstance(value, dict) for value in documents[0].values()):
            values = documents[0]
        else:
            values = {}
            for section in _select_sections(node, list(_iterate_sections(documents[0]))):
                values.update(section)
        for name, value in values.items():
            if value is None:
                raise InputError(f'{name} has no value (write "" for an empty string)')
        return values


def dump_parameters(values: Mapping[str, Any]) -> str:
    """Return the text of a parameter file that the node and `--config` both read."""
    return yaml.safe_dump({"/**": {_SECTION_KEY: dict(values)}}, sort_keys=False, allow_unicode=True)


def _iterate_sections(tree: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield each node name or pattern with its parameters. Namespaces may be nested."""
    for key, value in tree.items():
        if key == _SECTION_KEY and isinstance(value or {}, dict):
            yield prefix or "/**", value or {}
        elif isinstance(value, dict):
            yield from _iterate_sections(value, f"{prefix}/{key.strip('/')}")
        else:
            raise InputError(f"{key} is outside `{_SECTION_KEY}`: check the spelling of that key, and the indentation")


def _select_sections(node: str | None, sections: list[tuple[str, dict[str, Any]]]) -> list[dict[str, Any]]:
    """Return the parameters of the sections that apply to `node`, in file order."""
    names = [name for name, _ in sections]
    if node is None:
        explicit_names = {name for name in names if not name.endswith("*")}
        # A file with no section for `critcam` or for all nodes is assumed to be for a renamed gate.
        gate_names = {name for name in explicit_names if name.endswith("/critcam")}
        if not gate_names and explicit_names == set(names):
            gate_names = explicit_names
        if len({name for name in gate_names if "*" not in name}) > 1:
            raise InputError(f"contains parameters for several nodes ({', '.join(sorted(gate_names))}); expected one")
        node = max(sorted(gate_names), default="/critcam", key=lambda name: "*" not in name)
    selected_sections = [values for name, values in sections if re.fullmatch(_convert_to_regex(name), node)]
    if not selected_sections:
        raise InputError(f"contains parameters for {', '.join(names) or 'no node'}, not for {node}: use the key `/**`")
    return selected_sections


def _convert_to_regex(name: str) -> str:
    """Return the regular expression for a node name with ROS 2's wildcards."""
    wildcards = {"**": "(/[^/]+)*", "*": "/[^/]+"}
    return "".join(wildcards.get(part, "/" + re.escape(part)) for part in name.split("/") if part)
