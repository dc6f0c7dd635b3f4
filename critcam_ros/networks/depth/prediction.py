"""`critcam depth predict`: a depth map from each image alone."""

from __future__ import annotations

import errno
import logging
import shutil
from contextlib import suppress
from pathlib import Path

import cv2
import numpy as np
import torch

from critcam_ros.errors import InputError
from critcam_ros.export.run_directory import require_empty_directory
from critcam_ros.interrupts import InterruptHandler
from critcam_ros.io.frames import Frame
from critcam_ros.io.sources import Source
from critcam_ros.networks.depth.network import DepthNetwork
from critcam_ros.networks.depth.posed_images import resize_to_bgr
from critcam_ros.pipelines.progress import show_progress

PREVIEW_SUFFIX = ".preview.jpg"
MAX_PREVIEW_SIDE_PX = 640
MAX_STRETCH = 1.25  # above what the rounding of the input size causes
_NAME_ERRNOS = (errno.ENAMETOOLONG, errno.EEXIST, errno.EISDIR, errno.ENOTDIR, errno.EINVAL)
_logger = logging.getLogger(__name__)


@torch.no_grad()
def predict_depths(network: DepthNetwork, image: np.ndarray, size: tuple[int, int] | None = None) -> np.ndarray:
    """Return the (height, width) float32 depths along the optical axis, in units of their median.

    Args:
        image: uint8 or uint16, grey or BGR.
        size: The (width, height) of the result; default: the image's.
    """
    rgb = cv2.cvtColor(resize_to_bgr(image, network.input_size), cv2.COLOR_BGR2RGB)
    inputs = torch.from_numpy(rgb).to(next(network.parameters()).device).permute(2, 0, 1)[None] / 255
    log_depths = network.eval()(inputs)[0, 0].cpu().numpy()
    return cv2.resize(np.exp(log_depths - np.median(log_depths)), size or image.shape[1::-1])


def make_preview(depths: np.ndarray) -> np.ndarray:
    """Return a BGR image of a (height, width) depth map: red is near, blue is far, and black is a depth of 0."""
    scale = min(MAX_PREVIEW_SIDE_PX / max(depths.shape), 1)
    size = [max(round(side * scale), 1) for side in depths.shape[::-1]]
    depths = cv2.resize(depths, size, interpolation=cv2.INTER_NEAREST)
    is_valid = depths > 0
    log_depths = np.log(np.where(is_valid, depths, 1))
    log_range = np.percentile(log_depths[is_valid], (1, 99)) if is_valid.any() else (0, 1)
    levels = np.interp(log_depths, log_range, (240, 15)).astype(np.uint8)
    return cv2.applyColorMap(levels, cv2.COLORMAP_TURBO) * is_valid[..., None]


def check_aspect_ratio(network: DepthNetwork, image: np.ndarray) -> bool:
    """Return whether `image` has about the aspect ratio that `network` is trained at, and log a warning if not."""
    height, width = image.shape[:2]
    stretch = width / height * network.input_size[1] / network.input_size[0]
    if 1 / MAX_STRETCH <= stretch <= MAX_STRETCH:
        return True
    _logger.warning(
        "an image of %dx%d is stretched to the model's %dx%d; a model knows only the camera that it was trained on",
        *(width, height, *network.input_size),
    )
    return False


def write_depth_files(directory: Path, name: str, depths: np.ndarray) -> None:
    """Write NAME.npy and its preview, or raise OSError and leave neither. `name` may contain subdirectories."""
    depth_path = directory / f"{name}.npy"
    preview_path = directory / f"{name}{PREVIEW_SUFFIX}"
    depth_path.parent.mkdir(parents=True, exist_ok=True)
    with InterruptHandler.defer_signals():
        try:
            np.save(depth_path, depths)
            preview_path.write_bytes(cv2.imencode(".jpg", make_preview(depths))[1].tobytes())
        except OSError:
            for path in (depth_path, preview_path):
                with suppress(OSError):
                    path.unlink()
            raise


def predict_source(source: Source, network: DepthNetwork, output_directory: Path) -> int:
    """Write the depth files of each readable frame into a new or empty directory, and return their count.

    An interruption or a full disk leaves the finished files.
    """
    require_empty_directory(output_directory)
    output_directory.mkdir(parents=True, exist_ok=True)
    used_names: set[str] = set()
    has_expected_aspect_ratio = True
    for frame in show_progress(source, "predicting", source.frame_count, "frame"):
        label = frame.name or f"frame {frame.index}"
        try:
            if frame.image is None:
                raise InputError(frame.error)
            image = frame.image.decode()
        except InputError as error:
            _logger.warning("skipped %s: %s", label, error)
            continue
        has_expected_aspect_ratio = has_expected_aspect_ratio and check_aspect_ratio(network, image)
        depths = predict_depths(network, image)
        if not used_names:
            _require_disk_space(output_directory, source.frame_count or 1, depths.nbytes)
        name = _make_unique_name(frame, used_names)
        try:
            write_depth_files(output_directory, name, depths)
            used_names.add(name.casefold())
        except OSError as error:
            if error.errno not in _NAME_ERRNOS:
                raise InputError(f"cannot write the map of {label} to {output_directory}: {error}") from None
            _logger.warning("skipped %s: %s", label, error.strerror)
    if not used_names:
        raise InputError(f"no frame of {source.name} gave a depth map; expected at least one readable image")
    return len(used_names)


def _require_disk_space(directory: Path, map_count: int, map_bytes: int) -> None:
    free_bytes = shutil.disk_usage(directory).free
    if map_count * map_bytes > free_bytes:
        raise InputError(
            f"{map_count} depth maps need {map_count * map_bytes / 1e9:.1f} GB, and {directory} has "
            f"{free_bytes / 1e9:.1f} GB free; expected fewer frames, such as the keyframes of `critcam replay`"
        )


def _make_unique_name(frame: Frame, used_names: set[str]) -> str:
    """Return a photo's relative path without its suffix, or else the frame number. A repeated name gets that number."""
    name = str(Path(frame.name).with_suffix("")) if frame.name else f"{frame.index:08}"
    while name.casefold() in used_names:
        name += f"_{frame.index}"
    return name
