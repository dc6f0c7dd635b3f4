"""Synthetic points and their bearings in two views."""

import numpy as np

from critcam_ros import Camera
from critcam_ros.geometry import rotations

CAMERA = Camera(320, 240, 260, 260, 159.5, 119.5)
PIXEL_ANGLE_RAD = 1 / CAMERA.focal
NOISE_FLOOR_RAD = 0.03 * PIXEL_ANGLE_RAD
ROTATION = rotations.from_vector([0.03, -0.1, 0.05])


def normalize_vectors(vectors):
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def sample_points(rng, count=100, depth_range=(0.6, 1.6), camera=CAMERA):
    """Return (count, 3) points that are uniform in the image and in depth (for a fisheye, in distance)."""
    bearings = camera.unproject(rng.uniform(0, (camera.width, camera.height), (count, 2)))
    return bearings / (1 if camera.fisheye else bearings[:, 2:]) * rng.uniform(*depth_range, (count, 1))


def observe_points(points, rotation, translation, rng=None, noise_px=0.0):
    """Return the points' (n, 3) bearings in the first view and in the view x2 = rotation @ x1 + translation."""
    views = [normalize_vectors(points), normalize_vectors(points @ rotation.T + translation)]
    if not noise_px:
        return views
    return [normalize_vectors(view + rng.normal(0, noise_px * PIXEL_ANGLE_RAD, view.shape)) for view in views]
