"""transforms.json and its point cloud, as in https://docs.nerf.studio/quickstart/data_conventions.html."""

from __future__ import annotations

import json
from collections.abc import Collection
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from critcam_ros.camera.model import Camera
from critcam_ros.export.dataset.result import DatasetImage, DatasetResult

POINT_CLOUD_FILE_NAME = "sparse_pc.ply"
_OPTICAL_FROM_OPENGL = np.diag([1.0, -1.0, -1.0])


def can_describe_cameras(cameras: Collection[Camera]) -> bool:
    """Return whether the format fits these cameras. It has one camera model for all images, and no rational one."""
    return len({camera.fisheye for camera in cameras}) == 1 and not any(
        any(camera.distortion[5:]) for camera in cameras
    )


def write_transforms(directory: Path, result: DatasetResult) -> None:
    """Write transforms.json and the point cloud, in the world frame of `result`, which has at least one image."""
    first_camera = result.images[0].camera
    has_one_camera = all(image.camera == first_camera for image in result.images)
    document: dict[str, Any] = {"camera_model": "OPENCV_FISHEYE" if first_camera.fisheye else "OPENCV"}
    document |= _describe_camera(first_camera) if has_one_camera else {}
    document |= {"ply_file_path": POINT_CLOUD_FILE_NAME, "is_metric": result.is_metric}
    document["orientation_override"] = "none"  # nerfstudio would otherwise tilt the world to the cameras' mean up
    document |= {"enu_origin": asdict(result.origin)} if result.origin else {}
    document["frames"] = [
        _describe_image(image, result) | ({} if has_one_camera else _describe_camera(image.camera))
        for image in result.images
    ]
    (directory / "transforms.json").write_text(json.dumps(document, indent=1) + "\n")
    _write_point_cloud(directory / POINT_CLOUD_FILE_NAME, result.points, result.colours)


def _describe_camera(camera: Camera) -> dict[str, float]:
    """As in COLMAP, the centre of the top left pixel is (0.5, 0.5)."""
    values = {"w": camera.width, "h": camera.height, "fl_x": camera.fx, "fl_y": camera.fy}
    values |= {"cx": camera.cx + 0.5, "cy": camera.cy + 0.5}
    names = ("k1", "k2", "k3", "k4") if camera.fisheye else ("k1", "k2", "p1", "p2", "k3")
    return values | dict(zip(names, (*camera.distortion, *[0.0] * len(names)), strict=False))


def _describe_image(image: DatasetImage, result: DatasetResult) -> dict[str, Any]:
    transform = np.eye(4)
    transform[:3, :3] = image.orientation @ _OPTICAL_FROM_OPENGL
    transform[:3, 3] = image.centre
    values = {"file_path": image.file, "mask_path": image.mask_file, "transform_matrix": transform.tolist()}
    depth_files = result.depth_files.get(image.frame)
    return values | ({"depth_file_path": depth_files.depth_file} if depth_files else {})


def _write_point_cloud(path: Path, points: np.ndarray, colours: np.ndarray) -> None:
    properties = [
        *(f"property float {name}" for name in "xyz"),
        *(f"property uchar {name}" for name in ("red", "green", "blue")),
    ]
    header = ["ply", "format binary_little_endian 1.0", f"element vertex {len(points)}", *properties, "end_header", ""]
    vertices = np.empty(len(points), [("position", "<f4", 3), ("colour", "u1", 3)])
    vertices["position"] = points
    vertices["colour"] = colours
    path.write_bytes("\n".join(header).encode() + vertices.tobytes())
