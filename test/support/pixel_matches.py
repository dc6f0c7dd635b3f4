"""Synthetic pixel matches between two views of one camera."""

import cv2
import numpy as np

from critcam_ros.geometry import rotations


def make_pixel_matches(camera, rotation_vector, translation, rng, depth_spread=0.6, noise_px=0.05, outlier_count=6):
    """Return (2, n, 2) pixels for x2 = R x1 + t, and their homography. `depth_spread` 0 is the plane z = 1."""
    size = np.array([camera.width, camera.height])
    first = rng.uniform(0, size - 1, (400, 2))
    rays = camera.unproject(first)
    depths = 1 + rng.uniform(-depth_spread, depth_spread, len(rays))
    points = rays * (depths if depth_spread else 1 / rays[:, 2])[:, None]
    second = camera.project(points @ rotations.from_vector(rotation_vector).T + translation)
    is_visible = ((second > 0) & (second < size - 1)).all(axis=1)
    pixels = np.array([first, second])[:, is_visible][:, :80]
    pixels += rng.normal(0, noise_px, pixels.shape)
    homography = cv2.findHomography(*pixels)[0]
    pixels[1, :outlier_count] += rng.normal(0, 4, (outlier_count, 2))
    return pixels, homography
