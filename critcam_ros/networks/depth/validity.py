"""Masks of the depth pixels that must not be exported: the sky, and those that no other view confirms."""

from __future__ import annotations

from collections.abc import Sequence

import cv2
import numpy as np

from critcam_ros.networks.depth.posed_images import PosedImage
from critcam_ros.networks.depth.triangulation import make_depth_rays, project_points

MAX_RELATIVE_DEPTH_DIFFERENCE = 0.05
MAX_SKY_GRADIENT_GREY_LEVELS = 2.5  # per pixel
MAX_SKY_POINT_DENSITY_RATIO = 0.1  # to the density of points over the whole image
MIN_SKY_BRIGHTNESS_QUANTILE = 0.4  # of the blue channel
MIN_SKY_ELEVATION_DEG = -35.0  # far below the horizon, as the world's vertical may be an estimate
_SKY_KERNEL = np.ones((7, 7), np.uint8)


def find_confirmed_pixels(images: Sequence[PosedImage], depth_maps: Sequence[np.ndarray], index: int) -> np.ndarray:
    """Return the mask of the pixels of one image whose point has the same depth in the map of some neighbour."""
    image = images[index]
    points = make_depth_rays(image.camera) * depth_maps[index][..., None]
    is_confirmed = np.zeros(points.shape[:2], bool)
    for other_index in image.neighbour_indices:
        other_points = cv2.transform(points, np.c_[image.compute_transform_to(images[other_index])])
        pixels = project_points(images[other_index].camera, other_points)
        other_depths = cv2.remap(depth_maps[other_index], pixels, None, cv2.INTER_NEAREST)
        is_confirmed |= np.abs(other_depths - other_points[..., 2]) < MAX_RELATIVE_DEPTH_DIFFERENCE * other_depths
    return is_confirmed & (points[..., 2] > 0)


def find_sky_pixels(image: PosedImage) -> np.ndarray:
    """Return the mask of the bright, smooth regions that touch the top edge and hold almost none of `image.points`.

    A blank wall or ceiling qualifies too. Like the sky, it gives no evidence of its depth. The world's z is up.
    """
    blue = cv2.GaussianBlur(image.image[..., 0].astype(np.float32), (5, 5), 0)
    gradients = np.hypot(cv2.Sobel(blue, -1, 1, 0), cv2.Sobel(blue, -1, 0, 1)) / 8
    is_bright = blue >= np.quantile(blue, MIN_SKY_BRIGHTNESS_QUANTILE)
    rays = make_depth_rays(image.camera)
    is_downward = rays @ image.rotation[2] < np.sin(np.radians(MIN_SKY_ELEVATION_DEG)) * np.linalg.norm(rays, axis=2)
    is_candidate = is_bright & ~is_downward & (gradients < MAX_SKY_GRADIENT_GREY_LEVELS)
    region_count, labels = cv2.connectedComponents(
        cv2.morphologyEx(is_candidate.view(np.uint8), cv2.MORPH_OPEN, _SKY_KERNEL)
    )
    columns, rows = np.clip(image.camera.project(image.points), 0, np.array(labels.shape[::-1]) - 1).astype(int).T
    expected_counts = np.bincount(labels.ravel(), minlength=region_count) * len(rows) / labels.size
    is_sky = np.bincount(labels[rows, columns], minlength=region_count) <= MAX_SKY_POINT_DENSITY_RATIO * expected_counts
    is_sky &= np.isin(np.arange(region_count), labels[0])
    is_sky[0] = False  # the label of all other pixels
    return cv2.dilate(is_sky[labels].view(np.uint8), _SKY_KERNEL) > 0
