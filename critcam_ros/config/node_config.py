"""The node's own parameters. They share the gate's parameter files, so they are defined without ROS."""

from __future__ import annotations

from dataclasses import dataclass

from critcam_ros.config.parameters import Parameters, define_parameter


@dataclass(frozen=True)
class NodeConfig(Parameters):
    """A `fixed` parameter is read once, at startup."""

    preset: str = define_parameter(
        "slam",
        "Name of the parameter file in `config/` that overrides the defaults.",
        choices=("slam", "sfm"),
        fixed=True,
    )
    params_file: str = define_parameter("", "Path of a parameter file that overrides the preset.", fixed=True)
    camera_file: str = define_parameter("", "Path of a calibration file, which overrides CameraInfo.")
    camera_name: str = define_parameter("", "Name of the camera to use, if `camera_file` contains several.")
    rectified: str = define_parameter(
        "auto",
        "Whether the images are rectified; `auto` looks for `rect` in the topic's name.",
        choices=("auto", "true", "false"),
    )
    queue: str = define_parameter(
        "latest",
        "`latest` skips to the newest frame; `all` processes every frame, for bag playback.",
        choices=("latest", "all"),
        fixed=True,
    )
    start_paused: bool = define_parameter(False, "Whether the gate waits for a call of `~/enable`.", fixed=True)
    record: str = define_parameter("", "Parent directory of the recorded run directories; empty to disable recording.")
    gps_topic: str = define_parameter(
        "",
        "NavSatFix topic for geotags and as a motion prior. If empty: the one in the node's namespace that has fixes.",
        fixed=True,
    )
    odometry_topic: str = define_parameter(
        "",
        "Odometry, PoseStamped, PoseWithCovarianceStamped or PX4 VehicleOdometry topic, for poses and as a prior.",
        fixed=True,
    )
    imu_topic: str = define_parameter("", "Imu topic whose angular velocity predicts the rotation.", fixed=True)
    use_priors: bool = define_parameter(
        True, "If false, the gate judges by the images alone. Keyframes then have geotags, but no poses.", fixed=True
    )
    companions: str = define_parameter(
        "", "Comma-separated topics whose messages are forwarded with the keyframes.", fixed=True
    )
    companion_tolerance: float = define_parameter(
        0.02,
        "Maximum difference between a companion's stamp and the keyframe's, in seconds, or 0.6 of the "
        "companion's period if that is more.",
        low=0.0,
        high=1.0,
    )
    link_budget: int = define_parameter(
        0,
        "Bandwidth of the JPEG keyframes on `~/link/compressed`, in bytes per second; 0 to disable.",
        low=0,
        high=100_000_000,
    )
    overlay_rate: float = define_parameter(5.0, "Maximum rate of overlays and markers, in Hz.", low=0.1, high=60.0)
