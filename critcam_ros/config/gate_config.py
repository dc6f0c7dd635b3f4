"""The gate's parameters. ROS declarations, validation and the table in the manual are generated from this class."""

from __future__ import annotations

from dataclasses import dataclass

from critcam_ros.config.mounting import parse_mounting
from critcam_ros.config.parameters import Parameters, define_parameter
from critcam_ros.errors import InputError
from critcam_ros.text_files import prefix_errors

MAX_BASELINE_RATIO = 2.0


@dataclass(frozen=True)
class GateConfig(Parameters):
    """The defaults are the `slam` preset."""

    min_probability: float = define_parameter(
        0.85,
        "Probability threshold of `good`. Its odds fall as the frame interval grows from 0.12 s, to a third at 0.36 s: "
        "0.85 becomes 0.65. Below 0.12 s they are doubled for an unknown lens, except in sustained translation.",
        low=0.01,
        high=0.999,
    )
    min_baseline: float = define_parameter(
        0.0, "Minimum baseline of a keyframe, divided by the median scene depth.", low=0.0, high=MAX_BASELINE_RATIO
    )
    min_overlap: float = define_parameter(
        0.6,
        "A frame is accepted when the next frame's predicted overlap with the reference is below this fraction.",
        low=0.2,
        high=0.95,
    )
    min_sharpness: float = define_parameter(
        0.6,
        "A `good` frame is rejected in favour of a later one if its "
        "sharpness is below this fraction of the recent peak.",
        low=0.0,
        high=1.0,
    )
    max_interval: float = define_parameter(
        0.0, "Maximum time between accepted frames, in seconds; 0 for no limit.", low=0.0, high=3600.0
    )
    min_distance: float = define_parameter(
        0.0,
        "Minimum distance of a keyframe from its reference by odometry or GPS, in metres; `min_overlap` prevails.",
        low=0.0,
        high=10000.0,
    )
    max_distance: float = define_parameter(
        0.0,
        "Maximum distance between accepted frames by odometry or GPS, in metres; 0 for no limit.",
        low=0.0,
        high=10000.0,
    )
    blind_interval: float = define_parameter(
        2.0,
        "Time between bridges while frames cannot be matched (water, fog), in seconds; 0 for no such bridges. "
        "Every such photo is a bridge.",
        low=0.0,
        high=3600.0,
    )
    buffer_size: int = define_parameter(30, "Number of references in the keyframe buffer.", low=1, high=1000)
    graph: str = define_parameter(
        "off",
        "Pose graph mode: `observe` builds the graph; `decide` also rejects frames that revisit a buffered keyframe.",
        choices=("off", "observe", "decide"),
    )
    shortcuts: bool = define_parameter(True, "Exit early on clearly critical frames, before the two-view solve.")
    fov_deg: float = define_parameter(
        0.0, "Horizontal field of view in degrees, for an uncalibrated camera; 0 to guess.", low=0.0, high=300.0
    )
    mounting: str = define_parameter(
        "",
        "Pose of the optical frame in the odometry's body frame: `[x y z] forward`, `[x y z] down` or "
        "`x y z qx qy qz qw`. If empty: static TF, else the rotation is estimated from the motion.",
    )
    mask: str = define_parameter("", "Path of a mask image that is black on the airframe and on text overlays.")
    model: str = define_parameter(
        "", "Path of a model file, or `paper`. If empty: CRITCAM_MODEL, else the shipped model."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.mounting:
            with prefix_errors(f"mounting {self.mounting!r}"):
                parse_mounting(self.mounting)
        if 0 < self.max_distance < self.min_distance:
            raise InputError(
                f"max_distance is {self.max_distance:g}; expected 0 or at least min_distance, {self.min_distance:g}"
            )
