"""Write trajectories in the TUM format."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from pathlib import Path

from critcam_ros.pose_graph.trajectory import Pose
from critcam_ros.stamps import format_stamp


def format_tum(poses: Iterable[Pose]) -> str:
    """Return the text of a TUM file for the poses of one component."""
    rows = (
        " ".join([format_stamp(pose.stamp_ns), *(f"{value:.6f}" for value in (*pose.centre, *pose.quaternion))])
        for pose in poses
    )
    return "\n".join(["# stamp tx ty tz qx qy qz qw", *rows, ""])


def write_components(directory: Path, components: Iterable[Sequence[Pose]]) -> None:
    """Write the first component to keyframes.tum, and each further one with several poses to keyframes_N.tum."""
    for index, poses in enumerate(components):
        if index == 0:
            (directory / "keyframes.tum").write_text(format_tum(poses))
        elif len(poses) > 1:
            (directory / f"keyframes_{index}.tum").write_text(format_tum(poses))
