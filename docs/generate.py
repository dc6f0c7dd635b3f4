"""Write docs/parameters.md from the parameter classes, the presets and a live node: python docs/generate.py"""

from dataclasses import fields
from pathlib import Path

import rclpy

from critcam_ros.config.gate_config import GateConfig
from critcam_ros.config.node_config import NodeConfig
from critcam_ros.config.parameter_files import load_config
from critcam_ros.gate.decision import REASON_DESCRIPTIONS
from critcam_ros.ros.node import GateNode
from critcam_ros.ros.process import restrict_dds_to_localhost

PAGE_PATH = Path(__file__).with_name("parameters.md")
INTERFACE_DESCRIPTIONS = {
    "image": "Or CompressedImage, or [video](node.md#video). While nothing publishes it, `image/compressed` is tried.",
    "camera_info": "Unless it is remapped, [found by the image topic's name](inputs.md#camerainfo).",
    "~/decision": "One for each processed frame, with the image's header.",
    "~/accepted": "The same without a stamp, for indicators and triggers.",
    "~/keyframe/camera_info": "With the accepted frame's stamp. Nothing is published for a guess or `fov_deg`.",
    "~/keyframe/image": "Accepted frames, including bridges, unchanged.",
    "~/keyframe/image/compressed": "The same, when the input is compressed. JPEG for video.",
    "/diagnostics": "Health, at 1 Hz.",
    "~/overlay": "Tracks, verdict, overlap and advice.",
    "~/markers": "The two cameras, the points' error ellipsoids and the keyframes' frusta.",
    "~/path": "The keyframes' poses, from odometry or else from the graph.",
    "~/link/compressed": "Accepted frames as JPEG, within `link_budget`.",
    "~/keyframe/pose": "With `odometry_topic`: each accepted frame's pose in the odometry's frame, at its stamp.",
    "~/enable": "`false` pauses the gate and the recording; `true` resumes them.",
    "~/reset": "Discard the keyframes; the next frame starts a segment.",
    "~/force_keyframe": "Accept the next frame.",
}
PAGE_TEMPLATE = """# Parameters and topics

<!-- Written by docs/generate.py. -->

In increasing precedence: the defaults, the preset, `params_file` or `--config`, single values.
Every parameter is also a launch argument. `1`, `1.0` and `1e0` are equivalent, and an unknown name is an error.
`ros2 param set` changes any parameter that is not fixed.

## The gate

These apply to the node, the `critcam` command and `GateConfig`.

{gate}

## The node

{node}

## Topics and services

Each of the `companions`, such as `/camera/depth`, is republished under `~/companion`: `~/companion/camera/depth`.

{interfaces}

## Reasons

{reasons}
"""


def format_table(header, rows):
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))


def format_code(value):
    return f"`{str(value).lower() if isinstance(value, bool) else value}`" if value != "" else ""


def make_parameter_rows(config_class, sfm_config=None):
    for field in fields(config_class):
        metadata = field.metadata
        default = format_code(field.default)
        if sfm_config and getattr(sfm_config, field.name) != field.default:
            default += f" (sfm: {format_code(getattr(sfm_config, field.name))})"
        values = f"{metadata['low']:,} to {metadata['high']:,}" if "low" in metadata else type(field.default).__name__
        values = ", ".join(map(format_code, metadata.get("choices", ()))) or values
        description = metadata["help"] + (" Fixed at the start." if "fixed" in metadata else "")
        yield format_code(field.name), default, values, description


def make_interface_rows():
    node = GateNode()
    interfaces = [
        *((subscription.topic_name, "in", subscription.msg_type) for subscription in node.subscriptions),
        *((publisher.topic_name, "out", publisher.msg_type) for publisher in node.publishers),
        *((service.srv_name, "service", service.srv_type) for service in node.services),
    ]
    node.destroy_node()
    for resolved_name, role, interface_type in interfaces:
        package = interface_type.__module__.split(".")[0]
        if package not in ("rcl_interfaces", "type_description_interfaces", "tf2_msgs"):
            name = resolved_name.lstrip("/") if role == "in" else resolved_name.replace("/critcam/", "~/")
            yield format_code(name), role, f"{package}/{interface_type.__name__}", INTERFACE_DESCRIPTIONS[name]


def render_page():
    """Return the page as Markdown. rclpy must be initialized."""
    parameter_header = ("Name", "Default", "Values", "Meaning")
    reason_rows = ((format_code(reason), description) for reason, description in REASON_DESCRIPTIONS.items())
    return PAGE_TEMPLATE.format(
        gate=format_table(parameter_header, make_parameter_rows(GateConfig, load_config("sfm"))),
        node=format_table(parameter_header, make_parameter_rows(NodeConfig)),
        interfaces=format_table(("Name", "Role", "Type", "Meaning"), make_interface_rows()),
        reasons=format_table(("`reason`", "Action and meaning"), reason_rows),
    )


if __name__ == "__main__":
    restrict_dds_to_localhost()
    rclpy.init(args=[])
    PAGE_PATH.write_text(render_page())
