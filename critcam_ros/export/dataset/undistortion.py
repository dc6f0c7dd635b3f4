"""Pinhole images for trainers that accept no distortion, as most Gaussian splatting does."""

from __future__ import annotations

from dataclasses import replace
from functools import lru_cache

import cv2
import numpy as np

from critcam_ros.camera.model import Camera

MAX_HALF_ANGLE_DEG = 60.0  # a wider pinhole image is mostly stretched border
_BORDER_SAMPLE_COUNT = 64


@lru_cache(maxsize=8)
def make_pinhole_camera(camera: Camera) -> Camera:
    """Return the centred pinhole camera of the same size with the widest view that has no blank pixels."""
    fractions = np.linspace(0, 1, _BORDER_SAMPLE_COUNT)
    border = np.array([point for t in fractions for point in ((t, 0), (t, 1), (0, t), (1, t))])
    half_size = np.array([camera.width - 1, camera.height - 1]) / 2
    rays = camera.unproject(border * 2 * half_size)
    # The focal length at which each border ray lies on the border of the pinhole image.
    focal_lengths = np.maximum(rays[:, 2], 0) / (np.abs(rays[:, :2]) / half_size).max(axis=1)
    focal = float(max(focal_lengths.max(), half_size.max() / np.tan(np.radians(MAX_HALF_ANGLE_DEG))))
    return replace(camera, fx=focal, fy=focal, cx=half_size[0], cy=half_size[1], distortion=(), fisheye=False)


def undistort_image(image: np.ndarray, camera: Camera) -> np.ndarray:
    """Return the image of `make_pinhole_camera(camera)`. `image` is (height, width[, channels]), of `camera`'s size."""
    return cv2.remap(image, _make_map(camera), None, cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE)  # type: ignore[call-overload]


@lru_cache(maxsize=1)
def _make_map(camera: Camera) -> np.ndarray:
    """Return the (height, width, 2) float32 source of each pixel. It is computed by rows, to bound the memory."""
    pinhole = make_pinhole_camera(camera)
    columns = np.arange(camera.width)
    rows = (np.column_stack([columns, np.full(camera.width, row)]) for row in range(camera.height))
    return np.stack([camera.project(pinhole.unproject(pixels)).astype(np.float32) for pixels in rows])
