"""Write what COLMAP needs besides the images: intrinsics, masks, the pairs to match and the initial pair."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from pathlib import Path

import cv2
import numpy as np

from critcam_ros.camera.model import Camera
from critcam_ros.frontend.preprocessing import resize_mask


def convert_camera(camera: Camera) -> tuple[str, list[float]]:
    """Return COLMAP's model name and parameters. Its origin is the corner of the top left pixel, not the centre."""
    principal_point = [camera.cx + 0.5, camera.cy + 0.5]
    pinhole = [camera.fx, camera.fy, *principal_point]
    distortion = [*camera.distortion, *[0.0] * 8][:8]
    if camera.fisheye:
        return "OPENCV_FISHEYE", pinhole + distortion[:4]
    if camera.source == "estimate" and any(distortion):
        return "RADIAL", [camera.focal, *principal_point, *distortion[:2]]
    if camera.source != "calibration":
        return "SIMPLE_RADIAL", [camera.focal, *principal_point, 0.0]  # for COLMAP to refine
    if any(distortion[4:]):
        return "FULL_OPENCV", pinhole + distortion
    return ("OPENCV", pinhole + distortion[:4]) if any(distortion) else ("PINHOLE", pinhole)


def write_colmap(
    directory: Path,
    file_names: Mapping[int, str],
    cameras: Mapping[int, Camera],
    pairs: Iterable[tuple[int, int]],
    initial_pair: tuple[int, int] | None,
    get_ignored_regions: Callable[[int], list[np.ndarray]],
) -> None:
    """Write cameras.txt, camera_N.txt, pairs.txt, initial_pair.txt and masks/.

    Args:
        directory: The output directory, which is created if necessary.
        file_names: The name of each image, by frame number.
        cameras: The camera of each image at its full size, by frame number. Equal cameras share an id.
        pairs: The frame numbers to match.
        initial_pair: The frame numbers to start the reconstruction from, if any.
        get_ignored_regions: Returns a frame's boolean arrays of pixels to ignore, at any size of its aspect ratio.
    """
    (directory / "masks").mkdir(parents=True, exist_ok=True)
    _write_cameras(directory, file_names, cameras)
    _write_lines(directory / "pairs.txt", (f"{file_names[first]} {file_names[second]}" for first, second in pairs))
    _write_lines(directory / "initial_pair.txt", (file_names[frame] for frame in initial_pair or ()))
    for frame, file_name in file_names.items():
        regions = tuple((region.tobytes(), region.shape) for region in get_ignored_regions(frame) if region.any())
        encoded_mask = _encode_mask(regions, cameras[frame].width, cameras[frame].height)
        (directory / "masks" / f"{file_name}.png").write_bytes(encoded_mask)


def _write_cameras(directory: Path, file_names: Mapping[int, str], cameras: Mapping[int, Camera]) -> None:
    frames_by_camera: dict[Camera, list[int]] = {}
    for frame in file_names:
        frames_by_camera.setdefault(cameras[frame], []).append(frame)
    lines = ["# CAMERA_ID MODEL WIDTH HEIGHT PARAMS[]"]
    for camera_id, (camera, frames) in enumerate(frames_by_camera.items(), 1):
        model, parameters = convert_camera(camera)
        parameter_text = " ".join(f"{parameter:.10g}" for parameter in parameters)
        lines.append(f"{camera_id} {model} {camera.width} {camera.height} {parameter_text}")
        _write_lines(directory / f"camera_{camera_id}.txt", (file_names[frame] for frame in frames))
    _write_lines(directory / "cameras.txt", lines)


@lru_cache(maxsize=2)
def _encode_mask(regions: tuple[tuple[bytes, tuple[int, int]], ...], width: int, height: int) -> bytes:
    """Return a PNG that is black in the regions. They are given as bytes, as most frames repeat the previous mask."""
    mask = np.full((height, width), 255, np.uint8)
    for buffer, shape in regions:
        is_ignored = np.frombuffer(buffer, bool).reshape(shape)
        mask &= resize_mask(np.where(is_ignored, np.uint8(0), np.uint8(255)), (width, height))
    return cv2.imencode(".png", mask, [cv2.IMWRITE_PNG_BILEVEL, 1])[1].tobytes()


def _write_lines(path: Path, lines: Iterable[str]) -> None:
    path.write_text("".join(line + "\n" for line in lines))
