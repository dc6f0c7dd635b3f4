"""Checks that a calibration can describe images of its size. Drivers publish placeholders and stale values."""

from __future__ import annotations

from functools import lru_cache

import numpy as np

from critcam_ros.camera.model import Camera
from critcam_ros.errors import InputError

MAX_PRINCIPAL_POINT_OFFSET = 0.15  # from the image centre, as a fraction of the width or the height
MAX_ROUND_TRIP_ERROR = 0.02  # as a fraction of the shorter side


@lru_cache(maxsize=16)  # a driver repeats its CameraInfo with every frame
def check_plausibility(camera: Camera) -> None:
    """Raise InputError unless the intrinsics fit the camera's image size, which must not be 0."""
    size = f"{camera.width}x{camera.height}"
    offsets = (abs(camera.cx / camera.width - 0.5), abs(camera.cy / camera.height - 0.5))
    # Cropping the sky or a bonnet moves the principal point along one axis; another resolution moves it along both.
    if max(offsets) > 0.5 or min(offsets) > MAX_PRINCIPAL_POINT_OFFSET:
        raise InputError(
            f"the principal point ({camera.cx:g}, {camera.cy:g}) is far from the centre of the {size} image; "
            "expected a camera matrix in pixels, for this resolution"
        )
    shorter_side = min(camera.width, camera.height)
    pixels = np.array([camera.cx, camera.cy]) + shorter_side / 4 * np.array([[1, 0], [-1, 0], [0, 1], [0, -1]])
    with np.errstate(all="ignore"):
        max_error_px = np.abs(camera.project(camera.unproject(pixels)) - pixels).max()
    if not max_error_px <= MAX_ROUND_TRIP_ERROR * shorter_side:
        coefficients = " ".join(f"{value:g}" for value in camera.distortion)
        raise InputError(f"the distortion {coefficients} is not invertible in the central part of the {size} image")
