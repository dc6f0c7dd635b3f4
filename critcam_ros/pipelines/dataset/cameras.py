"""Convert between the project's cameras at full resolution and COLMAP's at the size of the feature images."""

from __future__ import annotations

import math
from dataclasses import replace

import pycolmap

from critcam_ros.camera.model import Camera
from critcam_ros.export.colmap import convert_camera
from critcam_ros.export.lenses import PROVISIONAL_SOURCES
from critcam_ros.pipelines.dataset.feature_images import get_max_pixel_count, get_reduced_size
from critcam_ros.pipelines.dataset.scan import Frames

GUESSED_FISHEYE_FOV_DEG = 150.0  # along the longer side


def make_colmap_cameras(frames: Frames, guess_fisheye: bool = False) -> dict[int, pycolmap.Camera]:
    """Return the camera of each frame. One without a calibration has a focal length and two radial terms to refine.

    With `guess_fisheye`, an unknown lens starts as a fisheye of GUESSED_FISHEYE_FOV_DEG.
    """
    by_lens: dict[Camera, pycolmap.Camera] = {}
    for frame in frames.values():
        if frame.camera in by_lens:
            continue
        size = get_reduced_size((frame.camera.width, frame.camera.height), get_max_pixel_count(frame.is_photo))
        camera = frame.camera.stretched(*size)
        if guess_fisheye and camera.source in PROVISIONAL_SOURCES:
            focal = max(size) / math.radians(GUESSED_FISHEYE_FOV_DEG)
            camera = replace(camera, fx=focal, fy=focal, distortion=(), fisheye=True)
        if camera.source == "calibration":
            model, parameters = convert_camera(camera)
        else:
            model = "RADIAL_FISHEYE" if camera.fisheye else "RADIAL"
            parameters = [camera.focal, camera.cx + 0.5, camera.cy + 0.5, *(camera.distortion or (0, 0))[:2]]
        by_lens[frame.camera] = pycolmap.Camera(
            camera_id=len(by_lens) + 1, model=model, width=size[0], height=size[1], params=parameters
        )
        by_lens[frame.camera].has_prior_focal_length = True
    return {index: by_lens[frame.camera] for index, frame in frames.items()}


def convert_colmap_camera(camera: pycolmap.Camera) -> Camera:
    """Return the camera at the same size. It counts as a calibration, as it was given or refined."""
    distortion = [float(camera.params[index]) for index in camera.extra_params_idxs()]
    return Camera(
        camera.width,
        camera.height,
        camera.focal_length_x,
        camera.focal_length_y,
        camera.principal_point_x - 0.5,
        camera.principal_point_y - 0.5,
        (*distortion, *[0.0] * (4 - len(distortion))),
        fisheye="FISHEYE" in camera.model_name,
    )
