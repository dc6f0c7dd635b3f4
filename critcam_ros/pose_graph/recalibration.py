"""Update a measured relative pose after the intrinsics of its views were corrected."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from critcam_ros.camera.model import Camera
from critcam_ros.classification.features import MAX_PURE_ROTATION_RESIDUAL_PX, NOISE_FLOOR_PX
from critcam_ros.geometry.robust import compute_quantile
from critcam_ros.geometry.rotation_fit import fit_rotation
from critcam_ros.geometry.two_view import refine_two_view, solve_two_view
from critcam_ros.pose_graph.edge_scoring import EdgeMeasurement


def recalibrate_measurement(
    measurement: EdgeMeasurement, assumed_cameras: tuple[Camera, Camera], cameras: tuple[Camera, Camera]
) -> EdgeMeasurement:
    """Return the measurement that `cameras` give for the pixels that were measured with `assumed_cameras`."""
    pose = measurement.relative_pose
    if pose is None or assumed_cameras == cameras:
        return measurement
    first = cameras[0].unproject(assumed_cameras[0].project(pose.first_bearings))
    second = cameras[1].unproject(assumed_cameras[1].project(pose.second_bearings))
    noise_floor_rad = NOISE_FLOOR_PX / cameras[1].focal
    pose = replace(pose, first_bearings=first, second_bearings=second)
    rotation_fit = fit_rotation(first, second, np.ones(len(first), bool), noise_floor_rad)
    # A wrong focal length makes a pure rotation look like a translation.
    max_squared_residual = (MAX_PURE_ROTATION_RESIDUAL_PX / cameras[1].focal) ** 2
    if pose.translation is None or compute_quantile(rotation_fit.squared_residuals, 0.75) < max_squared_residual:
        pose = replace(pose, rotation=rotation_fit.rotation, translation=None)
    else:
        geometry = refine_two_view(first, second, pose.rotation, pose.translation, noise_floor_rad)
        resolved = solve_two_view(first, second, 1 / cameras[1].focal)  # the old pose may lie in another minimum
        if resolved and resolved.noise_rad < geometry.noise_rad / 2:
            geometry = resolved
        pose = replace(pose, rotation=geometry.rotation, translation=geometry.translation)
    return EdgeMeasurement(measurement.edge, pose)
