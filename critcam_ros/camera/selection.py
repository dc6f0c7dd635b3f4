"""The choice of each image's camera, for the node and replay: the calibration file, else the stream's, else none."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from pathlib import Path

from critcam_ros.camera.camera_info import is_rectified
from critcam_ros.camera.model import Camera
from critcam_ros.camera.plausibility import check_plausibility


@dataclass(frozen=True)
class CameraSelector:
    """The calibration settings of one image stream."""

    is_rectified: bool
    file_camera: Camera | None

    @classmethod
    def from_settings(
        cls, image_topic: str, rectified: str, camera_file: str | Path | None, camera_name: str | None
    ) -> CameraSelector:
        """Return the selector of a stream. An invalid `camera_file` raises InputError.

        Args:
            image_topic: The full name of the image topic; empty for a video or an image directory.
            rectified: `true`, `false`, or `auto` to infer it from `image_topic`.
            camera_file: A calibration file, if any.
            camera_name: The camera in `camera_file`. By default the one tied to `image_topic`, else the first.
        """
        has_rectified_images = is_rectified(image_topic, rectified)
        file_camera = None
        if camera_file:
            file_camera = Camera.from_file(camera_file, camera_name, has_rectified_images, image_topic)
        return cls(has_rectified_images, file_camera)

    def select_camera(
        self,
        stream_camera: Camera | None,
        image_size: tuple[int, int],
        orientation: int = 1,
        stored_size: tuple[int, int] | None = None,
    ) -> Camera | None:
        """Return the camera of an upright image, or None if there is none. Another aspect ratio raises InputError.

        Args:
            stream_camera: The camera from CameraInfo or EXIF, if any.
            image_size: The (width, height) of the upright image, in pixels.
            orientation: The EXIF orientation of the stored image, 1 to 8.
            stored_size: The (width, height) of the stored image, if its pixels may not be square.
        """
        camera = self.file_camera or stream_camera
        if camera is None:
            return None
        if stored_size:
            camera = _make_pixels_square(camera, stored_size, image_size[::-1] if orientation > 4 else image_size)
        fitted_camera = _fit_camera(camera, image_size, orientation)
        if not self.file_camera and not camera.width:  # a CameraInfo without a size can be checked only now
            check_plausibility(fitted_camera)
        return fitted_camera


def _make_pixels_square(camera: Camera, stored_size: tuple[int, int], square_size: tuple[int, int]) -> Camera:
    """Return a camera of the stored pixels stretched to `square_size`; any other camera is returned unchanged."""
    if stored_size == square_size:
        return camera
    stretch = (square_size[0] / stored_size[0]) / (square_size[1] / stored_size[1])
    # The camera of the displayed image has equal focal lengths; that of the stored image has them after the stretch.
    focal_ratio = camera.fx / camera.fy
    is_square = abs(math.log(focal_ratio)) < abs(math.log(focal_ratio * stretch))
    if is_square and (camera.width, camera.height) != stored_size:
        return camera
    return camera.scaled(*stored_size).stretched(*square_size)


def _fit_camera(camera: Camera, image_size: tuple[int, int], orientation: int) -> Camera:
    width, height = image_size
    is_transposed = orientation > 4
    # A calibration describes the stored pixels, unless its aspect ratio fits only the upright image.
    is_landscape = camera.width > camera.height if camera.width else camera.cx > camera.cy
    if camera.source == "exif" or (is_transposed and is_landscape == (width > height)):
        return camera.scaled(width, height)
    stored_size = (height, width) if is_transposed else (width, height)
    return orient_camera(camera.scaled(*stored_size), orientation)


def orient_camera(camera: Camera, orientation: int) -> Camera:
    """Return the camera of the upright image, given that of the stored image and its EXIF orientation (1 to 8)."""
    distortion = list(camera.distortion)
    has_tangential_terms = bool(distortion) and not camera.fisheye
    if orientation > 4:
        camera = replace(
            camera, width=camera.height, height=camera.width, fx=camera.fy, fy=camera.fx, cx=camera.cy, cy=camera.cx
        )
        if has_tangential_terms:
            distortion[2], distortion[3] = distortion[3], distortion[2]
    flips_x = orientation % 4 in (2, 3)
    flips_y = orientation % 4 in (3, 0)
    if has_tangential_terms and flips_y:
        distortion[2] = -distortion[2]
    if has_tangential_terms and flips_x:
        distortion[3] = -distortion[3]
    return replace(
        camera,
        cx=camera.width - 1 - camera.cx if flips_x else camera.cx,
        cy=camera.height - 1 - camera.cy if flips_y else camera.cy,
        distortion=tuple(distortion),
    )
