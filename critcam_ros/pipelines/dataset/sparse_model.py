"""sparse/0: the exported images and their points as a COLMAP model."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import pycolmap

from critcam_ros.export.colmap import convert_camera
from critcam_ros.export.dataset.result import DatasetResult
from critcam_ros.pipelines.dataset.refinement import Solution, build_model
from critcam_ros.pipelines.dataset.tracks import Observations


def write_sparse_model(directory: Path, result: DatasetResult) -> None:
    """Write COLMAP's binary files. An image's id is its frame number + 1, and its name is relative to images/."""
    by_lens = {}
    for camera_id, camera in enumerate(dict.fromkeys(image.camera for image in result.images), 1):
        model_name, parameters = convert_camera(camera)
        by_lens[camera] = pycolmap.Camera(
            camera_id=camera_id, model=model_name, width=camera.width, height=camera.height, params=parameters
        )
    poses = {
        image.frame: pycolmap.Rigid3d(np.column_stack([image.orientation, image.centre])).inverse()
        for image in result.images
    }
    solution = Solution(poses, {image.frame: by_lens[image.camera] for image in result.images})
    tracks = {image.frame: Observations(image.point_indices, image.pixels + 0.5) for image in result.images}
    model = build_model(result.points, tracks, solution)
    for image in result.images:
        model.image(image.frame + 1).name = Path(image.file).name
    for index in model.point3D_ids():
        model.point3D(index).color = result.colours[index]
    model.update_point_3d_errors()
    (directory / "sparse/0").mkdir(parents=True)
    model.write(directory / "sparse/0")
